"""Why a kernel cannot be traced or called."""

from tileops.diagnostics import Code

UNSUPPORTED_NAME = Code(
    "F1",
    "unsupported-construct",
    "The kernel uses a TileLang name that its dialect does not have. In the GPU dialect these are "
    "the names tied to NVIDIA hardware, such as inline PTX, TMA descriptors and C helpers.",
    "Choose a kernel variant without it, or write an npuir kernel and `integrate` it.",
)
UNSUPPORTED_SYNTAX = Code(
    "F2",
    "unsupported-syntax",
    "The kernel's body uses a Python statement that has no meaning on a device.",
    "Move it out of the kernel, into the function that builds the kernel.",
)
OUT_OF_SCOPE = Code(
    "F3",
    "name-out-of-scope",
    "A name is read that is not bound at this point. A value bound in a loop or in a run-time "
    "branch ends with that loop or branch.",
    "Allocate a buffer or a variable before the loop or branch, and store to it.",
)
INVALID_KERNEL = Code(
    "F4",
    "invalid-kernel",
    "Tracing raised an error: an operand has the wrong type, rank or shape, or Python code that "
    "the kernel calls has failed.",
    "Correct the line that the message names.",
)
BAD_ARGUMENT = Code(
    "R1",
    "bad-argument",
    "A kernel was called with an argument whose type, dtype, shape or device is not the one that "
    "its parameter declares.",
    "Pass what the parameter declares, or build the kernel for this argument.",
)
