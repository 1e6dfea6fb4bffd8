"""One package for each dialect that a tile program can be written in."""
