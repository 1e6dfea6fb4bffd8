"""Tier 2's comparison of an operator with the GPU original, at ragged shapes and on hard values.

The original is the operator as it was ported, on its own kernels, in the simulator. One process
makes the trials and runs them on the original (`original`). Another runs them on the project as it
is, on any device (`subject`), since neither two devices nor two versions of a module fit in one.
"""
