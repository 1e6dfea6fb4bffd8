"""A linker for Python source.

Top-level statements are the sections and global names the symbols. From a few roots, the linker
collects the statements they reach, lays them out in files, and writes the imports between those.
"""
