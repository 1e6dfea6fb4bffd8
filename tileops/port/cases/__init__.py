"""Sharing out the cases of a test or benchmark file among the operators that it covers."""
