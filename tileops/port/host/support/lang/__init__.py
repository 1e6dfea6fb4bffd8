"""How npuir files are matched with the GPU functions that they stand in for."""
