"""The vector route: tile each output afresh, and compute its expression tile by tile."""
