"""What is wrong with a kernel for the Ascend 950."""

from tileops.diagnostics import Code

OVERFLOW = Code(
    "A1",
    "tiles-do-not-fit",
    "The tiles that are in use at once need more of a memory than the chip has. TileLang accepts "
    "such a kernel, unless it is a pipelined loop that overflows. It is a warning if only the sum "
    "of all tiles is too large, since TileLang may or may not let them share.",
    "Use smaller or fewer tiles.",
)
ESCAPED_FRAGMENT = Code(
    "A2",
    "fragment-outside-its-region",
    "A fragment is held in the registers of a region's threads, and ends with that region.",
    "Copy it to a tile from T.alloc_shared before the region ends.",
)
CAST_IN_COPY = Code(
    "A3",
    "cast-in-dma",
    "Outside a region T.copy is a DMA, which moves bytes as they are. Only a T.copy from L0C can "
    "convert, and a T.dual_copy never.",
    "Convert inside `with T.SimtVF():`.",
)
MISPLACED = Code(
    "A4",
    "misplaced-operation",
    "Parallel loops, reductions and thread indices need a region. Products and the cube unit's "
    "tiles cannot be in one, and a grid has one axis.",
    "docs/ascend950.md says where each name may stand.",
)
NO_PATH = Code(
    "A5",
    "no-such-dma",
    "No DMA goes between these two memories.",
    "Go by way of UB or L1.",
)
GEMM_FORM = Code(
    "A6",
    "gemm-form",
    "T.gemm adds to a tile in L0C. From L1 it takes both operands with their depth last, and that "
    "depth in whole blocks.",
    "Pass transpose_B=True, and turn an operand as it is loaded, with T.copy(..., transpose=True).",
)
REJECTED = Code(
    "A7",
    "tilelang-rejects",
    "Mainline TileLang cannot lower this kernel for the target `ascend`.",
    "Change what the message names. If the kernel is a lowered one, report it.",
)
NOT_FOR_PTO = Code(
    "A8",
    "ptoas-not-passed",
    "The kernel does not get through TileLang's target `pto`, PTODSL and ptoas. A launch uses the "
    "target `ascend`, so it only has one judge less.",
    severity="note",
)
NOT_JUDGED = Code(
    "A9",
    "tilelang-not-run",
    "The judge for the Ascend 950 is mainline TileLang. It is given a file's functions that take "
    "no argument.",
    'Install it with `pip install "tileops-port[ascend950]"`, in an environment without the fork.',
    severity="warning",
)
NOT_SIMULATED = Code(
    "A10",
    "not-simulated",
    "The name is TileLang's, and the kernel may well be sound, but the simulator has no model of "
    "it: register-level SIMD, block-scaled products, raw layout changes, schedulers for groups "
    "and most calls of C++ code.",
    "Test this kernel on a device, or write that part with T.Parallel in `with T.SimtVF():`.",
)
