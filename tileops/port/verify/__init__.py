"""Checks of a ported project: its structure (Tier 1) and its numbers (Tier 2)."""
