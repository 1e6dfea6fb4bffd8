"""The npuir dialect as one table, with a row for each operation.

The front end, the checks, the emitter, the type stubs and the reference page all derive from it.
Operand names are the fork's, since kernels pass them by keyword.
"""

from __future__ import annotations

from typing import Any

from tileops.npuir.casts import BOOL, DTYPES, FLOATS, INTEGERS, ROUND_MODES
from tileops.npuir.schema import Dtypes, Form, Operand, Operation, Role

COMPARE_MODES = ("eq", "ne", "lt", "le", "gt", "ge")
REDUCE_MODES = ("sum", "prod", "max", "min", "any", "all", "xori", "ori", "abssum", "absmax")
DEINTERLEAVE_MODES = ("ALL_CHANNELS", "CHANNEL_0", "CHANNEL_1")
PIPES = tuple(f"PIPE_{pipe}" for pipe in "S V M MTE1 MTE2 MTE3 MTE4 MTE5 V2 FIX ALL".split())  # noqa: SIM905
FLAG_IDS = range(16)

# Input dtype of a gemm -> the dtypes that it can accumulate in.
ACCUMULATORS = {
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float32": ("float32",),
    "int8": ("int32",),
}

_REAL = ("float16", "float32")
_BF16 = ("bfloat16",)
_NUMBERS = ("int16", "int32", *_REAL)

_ANY = Dtypes(DTYPES)
_ARITHMETIC = Dtypes(_NUMBERS, ("int64",), _BF16)
_MATH = Dtypes(_REAL, widened=_BF16)
_SERIES = Dtypes(_REAL)
_SHIFT: dict[str, Any] = {
    "dtypes": Dtypes(scalar_loop=("int16", "int32", "int64")),
    "variants": {"scalar": Dtypes(("int16", "int32"), ("int64",))},
}
_EQUALITY = Dtypes(("int32", *_REAL), ("int16", "int64"), _BF16)
_LANES = Dtypes(("int16", "int32", *FLOATS))

_A, _B = Operand("A", Role.INPUT), Operand("B", Role.INPUT_OR_SCALAR)
_BINARY = (_A, _B, Operand("C", Role.OUTPUT))
_UNARY = (_A, Operand("B", Role.OUTPUT))
_SCRATCH = Operand("Tmp", Role.OUTPUT)
_SRC, _DST = Operand("src", Role.INPUT), Operand("dst", Role.OUTPUT)
_SIZE = Operand("size", Role.SIZE, None)
_ARGS = Operand("args", Role.TILES)
_CLEAR = Operand("clear", Role.FLAG, True)
_ALONG = (Operand("buffer", Role.INPUT), Operand("out", Role.OUTPUT), Operand("dim", Role.AXIS, -1))
_EVENT = (Operand("other", Role.TEXT, choices=PIPES), Operand("event_id", Role.SCALAR, 0))
_ID = (Operand("id", Role.SCALAR),)


def _row(
    name: str, form: Form, operands: tuple[Operand, ...], behaviour: str, **fields: Any
) -> Operation:
    """A row whose long name, source and MLIR spelling follow the fork's pattern unless given."""
    source = fields.setdefault("source", f"npuir_{name.removeprefix('v')}")
    if source.startswith("npuir_"):
        fields.setdefault("aliases", (source,))
    if "expansion" not in fields:
        fields.setdefault("mlir", f"hivm.hir.v{name.removeprefix('v')}")
    return Operation(name, form, operands, behaviour, **fields)


def _binary(name: str, behaviour: str, dtypes: Dtypes, **fields: Any) -> Operation:
    return _row(name, Form.ELEMENTWISE, _BINARY, behaviour, dtypes=dtypes, **fields)


def _unary(name: str, behaviour: str, dtypes: Dtypes, **fields: Any) -> Operation:
    return _row(name, Form.ELEMENTWISE, _UNARY, behaviour, dtypes=dtypes, **fields)


def _series(name: str, behaviour: str, expansion: tuple[str, ...] = ("vmul", "vadd")) -> Operation:
    fields = {"dtypes": _SERIES, "expansion": expansion, "source": f"npuir_{name}"}
    return _row(name, Form.ELEMENTWISE, (_SRC, _DST, _SIZE), behaviour, **fields)


def _reduce_along(mode: str, behaviour: str, *options: Operand) -> Operation:
    name = f"reduce_{mode}"
    expansion = ("vabs", "reduce") if mode.startswith("abs") else ("reduce",)
    fields = {"dtypes": _ARITHMETIC, "expansion": expansion, "source": name}
    return _row(name, Form.REDUCTION, (*_ALONG, *options), behaviour, **fields)


def _control(name: str, operands: tuple[Operand, ...], behaviour: str, mlir: str = "") -> Operation:
    return _row(
        name, Form.CONTROL, operands, behaviour, mlir=f"hivm.hir.{mlir or name}", source=name
    )


# fmt: off
_ROWS = (
    _binary("vadd", "C = A + B.", _ARITHMETIC),
    _binary("vsub", "C = A - B.", _ARITHMETIC),
    _binary("vmul", "C = A * B.", _ARITHMETIC),
    _binary("vdiv", "C = A / B. Integers truncate.", Dtypes(_REAL, ("int64",), _BF16)),
    _binary("vmax", "C = the larger of A and B; NaN if either is.", _ARITHMETIC),
    _binary("vmin", "C = the smaller of A and B; NaN if either is.", _ARITHMETIC),
    _binary("vpow", "C = A to the power B.", Dtypes(("int32",))),
    _binary("vand", "C = A & B, on the bits of floats too.", _ANY),
    _binary("vor", "C = A | B, on the bits of floats too.", _ANY),
    _row("vxor", Form.ELEMENTWISE, (_A, Operand("B", Role.INPUT), _BINARY[2]),
         "C = A ^ B. B cannot be a scalar.", dtypes=Dtypes(BOOL + INTEGERS)),
    _binary("vshl", "C = A << B.", **_SHIFT),
    _row("vshr", Form.ELEMENTWISE, (*_BINARY, Operand("round", Role.FLAG, True)),
         "C = A >> B, keeping the sign. A scalar B must be a traced value.", **_SHIFT),
    _row("vcmp", Form.ELEMENTWISE, (*_BINARY, Operand("cmp_mod", Role.TEXT, choices=COMPARE_MODES)),
         "C = whether A compares so with B, as bool. Every mode, `ne` too, is false for NaN. "
         "A scalar B must be a traced value.",
         dtypes=Dtypes(_REAL, ("int16", "int32", "int64"), _BF16),
         variants={"eq": _EQUALITY, "ne": _EQUALITY}),
    _row("vselect", Form.ELEMENTWISE,
         (Operand("Cond", Role.INPUT), _A, Operand("B", Role.INPUT), Operand("Out", Role.OUTPUT)),
         "Out = A where Cond, else B. All four have one shape.",
         dtypes=Dtypes(("int16", "int32", "int64", *FLOATS)), mlir="hivm.hir.vsel"),
    _unary("vexp", "B = exp(A).", _MATH),
    _unary("vln", "B = log(A).", _MATH),
    _unary("vsqrt", "B = sqrt(A).", _MATH),
    _unary("vrsqrt", "B = 1 / sqrt(A), with a relative error of up to 2.9e-3.", _MATH),
    _unary("vrec", "B = 1 / A.", _MATH),
    _unary("vabs", "B = |A|.", _ARITHMETIC),
    _unary("vrelu", "B = max(A, 0).", Dtypes(("int32", *_REAL), widened=_BF16)),
    _unary("vnot", "B = ~A, on the bits of floats too.", _ANY),
    _unary("vsigmoid", "B = 1 / (1 + exp(-A)), rounded at each step.", _MATH,
           expansion=("vsub", "vexp", "vadd", "vdiv")),
    _row("vexp2", Form.ELEMENTWISE, (*_UNARY, _SCRATCH), "Tmp = A * log(2), then B = exp(Tmp).",
         dtypes=_MATH, expansion=("vmul", "vexp")),
    _row("vlog2", Form.ELEMENTWISE, (*_UNARY, _SCRATCH), "Tmp = log(A), then B = Tmp / log(2).",
         dtypes=_MATH, expansion=("vln", "vmul")),
    _row("vclamp", Form.ELEMENTWISE,
         (_SRC, _DST, Operand("min_val", _B.role), Operand("max_val", _B.role)),
         "dst = min(max(src, min_val), max_val).", dtypes=_ARITHMETIC, expansion=("vmax", "vmin")),
    _series("vsin", "Four Taylor terms with no range reduction: off by 0.05 at 3."),
    _series("vcos", "Four Taylor terms with no range reduction: off by 0.15 at 3."),
    _series("verf", "Four Taylor terms: off by 4e-3 at 1 and by 1.6 at 2."),
    _series("vtanh", "(exp(2x) - 1) / (exp(2x) + 1), which is NaN above 44 in float32. "
            "Expert mode takes four Taylor terms.", ("vmul", "vexp", "vsub", "vadd", "vdiv")),
    _row("vcast", Form.ELEMENTWISE,
         (_SRC, _DST, _SIZE, Operand("round_mode", Role.TEXT, "rint", tuple(ROUND_MODES))),
         "dst = src in dst's dtype, rounded by the mode; integers saturate. "
         "From float32 to float32 it rounds to a whole number.", dtypes=_ANY),

    _row("vbrc", Form.FILL, (Operand("src", _B.role), _DST),
         "Repeat a traced scalar, or the axes of length 1 of a tile of dst's rank.", dtypes=_ANY),
    _row("fill", Form.FILL, (Operand("buffer", Role.OUTPUT), Operand("value", Role.SCALAR)),
         "Set every element to a traced scalar. A Python number is refused.",
         dtypes=_ANY, expansion=("vbrc",)),
    _row("clear", Form.FILL, (Operand("buffer", Role.OUTPUT),), "Set every element to 0.",
         dtypes=_ANY, expansion=("vbrc",)),
    _row("arange", Form.FILL,
         (_DST, Operand("strides", Role.SCALARS), Operand("offset", Role.SCALAR, 0)),
         "dst[i, j, ...] = offset + i * strides[0] + j * strides[1] + ...",
         dtypes=Dtypes((*_NUMBERS, "int64"))),

    _row("reduce", Form.REDUCTION,
         (_SRC, _DST, Operand("dims", Role.AXES),
          Operand("reduce_mode", Role.TEXT, choices=REDUCE_MODES), _SIZE, _CLEAR),
         "Reduce over `dims`, which dst keeps with length 1. `clear=False` merges into dst.",
         dtypes=_ARITHMETIC,
         variants={"any": Dtypes(BOOL), "all": Dtypes(BOOL),
                   "xori": Dtypes(INTEGERS[:-1], ("int64",)), "ori": Dtypes(INTEGERS)}),
    _reduce_along("sum", "Sum along `dim`.", _SIZE, _CLEAR),
    _reduce_along("max", "Maximum along `dim`.", _SIZE, _CLEAR),
    _reduce_along("min", "Minimum along `dim`.", _SIZE, _CLEAR),
    _reduce_along("abssum", "Overwrite `buffer` with its absolute value, then sum it."),
    _reduce_along("absmax", "Overwrite `buffer` with its absolute value, then take its maximum.",
                  _CLEAR),
    _row("cumsum", Form.REDUCTION,
         (_SRC, Operand("dst", Role.OUTPUT, None), Operand("dim", Role.AXIS, 0),
          Operand("reverse", Role.FLAG, False)),
         "Running sum over a whole buffer, rounded at each step. `reverse=True` is refused.",
         dtypes=Dtypes(_NUMBERS, ("int64",)),
         variants={"last": Dtypes(scalar_loop=(*_NUMBERS, "int64"))}, needs_long_name=True),

    _row("copy", Form.MOVE, (_SRC, _DST, Operand("coalesced_width", Role.AXIS, None), _SIZE),
         "Copy a region, with no clipping at a tensor's edge. Differing dtypes round to nearest "
         "even. A start point takes its extents from the other side.",
         dtypes=_ANY, mlir="memref.copy", source="copy"),
    _row("atomic_add", Form.MOVE, (_DST, _SRC, _SIZE), "Add a tile into global memory.",
         dtypes=Dtypes(("int8", "int16", "int32", *FLOATS), ("int64",)), mlir="hivm.hir.store",
         aliases=("npuir_atomic_add", "atomic_addx4", "npuir_atomic_addx4")),
    _row("load_nd2nz", Form.MOVE, (_SRC, _DST, _SIZE), "Load a gemm operand into L1.",
         dtypes=Dtypes(INTEGERS[:-1] + FLOATS), mlir="hivm.hir.nd2nz"),
    _row("store_nz2nd", Form.MOVE, (_SRC, _DST, _SIZE), "Store a gemm operand from L1.",
         dtypes=Dtypes(tuple(ACCUMULATORS)), mlir="hivm.hir.nz2nd"),
    _row("store_fixpipe", Form.MOVE,
         (_SRC, _DST, _SIZE, Operand("enable_nz2nd", Role.FLAG, False),
          Operand("channel_split", Role.FLAG, False),
          Operand("pre_relu_mode", Role.TEXT, "", ("", "relu"))),
         "Store a gemm accumulator, narrowing it to dst's dtype.",
         dtypes=Dtypes(("int32", "float32")), mlir="hivm.hir.fixpipe"),

    _row("reshape", Form.LAYOUT, (_SRC, _DST), "dst = src's elements in dst's shape.",
         dtypes=_ANY, mlir="tensor.reshape"),
    _row("transpose", Form.LAYOUT, (_SRC, _DST, Operand("permutation", Role.AXES), _SIZE),
         "dst = src with its axes permuted.", dtypes=Dtypes(INTEGERS + FLOATS),
         needs_long_name=True),
    _row("flip", Form.LAYOUT, (_SRC, _DST, Operand("axis", Role.AXIS), _SIZE),
         "dst = src reversed along `axis`.", dtypes=Dtypes(INTEGERS + FLOATS),
         needs_long_name=True),
    _row("gather", Form.LAYOUT, (_SRC, _DST, Operand("indices", Role.INPUT), _SIZE),
         "dst[..., j] = src[..., indices[..., j]].", dtypes=_LANES, needs_long_name=True),
    _row("concat", Form.LAYOUT, (_ARGS, _SIZE),
         "`(*sources, dst, axis)`: join the sources along the axis.", dtypes=_ANY,
         needs_long_name=True),
    _row("pad", Form.LAYOUT,
         (_SRC, _DST, Operand("pad_value", Role.SCALAR), Operand("low", Role.SCALARS),
          Operand("high", Role.SCALARS), _SIZE),
         "dst = src with `pad_value` before and after it along one axis.", dtypes=_ANY,
         needs_long_name=True),
    _row("interleave", Form.LAYOUT, (_ARGS, Operand("channel_nums", Role.AXIS, 2), _SIZE),
         "`(*sources, dst)`: alternate the sources along the last axis.",
         dtypes=Dtypes(_LANES.vector, ("int64",))),
    _row("deinterleave", Form.LAYOUT,
         (_ARGS, Operand("channel_nums", Role.AXIS, 2),
          Operand("index_mode", Role.TEXT, "ALL_CHANNELS", DEINTERLEAVE_MODES), _SIZE),
         "`(src, *destinations)`: deal the last axis out to the destinations.",
         dtypes=Dtypes(("int8", *_LANES.vector), ("int64",))),
    _row("vbitcast", Form.LAYOUT, (_SRC, Operand("dtype", Role.TEXT), _SIZE),
         "Changes nothing: the fork discards the reinterpreted value.",
         dtypes=_ANY, mlir="hivm.hir.bitcast"),

    _row("gemm", Form.CUBE,
         (_A, Operand("B", Role.INPUT), Operand("C", Role.OUTPUT), _SIZE,
          Operand("initC", Role.SCALAR, False), Operand("a_transpose", Role.FLAG, False),
          Operand("b_transpose", Role.FLAG, False)),
         "C += A @ B, or C = A @ B where `initC` holds. `size` is [m, k, n].",
         dtypes=Dtypes(tuple(ACCUMULATORS)), mlir="hivm.hir.mmadL1", source="npuir_dot"),

    _control("set_flag", _EVENT, "Signal pipe `other` from the pipe of the enclosing `T.rs`."),
    _control("wait_flag", _EVENT, "Wait for one signal from pipe `other`."),
    _control("pipe_barrier", (Operand("pipe", Role.TEXT, choices=PIPES),), "Drain a pipe."),
    _control("sync_block_set", _ID, "Signal from the cube core to its two vector cores, or back."),
    _control("sync_block_wait", _ID,
             "Wait for one signal: from the cube core, or from both vector cores."),
    _control("block_barrier", _ID, "Wait for all cores of this kind.", "sync_block_set"),
    _control("subblock_barrier", _ID, "Wait for the block's other vector core.", "sync_block_set"),
    _row("print", Form.CONTROL,
         (Operand("obj", _B.role), Operand("msg", Role.TEXT, ""), Operand("hex", Role.FLAG, False)),
         "Print a scalar or a tile.", mlir="hivm.hir.debug", aliases=()),
)
# fmt: on

OPERATIONS = {row.name: row for row in _ROWS}

# The operation that stands in a trace for a statement that the fork generates nothing for.
DROPPED = "dropped"

# The operations whose second operand may be a tile or a scalar.
BINARY = tuple(row.name for row in _ROWS if row.operands[:2] == (_A, _B))
