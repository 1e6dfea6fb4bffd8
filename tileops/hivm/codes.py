"""What the compiler check can find."""

from tileops.diagnostics import Code

REJECTED = Code(
    "H1",
    "compiler-rejects",
    "`bishengir-compile` refused the kernel's MLIR, crashed on it, or lowered it to a routine that "
    "its library lacks. The line is that of the statement it names, where it names one.",
    "Change the operation's dtypes or shapes; docs/npuir.md lists the legal ones.",
)
OVERFLOW = Code(
    "H2",
    "ub-overflow",
    "The compiler cannot fit the kernel's tiles, padding and temporaries into the unified buffer, "
    "L1 or L0C, even without double buffering.",
    "Use smaller tiles, or fewer at once.",
)
RETRIED = Code(
    "H3",
    "fits-only-on-retry",
    "The kernel overflowed on-chip memory, and fitted once the compiler had turned off code "
    "motion or double buffering. The older compiler of CANN 8.5 may not retry.",
    "Shrink the tiles that are loaded and stored in a loop.",
    severity="warning",
)
SCALAR_LOOP = Code(
    "H4",
    "scalar-loop",
    "The compiled kernel has a loop that reads or writes one element at a time. It is correct, but "
    "many times slower than a vector operation.",
    "Use whole-tile operations on a dtype that the vector unit has.",
    severity="warning",
)
NOT_RENDERED = Code(
    "H5",
    "not-rendered",
    "A kernel that prints, or that uses the cube core's own moves in Developer mode, is not put to "
    "the compiler. An Expert kernel with a gemm may crash it at every attempt, sound or not.",
    "Compile it on a machine with CANN.",
    severity="note",
)
NO_COMPILER = Code(
    "H6",
    "no-compiler",
    "The compiler check needs `bishengir-compile` from the ascendnpu-ir package.",
    "Install it with `pip install ascendnpu-ir`.",
    severity="note",
)
