"""Kernels as pure dataflow: expressions, their algebra, and the nests that store them."""
