"""Helpers of the operators that were ported from TileOPs. They need nothing but this project."""
