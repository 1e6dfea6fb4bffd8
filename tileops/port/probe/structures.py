"""Probes of how the lowering puts operations together, and of forms that only a device settles."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from tileops.npuir.mode import Mode
from tileops.port.probe.forms import RUN_TIME_SIZES
from tileops.port.probe.questions import Case, Probe, between_copies, probe

_TILES = "a:float32[8,64] b:float32[8,64]"
_STREAM = Case(
    "a loop with two buffers",
    """
    for step in T.serial(6):
        T.copy(x[step * 4 + cid, 0:2048], a)
        T.vadd(a, a, b)
        T.copy(b, y[step * 4 + cid, 0:2048])
    """,
    "x:float32[24,2048] y:float32[24,2048]",
    "a:float32[2048] b:float32[2048]",
    grid=4,
)
_SIGNS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
# Each is of `k`, which a scalar parameter gives.
_SCALARS = {
    "add": "k + 3",
    "sub": "3 - k",
    "mul": "k * 3",
    "floordiv": "k // 2",
    "floormod": "k % 3",
    "min": "T.min(k, 3)",
    "max": "T.max(k, 7)",
    "cast": 'T.cast(T.cast(k, "int64") + 2, "float32")',
    "Select": "T.Select(k < 9, 2, 3)",
    **{name: f"T.Select(k {sign} 5, 2, 3)" for name, sign in _SIGNS.items()},
    "and": "T.Select(k < 9 and 7 < k, 2, 3)",
    "or": "T.Select(k < 9 or 7 < k, 2, 3)",
    "not": "T.Select(not (k < 9 and 7 < k), 2, 3)",
}


def _on_tiles(form: str, body: str, more: str = "", **options: Any) -> Case:
    return Case(form, between_copies(body), tiles=f"{_TILES} {more}", **options)


def _copy(form: str, box: str, shape: str, tile: str, dtype: str = "float32") -> Case:
    body = f"T.copy(x[{box}], a)\nT.copy(a, y[{box}])"
    return Case(form, body, f"x:{dtype}[{shape}] y:{dtype}[{shape}]", f"a:{dtype}[{tile}]")


def _product(form: str, left: str, right: str, total: str, options: str = "", to: str = "") -> Case:
    return Case(
        form,
        f"T.copy(x, a)\nT.copy(w, b)\nT.gemm(a, b, total, initC=True{options})\nT.copy(total, y)",
        f"x:{to or 'float16'}[{left}] w:{to or 'float16'}[{right}] y:{to or 'float32'}[{total}]",
        f"a:{to or 'float16'}[{left}] b:{to or 'float16'}[{right}] total:float32[{total}]",
        tolerance=8e-3 if to else 1e-5,
    )


_expert = partial(_on_tiles, mode=Mode.EXPERT)

# fmt: off
STRUCTURES: tuple[Probe, ...] = (
    probe("numbers", "Does an operation take a number, known before or only at run time?",
        _on_tiles("a number as an operand", "T.vmul(a, 0.3, b)"),
        _on_tiles("a run-time number as an operand", 'T.vbrc(T.cast(cid + 3, "float32"), b)')),
    probe("spread-row", "Is an operand of one row repeated for every row?",
        _on_tiles("a row spread over a tile", "T.copy(x[2:3, 0:64], row)\nT.vadd(a, row, b)",
            "row:float32[1,64]"),
        _on_tiles("a row spread over a tile", "T.copy(x[2:3, 0:64], row)\nT.vbrc(row, b)",
            "row:float32[1,64]")),
    probe("spread-column", "Is an operand of one column repeated for every column?",
        _on_tiles("a column spread over a tile", "T.copy(x[0:8, 2:3], one)\nT.vadd(a, one, b)",
            "one:float32[8,1]"),
        _on_tiles("a column spread over a tile", "T.copy(x[0:8, 2:3], one)\nT.vbrc(one, b)",
            "one:float32[8,1]")),
    probe("in-place", "May an operation write over its input?",
        _on_tiles("an operation in place", "T.vadd(a, a, b)\nT.vmul(b, a, b)")),
    probe("select-in-place", "May a select write over either of its inputs?",
        *(_on_tiles("a select into its own input",
            f'T.vadd(a, a, b)\nT.vcmp(a, b, mask, "lt")\nT.vselect(mask, {choices}, b)',
            "mask:bool[8,64]") for choices in ("a, b", "b, a"))),
    probe("reduce-down", "Does a reduction run down the rows?",
        Case("a reduction down the rows",
            between_copies('T.reduce(a, b, dims=[0], reduce_mode="max")'),
            "x:float32[24,64] y:float32[1,64]", "a:float32[24,64] b:float32[1,64]")),
    probe("extremes", "Do vmax and vmin pass NaN on, and which of two zeros do they take?",
        *(Case(f"{name} float32", between_copies(f"T.copy(w, c)\nT.{name}(a, c, b)"),
            "x:float32[8,64] w:float32[8,64] y:float32[8,64]", f"{_TILES} c:float32[8,64]",
            values="special") for name in ("vmax", "vmin"))),
    probe("reduce-nan", "Is the maximum or minimum of a row NaN if one element is?",
        *(Case(f"reduce {mode} float32",
            between_copies(f'T.reduce(a, b, dims=[1], reduce_mode="{mode}")\nT.vabs(b, b)'),
            "x:float32[32,8] y:float32[32,1]", "a:float32[32,8] b:float32[32,1]",
            values="special") for mode in ("max", "min"))),
    probe("vnot-unaligned", "Does vnot reach the end of rows that are no multiple of 32 bytes?",
        Case("vnot on unaligned rows", between_copies("T.vnot(a, b)"),
            "x:int16[5,21] y:int16[5,21]", "a:int16[5,21] b:int16[5,21]"),
        Case("vnot on unaligned rows", between_copies(
            'T.vcmp(a, T.float32(0), mask, "lt")\nT.vnot(mask, mask)\nT.vcast(mask, b)'),
            "x:float32[5,21] y:float32[5,21]", "a:float32[5,21] b:float32[5,21] mask:bool[5,21]")),
    probe("copy-unaligned", "Does a copy of rows that are no multiple of 32 bytes keep to them?",
        *(_copy("a copy of unaligned rows", "1:6, 3:24", "7,27", "5,21", dtype)
            for dtype in ("float32", "float16", "int8"))),
    probe("copy-strided", "Does a copy step along one or two strided axes?",
        _copy("a copy with one strided axis", "0:4, 16:48", "4,64", "4,32"),
        _copy("a copy with two strided axes", "0:3, 1:5, 16:48", "3,6,64", "3,4,32")),
    probe("copy-three-strides", "Does a copy step along three strided axes?",
        _copy("a copy with three strided axes", "0:2, 1:4, 1:5, 8:24", "2,5,6,32", "2,3,4,16")),
    probe("copy-column", "Does a copy of one element from each row leave its neighbours alone?",
        _copy("a copy of a column", "0:8, 3:4", "8,64", "8,1")),
    probe("copy-tail", "Does a copy stop at a length that is known only at run time?",
        Case("a copy of run-time length", """
            live = T.min(64, 150 - cid * 64)
            T.copy(x[cid * 64 : cid * 64 + live], a[0:live])
            T.copy(a[0:live], y[cid * 64 : cid * 64 + live])
        """, "x:float32[192] y:float32[192]", "a:float32[64]", grid=3)),
    probe("copy-offset", "Does a copy between tiles start at the rows that it is given?",
        _expert("a copy between tiles at an offset",
            "T.copy(a, b)\nT.copy(a[5:8, 0:64], b[1:4, 0:64])"),
        _expert("a copy between tiles at an offset",
            "T.copy(x, c)\nT.reshape(c, d)\nT.copy(a, b)\nT.copy(d[0:4, 1, 0:64], b[2:6, 0:64])",
            "c:float32[8,64] d:float32[4,2,64]")),
    probe("row-slices", "In Expert mode, does each row of a scan see the one before it?",
        _expert("arithmetic on row slices", """
            T.copy(a, b)
            for i in T.serial(7):
                T.vadd(b[i : i + 1, 0:64], b[i + 1 : i + 2, 0:64], b[i + 1 : i + 2, 0:64])
        """)),
    probe("two-buffers", "Do a loop's copies overlap its arithmetic with no race?", _STREAM),
    probe("one-buffer", "Does a loop run with the compiler's second buffers turned off?",
        replace(_STREAM, form="a loop with one buffer",
            options={"pass_configs": {"npuir.enable_auto_multi_buffer": False}})),
    probe("expert-mode", "Does the compiler order a loop's copies in Expert mode too?",
        replace(_STREAM, form="Expert mode", mode=Mode.EXPERT)),
    probe("branch", "Does only the block that a condition names take a branch?",
        Case("a branch", "if cid < 1:\n    T.copy(x[cid, 0:64], a)\n    T.copy(a, y[cid, 0:64])",
            tiles="a:float32[64]", grid=2)),
    probe("elements", "Does the scalar unit read and write elements in order with the vector unit?",
        _on_tiles("an element of a tile", "T.vadd(a, a, b)\nb[1, 2] = b[3, 4]\nT.vadd(b, a, b)"),
        Case("an element of a tensor", """
            row = T.max(T.min(at[cid], 7), 0)
            T.copy(x[row, 0:64], a)
            T.copy(a, y[cid, 0:64])
        """, "at:int32[8] x:float32[8,64] y:float32[8,64]", "a:float32[64]", 8, values="shifts")),
    probe("scalars", "Does the scalar unit compute indices and conditions as Python does?",
        *(Case(f"scalar {name}", f'T.vbrc(T.cast({text}, "float32"), b)\nT.copy(b, y)',
            "y:float32[8,64] k:int32", "b:float32[8,64]") for name, text in _SCALARS.items())),
    probe("run-time-sizes", "Does one kernel serve a count that the launcher reads off a tensor?",
        *(Case(form, """
            for row in T.serial(k):
                T.copy(x[row, 0:64], a)
                T.copy(a, y[row, 0:64])
        """, "x:float32[n,64] y:float32[n,64] k:int32", "a:float32[64]")
            for form in (RUN_TIME_SIZES, "a scalar parameter", "a run-time trip count"))),
    probe("reuse", "Do the fork and the compiler take tiles that fit only since they are reused?",
        Case("tiles that only fit by reuse",
            "\n".join(["T.copy(x, t0)", *(f"T.vadd(t{i}, 1.0, t{i + 1})" for i in range(12)),
                "T.copy(t12, y)"]),
            "x:float32[8192] y:float32[8192]", " ".join(f"t{i}:float32[8192]" for i in range(13)))),
    probe("scratch", "Does a launch see all that the one before it left in a scratch tensor?",
        Case("several launches", """
            T.copy(x[47 - cid, 0:2048], a)
            T.vadd(a, a, a)
            T.copy(a, y[cid, 0:2048])
        """, "x:float32[48,2048] y:float32[48,2048]", "a:float32[2048]", 48, host="""
            def main(x, y):
                scratch = torch.empty((48, 2048), dtype=torch.float32, device=x.device)
                launch(x, scratch)
                launch(scratch, y)

            return main
        """)),
    probe("gemm-transposed", "Does a product take either operand transposed?",
        _product("a transposed left operand", "64,32", "64,48", "32,48", ", a_transpose=True"),
        _product("a transposed right operand", "32,64", "48,64", "32,48", ", b_transpose=True")),
    probe("gemm-ragged", "Does a product of tiles that are no multiple of 16 ignore their padding?",
        _product("a product of ragged tiles", "7,37", "37,21", "7,21"),
        _product("a product of ragged tiles", "2,5", "3,5", "2,3", ", b_transpose=True")),
    probe("gemm-stores", "Is a product narrowed as it is stored?",
        _product("a product stored as float32", "32,64", "64,32", "32,32"),
        *(_product(f"a product stored as {dtype}", "32,64", "64,32", "32,32", to=dtype)
            for dtype in ("float16", "bfloat16"))),
    probe("gemm-loops", "Does a core sum a product over its depth, and then go on to another tile?",
        *(Case(form, """
            for turn in T.serial(3):
                row = (turn * 2 + cid) * 32
                for step in T.serial(4):
                    T.copy(x[row : row + 32, step * 64 : step * 64 + 64], a)
                    T.copy(w[step * 64 : step * 64 + 64, 0:32], b)
                    T.gemm(a, b, total, initC=step < 1)
                T.copy(total, y[row : row + 32, 0:32])
        """, "x:float16[192,256] w:float16[256,32] y:float32[192,32]",
            "a:float16[32,64] b:float16[64,32] total:float32[32,32]", 2, tolerance=1e-5)
            for form in ("a persistent loop of products", "a product added to its accumulator"))),
    probe("attention-bfloat16", "Is a bfloat16 product right of an operand made on chip?",
        Case("gemm bfloat16", """
            scores = T.alloc_fragment((32, 32), "float32")
            T.copy(x, a)
            T.gemm(a, a, scores, initC=True, b_transpose=True)
            T.vmul(scores, 0.001, scores)
            T.vexp(scores, scores)
            T.vcast(scores, weights)
            T.gemm(weights, a, total, initC=True)
            T.copy(total, y)
        """, "x:bfloat16[32,64] y:float32[32,64]",
            "a:bfloat16[32,64] weights:bfloat16[32,32] total:float32[32,64]", tolerance=8e-3)),
)
# fmt: on
