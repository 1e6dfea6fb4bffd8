"""The compiler's verdict on every vector row of the dialect table, for every dtype.

The kernels are built as IR, since the front end would refuse what the table calls illegal.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tileops import hivm, ir
from tileops.npuir.casts import CASTS, DTYPES, FLOATS, ROUND_MODES
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Form, Role, Support
from tileops.npuir.table import COMPARE_MODES, OPERATIONS

pytestmark = pytest.mark.skipif(not hivm.installation(), reason="needs the `compiler` extra")

SHAPE = (16, 256)
ZERO, ONE = ir.const(0), ir.const(1)
# test_cube.py has the cube's rows, a bitcast leaves nothing, and the front end expands the others.
ELSEWHERE = {"gemm", "load_nd2nz", "store_nz2nd", "store_fixpipe", "vbitcast"}
EXPANDED = {"vexp2", "vlog2", "vclamp", "fill", "clear"}


def tile(dtype, shape=SHAPE, scope="shared"):
    return ir.whole(ir.Buffer("tile", tuple(map(ir.const, shape)), dtype, scope))


def operation(name, *operands, written=(-1,), **attributes):
    return ir.TileOp(name, operands, attributes, tuple(i % len(operands) for i in written))


def calls(name, dtype):
    """{variant: a call of the row on this dtype}."""
    row, x, y, out = OPERATIONS[name], tile(dtype), tile(dtype), tile(dtype)
    half, scalar = (SHAPE[0], SHAPE[1] // 2), ir.const(1, dtype)
    if name == "vcmp":
        return {mode: operation(name, x, y, tile("bool"), cmp_mod=mode) for mode in COMPARE_MODES}
    if name == "reduce":
        modes = [m for m in row.operands[3].choices if not m.startswith("abs")]
        column = tile(dtype, (SHAPE[0], 1))
        return {mode: operation(name, x, column, dims=(1,), reduce_mode=mode) for mode in modes}
    if name == "cumsum":
        return {"": operation(name, x, out, dim=0), "last": operation(name, x, out, dim=1)}
    if name in ("vshl", "vshr"):
        return {
            "": operation(name, x, y, out, round=False),
            "scalar": operation(name, x, scalar, out, round=False),
        }
    special = {
        "vselect": operation(name, tile("bool"), x, y, out),
        "vbrc": operation(name, tile(dtype, (1, SHAPE[1])), out),
        "arange": operation(name, tile(dtype, SHAPE[1:]), strides=(ONE,), offset=ZERO),
        "atomic_add": operation(name, tile(dtype, scope="global"), x, written=(0,)),
        "reshape": operation(name, x, tile(dtype, SHAPE[::-1])),
        "transpose": operation(name, x, tile(dtype, SHAPE[::-1]), permutation=(1, 0)),
        "flip": operation(name, x, out, axis=1),
        "gather": operation(name, x, out, tile("int32"), written=(1,)),
        "concat": operation(name, tile(dtype, half), tile(dtype, half), out, axis=1),
        "pad": operation(
            name, tile(dtype, (14, 256)), out, pad_value=scalar, low=(ONE, ZERO), high=(ONE, ZERO)
        ),
        "interleave": operation(name, tile(dtype, half), tile(dtype, half), out),
        "deinterleave": operation(
            name, x, tile(dtype, half), channel_nums=2, index_mode="CHANNEL_0"
        ),
    }
    binary = row.operands[-1].role is Role.OUTPUT and len(row.operands) == 3
    return {"": special.get(name) or operation(name, *(x, y)[: 1 + binary], out)}


def transfer(region, written):
    """A new tensor, and the statements that move a tile from it, or to it if `written`."""
    if region.buffer.dtype != "bool":
        tensor = ir.whole(ir.Buffer("tensor", region.extents, region.buffer.dtype))
        return tensor.buffer, [
            operation("copy", *((region, tensor) if written else (tensor, region)))
        ]
    # Masks live on chip only.
    half = tile("float16", ir.static_shape(region.extents))
    tensor, moves = transfer(half, written)
    if written:
        return tensor, [
            ir.Allocate(half.buffer),
            operation("vselect", region, half, half, half),
            *moves,
        ]
    return tensor, [
        ir.Allocate(half.buffer),
        *moves,
        operation("vcmp", half, half, region, cmp_mod="eq"),
    ]


def kernel(operations):
    """Load every input and store every output, so that the compiler can drop nothing."""
    params, body = [], []
    for call in operations:
        before, after = [], []
        for position, operand in enumerate(call.operands):
            if not isinstance(operand, ir.Region):
                continue
            buffer = operand.buffer
            if buffer.scope == "global":
                params.append(buffer)
                continue
            tensor, moves = transfer(operand, position in call.written)
            params.append(tensor)
            before.append(ir.Allocate(buffer))
            (after if position in call.written else before).extend(moves)
        body += [*before, call, *after]
    launch = ir.Launch((ir.Var("core"),), (ONE,), tuple(body))
    return ir.Kernel("main", tuple(params), (launch,), "npuir")


def support(*operations, mode=Mode.EXPERT):
    verdict = hivm.check(kernel(operations), mode=mode)
    if verdict.compiler != "accepted":
        return Support.ILLEGAL
    return Support.SCALAR_LOOP if verdict.scalar_loops else Support.VECTOR


def disagreements(claims):
    """The claims, given as {label: (call, support)}, that the compiler contradicts."""
    # One run can confirm any number of vector forms, but only one refusal or scalar loop.
    vector = {label: call for label, (call, claim) in claims.items() if claim is Support.VECTOR}
    confirmed = vector if vector and support(*vector.values()) is Support.VECTOR else {}
    # Only Expert mode has the layout operations; the others must hold in both modes.
    portable = [c for c in confirmed.values() if OPERATIONS[c.op].form is not Form.LAYOUT]
    if portable and (found := support(*portable, mode=Mode.DEVELOPER)) is not Support.VECTOR:
        return {Mode.DEVELOPER: found}
    rest = [label for label in claims if label not in confirmed]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda label: support(claims[label][0]), rest)
    return {
        label: got for label, got in zip(rest, found, strict=True) if got is not claims[label][1]
    }


ROWS = [
    name
    for name, row in OPERATIONS.items()
    if row.form is not Form.CONTROL
    and name not in {*ELSEWHERE, *EXPANDED, "vcast"}
    and not name.startswith("reduce_")
]


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    claims = {}
    # The fork writes the coefficients of an expansion as floats, whatever the dtype.
    for dtype in FLOATS if OPERATIONS[name].expansion else DTYPES:
        for variant, call in calls(name, dtype).items():
            claim = OPERATIONS[name].support(dtype, variant)
            claims[dtype, variant] = call, Support.VECTOR if claim is Support.WIDENED else claim
    assert disagreements(claims) == {}


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source):
    claims = {}
    for destination, mode in itertools.product(DTYPES, ROUND_MODES):
        call = operation("vcast", tile(source), tile(destination), round_mode=mode)
        legal = mode in CASTS.get((source, destination), ())
        claims[destination, mode] = call, Support.VECTOR if legal else Support.ILLEGAL
    assert disagreements(claims) == {}


def test_a_false_claim_is_contradicted():
    (call,) = calls("vexp", "int32").values()
    assert disagreements({"exp": (call, Support.VECTOR)}) == {"exp": Support.ILLEGAL}
