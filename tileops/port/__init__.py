"""The porter: reads a GPU library as text and writes an NPU project."""
