"""Rewrites of the dataflow form that bring it to what a vector unit can compute."""
