"""Symbolic execution: from a GPU kernel to what it stores in global memory."""
