"""A probe for each operation of the dialect's table, with a case for each dtype and variant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tileops.npuir.casts import CASTS, DTYPES, FLOATS, INTEGERS, UNDOCUMENTED_CASTS
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Form, Operation, Role, Support
from tileops.npuir.table import ACCUMULATORS, COMPARE_MODES, OPERATIONS
from tileops.port.probe.forms import cast_form, operation_form
from tileops.port.probe.questions import Case, Probe, Values, probe

_SHAPE = "16,64"
_VALUES: dict[str, Values] = {
    **dict.fromkeys(("vdiv", "vln", "vrec", "vrsqrt", "vsqrt"), "positive"),
    **dict.fromkeys(("vpow", "vshl", "vshr"), "shifts"),
}
# IEEE 754 fixes the result of the others. The simulator's vrsqrt only has the size of the error.
_ROUNDED = {"vdiv", "vexp", "vln", "vrec", "vsqrt", "cumsum", "reduce sum", "reduce prod"}
_TOLERANCES = {"float16": 4e-3, "float32": 1e-5}
_LOOSE = {"vrsqrt": 6e-3, "vrec": 6e-3}
_REDUCTIONS = ("sum", "prod", "max", "min", "ori")


def operation_probes() -> Iterator[Probe]:
    for row in OPERATIONS.values():
        # What the fork expands into other operations is among the traps.
        if row.form is Form.ELEMENTWISE and row.mlir and row.name not in ("vcast", "vcmp"):
            yield _probe(row, *_elementwise(row))
    for mode in COMPARE_MODES:
        call = f'T.vcmp(a, b, c, "{mode}")'
        cases = (_case("vcmp", t, call, [t, t], "bool", mode) for t in _dtypes("vcmp", mode))
        yield _probe(OPERATIONS["vcmp"], *cases, variant=mode)
    for mode in _REDUCTIONS:
        call = f'T.reduce(a, c, dims=[1], reduce_mode="{mode}")'
        cases = (_case("reduce", t, call, [t], t, mode, "16,1") for t in _dtypes("reduce", mode))
        yield _probe(OPERATIONS["reduce"], *cases, variant=mode)
    for source in DTYPES:
        question = f"Does each cast from {source} round as its mode says?"
        yield probe(f"vcast-{source}", question, *_casts(source))
    yield from _others()


def _probe(row: Operation, *cases: Case, variant: str = "") -> Probe:
    name = "-".join(filter(None, (row.name, variant)))
    return probe(name, f"Does this hold in each dtype? {row.behaviour}", *cases)


def _dtypes(name: str, variant: str = "") -> list[str]:
    direct = (Support.VECTOR, Support.SCALAR_LOOP)
    return [dtype for dtype in DTYPES if OPERATIONS[name].support(dtype, variant) in direct]


def _case(
    name: str,
    dtype: str,
    call: str,
    inputs: Sequence[str],
    output: str,
    variant: str = "",
    shape: str = _SHAPE,
) -> Case:
    """`call` takes tiles `a`, `b` and `d` of the inputs' dtypes, and writes `c` of this shape."""
    operands = [*((tile, t, _SHAPE) for tile, t in zip("abd", inputs, strict=False))]
    tiles: list[str] = []
    tensors, loads, stores = [], [], []
    for tile, held, size in [*operands, ("c", output, shape)]:
        # A mask lives on chip only, so it comes and goes as float16.
        staged, stored = (f"{tile}_half", "float16") if held == "bool" else (tile, held)
        tensors.append(f"{tile}_gm:{stored}[{size}]")
        tiles += dict.fromkeys((f"{tile}:{held}[{size}]", f"{staged}:{stored}[{size}]"))
        if tile == "c":
            stores += [f"T.vcast(c, {staged})"] * (held == "bool") + [f"T.copy({staged}, c_gm)"]
        else:
            loads.append(f"T.copy({tile}_gm, {staged})")
            loads += [f'T.vcmp({staged}, T.cast(0, "float16"), {tile}, "gt")'] * (held == "bool")
    is_rounded = dtype in FLOATS and bool({name, f"{name} {variant}"} & _ROUNDED)
    return Case(
        operation_form(name, dtype, variant),
        "\n".join([*loads, call, *stores]),
        " ".join(tensors),
        " ".join(tiles),
        values=_VALUES.get(name, "near one" if variant == "prod" else "ordinary"),
        tolerance=_LOOSE.get(name, _TOLERANCES[dtype] if is_rounded else 0),
    )


def _elementwise(row: Operation) -> Iterator[Case]:
    count = sum(operand.role in (Role.INPUT, Role.INPUT_OR_SCALAR) for operand in row.operands)
    options = ", round=False" * (row.name == "vshr")
    for dtype in _dtypes(row.name):
        inputs = ["bool", dtype, dtype] if row.name == "vselect" else [dtype] * count
        call = f"T.{row.name}({', '.join('abd'[:count])}, c{options})"
        yield _case(row.name, dtype, call, inputs, dtype)
    for dtype in _dtypes(row.name, "scalar") if "scalar" in row.variants else ():
        call = f'T.{row.name}(a, T.cast(3, "{dtype}"), c{options})'
        yield _case(row.name, dtype, call, [dtype], dtype, "scalar")


def _casts(source: str) -> Iterator[Case]:
    for pair, modes in CASTS.items():
        if pair[0] != source or pair in UNDOCUMENTED_CASTS:
            continue
        # Only a float that stays one is rounded in a direction of the kernel's choosing.
        for mode in (each for each in modes if each in ("rint", "trunc") or pair[1] == source):
            call = f'T.vcast(a, c, round_mode="{mode}")'
            case = _case("vcast", source, call, [source], pair[1])
            is_wide = source in INTEGERS and pair[1] == "float32"
            yield replace(
                case, form=cast_form(*pair, mode), values="wide" if is_wide else "ordinary"
            )


def _others() -> Iterator[Probe]:
    def each(name: str, call: str, variant: str = "", shape: str = _SHAPE) -> list[Case]:
        texts = ((t, call.format(dtype=t)) for t in _dtypes(name, variant))
        return [_case(name, t, text, [t], t, variant, shape) for t, text in texts]

    turned = each("transpose", "T.npuir_transpose(a, c, permutation=[1, 0])", shape="64,16")
    cases = {
        "copy": each("copy", "T.copy(a, c)"),
        "vbrc": each("vbrc", 'T.vbrc(T.cast(1, "{dtype}"), c)'),
        "arange": each("arange", "T.arange(c, strides=[1], offset=0)", shape="64"),
        "reshape": each("reshape", "T.reshape(a, c)", shape="1,16,64"),
        "transpose": [replace(case, mode=Mode.EXPERT) for case in turned],
        "cumsum": each("cumsum", "T.npuir_cumsum(a, c, dim=0)")
        + each("cumsum", "T.npuir_cumsum(a, c, dim=1)", "last"),
    }
    yield from (_probe(OPERATIONS[name], *listed) for name, listed in cases.items())
    for dtype, (total, *_) in ACCUMULATORS.items():
        yield probe(
            f"gemm-{dtype}",
            f"Is a product of {dtype} as exact as {total} sums allow? HF32 would not be.",
            Case(
                operation_form("gemm", dtype),
                "T.copy(x, a)\nT.copy(w, b)\nT.gemm(a, b, total, initC=True)\nT.copy(total, y)",
                f"x:{dtype}[32,64] w:{dtype}[64,32] y:{total}[32,32]",
                f"a:{dtype}[32,64] b:{dtype}[64,32] total:{total}[32,32]",
                tolerance=_TOLERANCES.get(total, 0),
            ),
        )
