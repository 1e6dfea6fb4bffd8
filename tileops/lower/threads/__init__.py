"""The route of last resort: a kernel run as it is written, with its threads as a tile's lanes."""
