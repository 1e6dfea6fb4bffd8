"""Translates the GPU kernels that a script launches.

`running` starts the script and sums up. In the script's processes, `guest` puts `package` and
`cuda` in place, and `kernels` writes what each launch shows to the `journal`.
"""

# How those processes learn of the journal's path, and of the compute capability to report.
JOURNAL_VARIABLE = "TILEOPS_TRANSLATE_JOURNAL"
GPU_VARIABLE = "TILEOPS_TRANSLATE_GPU"
