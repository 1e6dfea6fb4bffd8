"""The diagnostics of lowering."""

from __future__ import annotations

from typing import NoReturn

from tileops.diagnostics import Code, Refused
from tileops.ir import Location

_BY_HAND = "Write this kernel for npuir yourself and install it with `tileops-port integrate`."

CONSTRUCT = Code(
    "L1",
    "construct-not-lowered",
    "The kernel uses a construct that has no lowering to vector instructions, such as an "
    "inverse trigonometric function, or a `while` loop that waits for another block.",
    _BY_HAND,
)
DTYPE = Code(
    "L2",
    "dtype-not-on-chip",
    "The chip has no float8 or float64, and no integer wider than int64 in which to divide a "
    "uint64 or convert it to a float.",
    "Use float32, float16, bfloat16, bool or another integer.",
)
DEPENDENCE = Code(
    "L3",
    "order-cannot-be-kept",
    "Lowering gives each output element one expression and then chooses its own order of work. "
    "That fails where a result depends on the order of stores that may overlap, or on a "
    "recurrence between different elements of a buffer. A kernel with no product, reduction or "
    "scan of a tile then runs as it is written, unless its blocks store to the same place.",
    _BY_HAND,
)
SIZE = Code(
    "L4",
    "size-not-lowered",
    "Kernels are lowered for fixed sizes, with 32-bit addresses, tiles that fit the unified buffer "
    "and expressions of bounded size. A size is unknown or past one of those limits.",
    "Fix the size when the kernel is built, or split the tensor or the kernel.",
)
SCALAR_LOOP = Code(
    "L5",
    "scalar-loop",
    "Part of the lowered kernel moves or computes one element at a time, because no copy or "
    "vector instruction has its access pattern. The result is right, but slow.",
    "Start from the lowered file if you tune this kernel.",
    severity="warning",
)


def refuse(code: Code, message: str, location: Location) -> NoReturn:
    raise Refused(code.at(message, location.file, location.line))
