import runpy
import textwrap

import pytest

from tileops import ir
from tileops.diagnostics import Refused
from tileops.frontend.facades import T

HEADER = """\
{future}
from tileops.frontend.facades import T, tvm; from tileops.lang.routes import tilelang
def build(n=8, dtype="float32"):
    @T.prim_func
    def main(x: T.Tensor((n,), dtype), y: T.Tensor[(n,), dtype]):
        with T.Kernel(1, threads=32) as bx:
"""


@pytest.fixture
def trace(tmp_path):
    def trace(body, future="", newline="\n"):
        source = HEADER.format(future=future) + textwrap.indent(textwrap.dedent(body), " " * 12)
        path = tmp_path / f"ядро {len(list(tmp_path.iterdir()))}.py"
        path.write_text(f"{source}\n    return main\n", encoding="utf-8", newline=newline)
        return runpy.run_path(str(path))["build"]().kernel

    return trace


def lines(kernel):
    return [line.strip() for line in ir.show(kernel).splitlines()[2:]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if n > 4:\n y[0] = 1\nelse:\n y[0] = T.missing()", ["y[0] = 1.0"]),
        ("v = x[0] * 2\ny[1] += v", ["v = x[0] * 2.0", "y[1] = y[1] + v"]),
        ("v = T.meta_var(x[0])\ny[0] = v", ["y[0] = x[0]"]),
        (
            "y[0] = 1 if 0 < bx <= 3 else 2",
            ["y[0] = float32(select((bx > 0) and (bx <= 3), 1, 2))"],
        ),
        ("y[0] = n < 0 and T.missing()", ["y[0] = 0.0"]),
        ("for k, v in enumerate((5, 7)):\n y[k] = v", ["y[0] = 5.0", "y[1] = 7.0"]),
        ("for k in (0, 1, 2):\n if k == 1:\n  break\n y[k] = 3", ["y[0] = 3.0"]),
        ("y[0] = sum([x[k] for k in range(2)])", ["y[0] = (0.0 + x[0]) + x[1]"]),
        (
            "for k in range(6, 0, -2):\n y[k] = 0",
            ["for step in serial(0, 3):", "k = 6 + (step * -2)", "y[k] = 0.0"],
        ),
        (
            "v = T.alloc_var('int32', 2)\nv += 1\ny[v] = 0",
            ["v: var int32[1]", "v[0] = 2", "v[0] = v[0] + 1", "y[v[0]] = 0.0"],
        ),
        ("y[0], y[1] = y[1], y[0]", ["old = y[1]", "old'2 = y[0]", "y[0] = old", "y[1] = old'2"]),
        (
            "with T.If(bx == 0):\n with T.Then():\n  y[0] = 1\n with T.Else():\n  y[0] = 2",
            ["if bx == 0:", "y[0] = 1.0", "else:", "y[0] = 2.0"],
        ),
        ("@T.macro\ndef put(at, v=4):\n y[at] = v\nput(n - 1)", ["y[7] = 4.0"]),
        (
            "s = T.alloc_shared((4,), dtype)\nT.copy(x[bx * 4], s)\n"
            "T.annotate_layout({s: tilelang.layout.make_swizzled_layout(s)})",
            ["s: shared float32[4]", "copy(x[bx * 4 +: 4], s)"],
        ),
        (
            "v = tvm.tirx.Var('v', dtype)\ny[0] = tvm.tirx.Let(v, x[0], v * v)",
            ["v = x[0]", "y[0] = v * v"],
        ),
    ],
)
def test_what_is_traced(trace, body, expected):
    assert lines(trace(body)) == expected


@pytest.mark.parametrize(
    ("body", "code", "words", "line"),
    [
        ("pass\nT.ptx_mma(x)", "F1", "T.ptx_mma", 8),
        ("y[0] = T.call_extern('float32', 'my::f', x[0])", "F1", "my::f", 7),
        ("tilelang.cuda.intrinsics.Emitter(1)", "F1", "tilelang.cuda.intrinsics.Emitter", 7),
        ("y[0] = T.cast(x[0], T.float4_e2m1fn)", "F1", "T.float4_e2m1fn", 7),
        ("T.copy(x[0:8:2], y[0:4])", "F1", "step", 7),
        ("y[0] = T.atomic_add(y[1], 1, return_prev=True) if bx else 0", "F1", "conditional", 7),
        ("try:\n pass\nfinally:\n pass", "F2", "try", 7),
        ("for i in T.serial(n):\n if x[i] > 0:\n  return", "F2", "return", 9),
        ("if bx == 0:\n v = x[0]\ny[0] = v", "F3", "`v` is used outside", 9),
        ("y[0] = nothing", "F3", "`nothing`", 7),
        ("y[0, 0] = 1", "F4", "y has 1 axes", 7),
        ("y[x[0]] = 1", "F4", "integer", 7),
        ("y[0] = max(x[0], x[1])", "F4", "run time", 7),
        ("T.copy(x, T.alloc_shared((4,), dtype))", "F4", "shape", 7),
        ("for i, j in T.Parallel(n):\n pass", "F4", "unpack", 7),
    ],
)
def test_refusals_name_the_construct_and_its_line(trace, body, code, words, line):
    with pytest.raises(Refused) as refusal:
        trace(body)
    diagnostic = refusal.value.diagnostic
    assert (diagnostic.code, diagnostic.line) == (code, line)
    assert words in diagnostic.message


def test_a_plain_function_can_open_a_branch():
    def clear_if(condition, buffer):
        with T.If(condition), T.Then():
            T.buffer_store(buffer, 0, [0])

    @T.prim_func
    def main(x: T.Tensor((2,), "int32")):
        with T.Kernel(2) as bx:
            clear_if(bx > 0, x)

    assert lines(main.kernel) == ["if bx > 0:", "x[0] = 0"]


def test_postponed_annotations_and_crlf_change_nothing(trace):
    plain = ir.show(trace("y[0] = x[0]"))
    assert ir.show(trace("y[0] = x[0]", future="from __future__ import annotations")) == plain
    assert ir.show(trace("y[0] = x[0]", newline="\r\n")) == plain


def test_a_macro_keeps_its_own_lines_and_takes_scalars_by_value():
    @T.macro
    def swap_in(buffer, value):
        buffer[0] = 0
        return value

    @T.prim_func
    def main(x: T.Tensor((2,), "int32")):
        with T.Kernel(1):
            x[1] = swap_in(x, x[0])

    assert lines(main.kernel) == ["value = x[0]", "x[0] = 0", "x[1] = value"]
    _, inner, outer = main.kernel.body[0].body
    assert outer.location.line - inner.location.line == 6
