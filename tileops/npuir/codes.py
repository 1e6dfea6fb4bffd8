"""What the npuir front end, linter and simulator can report.

An error needs proof: a run or an address that shows the fault, a refusal in the fork or the
compiler, or the very form that failed on a device. What only resembles such a form, costs speed,
or loses accuracy in a way that the simulator reproduces is a warning.
"""

from __future__ import annotations

from functools import partial

from tileops.diagnostics import Code

_warning = partial(Code, severity="warning")

UNEQUAL_COPY = Code(
    "N1",
    "unequal-copy",
    "A copy moves as many elements as its source has, whatever the destination's extents.",
    "Give both sides slices of the same extents.",
)
MISPLACED_SIZE = Code(
    "N3",
    "size-on-strided-region",
    "A start point's extents apply to the tensor's last axes, so a region that skips an axis is "
    "read as if it were contiguous. `T.load_nd2nz` does the same with slices. So has "
    "`T.atomic_add` in one kernel, which is a warning.",
    "Use `T.copy` with a slice on each axis.",
)
UNALIGNED_DESTINATION = Code(
    "N4",
    "offset-destination",
    "A load into the middle of a UB row has raised alignment faults. It is an error where the "
    "offset is certain to miss a multiple of 32 bytes, and otherwise a warning.",
    "Load to column 0 of a tile of its own.",
)
COLUMN_AS_ROW = Code(
    "N5",
    "column-as-row",
    "An (N, 1) tile has padded rows, so in Expert mode `size=[1, N]` reads out of range. Other "
    "copies of a column as a row have worked, and are warnings.",
    "Give the global tensor a trailing axis of length 1.",
)
INEXACT_RSQRT = _warning(
    "N6",
    "inexact-rsqrt",
    "`T.vrsqrt`, and `T.rsqrt` in a `T.Parallel`, are off by up to 2.9e-3.",
    "Use `T.vsqrt`, then `T.vdiv`.",
)
INEXACT_ERF = Code(
    "N7",
    "inexact-erf",
    "`T.verf` is four terms of a series: off by 4e-3 at 1 and by 1.6 at 2. The call is a warning; "
    "an argument beyond 1.25 is an error if the result depends on it.",
    "Clamp the argument and evaluate a polynomial that is fitted to the range.",
)
INEXACT_SINE = _warning(
    "N8",
    "inexact-sine",
    "`T.vsin` and `T.vcos` are four terms of a series, with no range reduction.",
    "Reduce the range and evaluate a polynomial.",
)
INEXACT_TANH = Code(
    "N9",
    "inexact-tanh",
    "`T.vtanh` is NaN once exp(2x) overflows, and a short series in Expert mode. The call is a "
    "warning; a NaN from a number is an error if the result depends on it.",
    "Clamp the argument first, or use `T.vexp` and `T.vdiv`.",
)
SELF_COMPARISON = Code(
    "N10",
    "self-comparison",
    "`x != x` is false on the device, even for NaN.",
    "Test for NaN by negating `x <= x`.",
)
ROUNDING_CAST = _warning(
    "N11",
    "rounding-cast",
    "From float to integer, `T.copy`, a cast in a `T.Parallel` and a default `T.vcast` round to "
    "nearest, where a GPU truncates.",
    'Use `T.vcast` with a `round_mode`: "trunc" matches the GPU.',
)
IDENTITY_CAST = Code(
    "N12",
    "identity-cast",
    "`T.vcast` from float32 to float32 is the instruction that rounds to a whole number.",
    "Use `T.copy`, or name the `round_mode` if you mean to round.",
)
REDUCE_DTYPE = Code(
    "N13",
    "reduce-into-other-dtype",
    "A reduction into another dtype gives a corrupt result.",
    "Cast the source to the destination's dtype first.",
)
LOST_WRITE = Code(
    "N14",
    "lost-write",
    "In Developer mode a loop or `if` body hands on only the tiles that it uses in arithmetic, "
    "reductions or as a copy's destination. What a select, fill, cast, scan or series wrote to "
    "any other tile is dropped. It is an error for a select, and otherwise a warning.",
    "Write a scratch tile, then `T.copy` it.",
)
IGNORED_SLICE = _warning(
    "N15",
    "ignored-slice",
    "In Developer mode, fills, casts, scans, sigmoids and a select's inputs use the whole buffer, "
    "whatever slice they are given.",
    "Pass whole buffers.",
)
NESTED_SELECT = _warning(
    "N16",
    "nested-select",
    "In a `T.Parallel`, the expression around a `T.if_then_else` reads the wrong temporary.",
    "Give each `T.if_then_else` a loop of its own.",
)
DROPPED_OFFSET = _warning(
    "N17",
    "dropped-offset",
    "In a `T.Parallel`, a broadcast operand such as `w[k + j]` loses its offset.",
    "Copy the slice to a tile of its own.",
)
SHARED_CELL = _warning(
    "N18",
    "shared-scratch-cell",
    "The statements of a `T.Parallel` become separate loops, so a cell that carries a value "
    "between them holds only the last iteration's.",
    "Keep each value in a tile.",
)
UNLOWERED_CALL = _warning(
    "N19",
    "unlowered-expression",
    "Scalar code can call only exp, exp2, log and log2, and has no bfloat16 arithmetic. In a "
    "`T.Parallel`, a part that cannot be vectorised is taken for a scalar. Expect a crash with no "
    "message, or a wrong value.",
    "Use `T.v*` calls on whole tiles, and `T.Select` between scalars.",
)
SIGNED_SCALAR = _warning(
    "N20",
    "signed-scalar",
    "Scalar `//` and `%` round towards zero, and widening a bool or an unsigned integer extends "
    "its top bit, so that true becomes -1.",
    "Keep the operands non-negative, and widen a bool with `T.Select`.",
)
SIGNS_LOST = _warning(
    "N21",
    "signs-lost",
    "`T.reduce_absmax` and `T.reduce_abssum` overwrite their source with its absolute value.",
    "Take `T.vabs` into a scratch tile and reduce that.",
)
HALF_CHAIN = _warning(
    "N22",
    "chained-float16",
    "Each float16 operation rounds, so a chain drifts 2 or 3 ulp from torch, which rounds once.",
    "Cast to float32, compute, and cast back once.",
)
UNSIGNED_OUTPUT = Code(
    "N23",
    "unsigned-output",
    "The launcher allocates an unsigned `out_idx` output as float32.",
    "Declare it as a signed integer, and view it as unsigned on the host.",
)
NO_INPUT = Code(
    "N24",
    "no-input",
    "A kernel whose tensors are all `out_idx` outputs raises an address fault.",
    "Pass a dummy input tensor.",
)
NO_ROOM_TO_BUFFER = _warning(
    "N25",
    "no-room-to-double-buffer",
    "The compiler doubles the tiles that a loop loads and stores. If they then overflow UB or "
    "L1, an older compiler fails and a newer one gives up the overlap.",
    "Use smaller tiles.",
)
NARROW_ARGMAX = _warning(
    "N27",
    "narrow-index-reduction",
    "A compare, select and reduce chain over several rows that are narrower than 256 has given "
    "some rows wrongly on a 910B.",
    "Handle one row at a time.",
)
ARANGE_RACE = Code(
    "N28",
    "arange-race",
    "A 2-D `T.arange` with a stride of 0 races with a broadcast of it when its row length is 9 to "
    "12 past a multiple of 16.",
    "Use a 1-D `T.arange`, then `T.reshape` and `T.vbrc`.",
)
TILED_ARGMAX = Code(
    "N29",
    "tiled-index-reduction",
    "A serial loop that compares, selects and reduces over column tiles of several rows has "
    "crashed the compiler.",
    "Handle one row at a time.",
)
LOOP_CONDITION = Code(
    "N30",
    "condition-in-loop",
    "A vectorised select whose condition computes with a serial loop's variable crashes the "
    "compiler. An `if`, `&` or select under `T.Pipelined` has crashed it in some kernels and "
    "works in others, so that is a warning.",
    "Use `T.serial`, and compute conditions from tiles.",
)
GUARDED_WRITE = Code(
    "N31",
    "guarded-parallel-write",
    "In a `T.Parallel`, a guarded write to a gemm input fails to compile, and a conditional read "
    "of a gemm accumulator faults the core. A guarded write to another tile is a warning.",
    "Multiply by a mask instead.",
)
EMPTY_BROADCAST = Code(
    "N32",
    "empty-broadcast",
    "`T.vbrc` between equal shapes fails the verifier, and a (1, 1) operand in the condition of a "
    "2-D `T.Parallel` is miscompiled.",
    "Use `T.copy` for the first; broadcast the operand to a tile for the second.",
)
DYNAMIC_SLICE = Code(
    "N33",
    "dynamic-operand",
    "Arithmetic on a slice with run-time extents, or with a run-time index on an axis that the "
    "other operand lacks, fails to compile in Developer mode.",
    "Copy the slice into a static tile first.",
)
NESTED_OFFSET = _warning(
    "N34",
    "offset-in-nested-loop",
    "A column slice of a loaded tile at an inner loop's offset has failed to compile in one "
    "kernel, with a dominance error.",
    "Load the slice from global memory again.",
)
PERSISTENT_MIX = _warning(
    "N35",
    "persistent-mixed-loop",
    "In Developer mode, a loop over output tiles that mixes gemm and vector operations has "
    "raised a core exception in one kernel, and works in others.",
    "Compute one output tile per block, or use Expert mode.",
)
GEMM_FORM = Code(
    "N36",
    "gemm-form",
    "The cube library has no routine for a float16 accumulator, and filling a gemm input before a "
    "pipelined loop fails to compile.",
    "Accumulate in float32, and do not fill the inputs.",
)
WRONG_MODE = Code(
    "N38",
    "wrong-mode",
    "The mode comes from TILELANG_ASCEND_MODE alone, and unset means Expert. Each mode crashes on "
    "the other's memory scopes.",
    "Set TILELANG_ASCEND_MODE around each kernel call.",
)
BROKEN_LAYOUT = Code(
    "N39",
    "broken-layout-operation",
    "A transpose of slices fails to compile, and so do concat, pad and interleave of slices in "
    "Developer mode. So does a deinterleave into more than two tiles. Other layout operations "
    "need a recent fork in Developer mode, which is a warning.",
    "Rearrange the data with `T.copy`.",
)
SCALAR_SPEED = _warning(
    "N40",
    "scalar-speed",
    "The operation or loop is correct, but runs one element at a time.",
    "Use whole-tile `T.v*` calls in float32, and a 1-D `T.arange`.",
)
DEVICE_REFERENCE = _warning(
    "N42",
    "gelu-reference-on-device",
    "torch_npu computes the exact GELU by the tanh form, which is off by 1.2e-3. So does `sim`.",
    "Compute references on the CPU.",
)
ILLEGAL_DTYPE = Code(
    "N43",
    "illegal-dtype",
    "The operation has no form for this dtype, or its operands' dtypes differ.",
    "Cast with `T.vcast` first. docs/npuir.md lists the legal dtypes and casts.",
)
FRAGILE_DTYPE = _warning(
    "N44",
    "fragile-dtype",
    "The fork wraps bfloat16 arithmetic in casts, which has failed to compile, and computes on "
    "unsigned integers as if they were signed.",
    "Cast explicitly to float32 or to a wider signed integer.",
)
ILLEGAL_SHAPE = Code(
    "N45",
    "illegal-shape",
    "Operands need equal ranks, and extents that are equal or 1. A reduction's destination keeps "
    "the reduced axes with length 1. On-chip shapes are constants.",
    "Allocate the tiles with matching constant shapes, or use `T.reshape`.",
)
MEMORY_OVERFLOW = Code(
    "N46",
    "on-chip-overflow",
    "The values that are needed together exceed UB, L1 or L0C. Where the tiles do so only if the "
    "compiler keeps every copy and fill, it is a warning.",
    "Use smaller tiles.",
)
NOT_IN_DIALECT = Code(
    "N47",
    "not-in-dialect",
    "The fork's front end or code generator refuses this form.",
    "See docs/npuir.md for the dialect's operations and their operands.",
)
NEVER_SIGNALLED = Code(
    "N48",
    "never-signalled",
    "A core waits for a flag or a barrier that nothing will signal, so the device would hang.",
    "Pair each wait with one earlier set of the same id, on every path and every core.",
)
BAD_ARGUMENT = Code(
    "N49",
    "bad-argument",
    "The launcher passes raw pointers. It checks no device, dtype, shape or stride.",
    "Pass contiguous tensors on the NPU, of the declared dtype and size.",
)
NOT_TRACED = Code(
    "N51",
    "not-traced",
    "`lint` traces each kernel factory, which needs a value for each of its parameters.",
    "Give the values with `--set NAME=VALUE`.",
)
BAD_FILE = Code(
    "N52",
    "unreadable-kernel-file",
    "The file is not Python, cannot be imported, or defines no kernel.",
    "Pass a file that defines a `T.prim_func`.",
)
GPU_LAUNCH = _warning(
    "N53",
    "gpu-launch",
    "With no `is_npu=True`, `T.Kernel` is a GPU launch whose threads the fork ignores.",
    "Write `with T.Kernel(blocks, is_npu=True) as (cid, _)`.",
)
DROPPED_STATEMENT = Code(
    "N54",
    "dropped-statement",
    "The fork takes this statement and generates nothing for it on a 910B. It is an error where "
    "the statement should have written a buffer, and otherwise a warning.",
    'Remove it. To round down, use `T.vcast` with `round_mode="floor"`; to reinterpret bits, view '
    "the tensor on the host.",
)
BAD_LAUNCH = Code(
    "N55",
    "cannot-launch",
    "The runtime takes 1 to 65,535 blocks. The launcher computes their number in Python, from the "
    "inputs' sizes alone, and passes no scalar narrower than 32 bits.",
    "Launch a block for each core and loop over the rest. Keep the grid to `+ - * // %` of input "
    "sizes, and declare scalars as int32 or float32.",
)
PARTIAL_OPERAND = Code(
    "N56",
    "partial-gemm-operand",
    "In a Developer kernel with no vector operation, a gemm input that is only partly loaded needs "
    "a copy from L1 to L1, which does not compile.",
    "Give the remainder tiles of exactly its size, or pad the tensor.",
)
CUBE_OFFSET = Code(
    "N57",
    "offset-in-cube-tile",
    "A gemm operand that is sliced from an offset gives wrong numbers, and an accumulator that is "
    "stored from one raises an alignment fault.",
    "Give each part a tile of its own, and start at its corner.",
)
SHALLOW_PRODUCT = _warning(
    "N58",
    "tile-deeper-than-k",
    "Where a gemm's k is less than its tile holds, stale data in the rest has leaked into some "
    "products, even with `size=`.",
    "Use tiles of exactly k, and pad k to a multiple of 16 with zeros in global memory.",
)
WRONG_UNIT = Code(
    "N59",
    "wrong-unit",
    "In Developer mode, `alloc_ub` or a bool `alloc_shared` labels a kernel for the vector cores, "
    "so that its gemm cannot run. `alloc_L0C` labels it for the cube core, which is a warning.",
    "Use `T.alloc_shared`, and `T.alloc_fragment` for masks and accumulators.",
)
NO_SUCH_FLAG = Code(
    "N60",
    "no-such-flag",
    "The chip has 16 flags of each kind, and the compiler does not check their ids.",
    "Use ids from 0 to 15.",
)
NO_TASK_QUEUE = _warning(
    "N61",
    "no-task-queue",
    "With TILELANG_ENABLE_TASKQUEUE off, a launch bypasses torch_npu's queue, which has corrupted "
    "float32 data.",
    "Leave the variable unset.",
)
OUT_OF_BOUNDS = Code(
    "R10",
    "out-of-bounds",
    "Nothing clips an npuir access at the edge of a tensor or a tile. It reads or overwrites "
    "whatever lies next in memory.",
    "Compute the live length with `T.min`, and slice both sides with it.",
)
UNDEFINED_DATA = Code(
    "R11",
    "undefined-data",
    "Data that was never set, or that an earlier and longer load left in a tile's tail, reaches "
    "global memory, a condition or an address. It is only a warning in a scratch tensor, or if "
    "other data in its place gives the same result.",
    "Fill the tile before a partial load (with the identity, for a reduction), or store only the "
    "live part. "
    "In Developer mode a load that changes the dtype undoes the fill: load, and then cast.",
)
NEVER_WRITTEN = Code(
    "R12",
    "output-never-written",
    "Outputs come from `torch.empty`, so an element that no block stores is returned as garbage.",
    "Check that the grid and the tail copies cover the whole output.",
)
RACE = Code(
    "R13",
    "race",
    "Blocks run in no order, yet one changes an address that another reads or writes. So do a "
    "block's cube and vector cores, unless one waits for the other.",
    "Give each address to one block, or use `T.atomic_add`. Between cores, wait for a flag.",
)
