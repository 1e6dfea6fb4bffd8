"""The tile program: what both routes make, and what a target prints."""
