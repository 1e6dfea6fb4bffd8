"""Probes of the forms that the lowering avoids, since others have seen them fail.

Where the simulator imitates the fault, the chip should give the same numbers. Where it refuses
the kernel, the chip should fail too, or give other numbers than the kernel seems to ask for.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from tileops.npuir.mode import Mode
from tileops.port.probe.questions import Case, Probe, Turn, between_copies, probe

# The simulator reports these as errors, and goes on to compute what a device would.
IMITATED = frozenset({"N3", "N7", "N9", "N10", "N12", "N14", "R10", "R11"})

_TILES = (
    "a:float32[8,64] b:float32[8,64] c:float32[8,64] column:float32[8,1] half:float16[8,64] "
    "whole:int32[8,64] mask:bool[8,64]"
)
_SQUARES = "x:float16[64,32] y:float32[32,32]", "a:float16[32,32] total:float32[32,32]"


def _trap(
    name: str, code: str, question: str, body: str, turn: Turn = Turn.SAFE, **options: Any
) -> Probe:
    """With no `tensors` of its own, the body computes `b` from `a`."""
    if "tensors" not in options:
        body = between_copies(body)
        words = re.findall(r"\w+", body)
        named = (tile for tile in _TILES.split() if tile.partition(":")[0] in words)
        options["tiles"] = " ".join([*named, options.get("tiles", "")])
    return probe(f"trap-{name}", question, Case(code, body, **options), turn=turn)


_faulting = partial(_trap, turn=Turn.MAY_FAULT)
_on_cube = partial(_faulting, tensors=_SQUARES[0], tiles=_SQUARES[1], tolerance=1e-4)

# fmt: off
TRAPS: tuple[Probe, ...] = (
    _trap("no-clipping", "R10", "Does a copy run past the end of a row, into the next one?",
        "T.copy(x, a)\nT.copy(a, y[0, 32:96])",
        tensors="x:float32[64] y:float32[2,64]", tiles="a:float32[64]"),
    _trap("stale-tail", "R11", "Does a tile's tail keep what a longer load left there?", """
        for step in T.serial(2):
            live = 64 - step * 24
            T.copy(x[step, 0:live], a[0:live])
            T.reduce_sum(a, b, dim=0)
            T.copy(b, y[step, 0:1])
        """, tensors="x:float32[2,64] y:float32[2,1]", tiles="a:float32[64] b:float32[1]",
        tolerance=1e-4),
    _trap("size-on-strides", "N3", "Does `size=` read a strided region as if it were contiguous?",
        "T.copy(x[0, 0, 0, 0], b, size=[4, 16])\nT.copy(b, y)",
        tensors="x:float32[1,4,2,16] y:float32[4,16]", tiles="b:float32[4,16]"),
    _trap("rsqrt", "N6", "Is vrsqrt off by no more than the simulator's?", "T.vrsqrt(a, b)",
        values="positive", tolerance=6e-3),
    _trap("erf", "N7", "Is verf four terms of a series?", "T.verf(a, b)", tolerance=1e-4),
    _trap("sine", "N8", "Is vsin four terms of a series?", "T.vsin(a, b)", tolerance=1e-4),
    _trap("cosine", "N8", "Is vcos four terms of a series?", "T.vcos(a, b)", tolerance=1e-4),
    _trap("tanh", "N9", "Is vtanh NaN above 44?", "T.vmul(a, 20.0, a)\nT.vtanh(a, b)",
        tolerance=1e-4),
    _trap("nan-test", "N10", "Is `x != x` false even for NaN?",
        'T.vcmp(a, a, mask, "ne")\nT.vcast(mask, b)', values="special"),
    _trap("default-rounding", "N11", "Does a cast to an integer round, where a GPU truncates?",
        "T.vcast(a, whole)\nT.vcast(whole, b)"),
    _trap("identity-cast", "N12", "Does a cast from float32 to float32 round?", "T.vcast(a, b)"),
    _trap("reduce-widens", "N13", "Is a reduction into another dtype corrupt?",
        "T.vcast(a, half)\nT.reduce_max(half, column)\nT.vbrc(column, b)"),
    _trap("lost-write", "N14", "Is what a select wrote in a loop lost on leaving it?", """
        T.vadd(a, a, b)
        T.vcmp(a, T.float32(0), mask, "lt")
        for step in T.serial(2):
            T.vselect(mask, a, b, b)
        """),
    _trap("ignored-slice", "N15", "Does a fill of a slice fill the whole tile?",
        "T.copy(a, b)\nT.clear(b[0:2, :])"),
    _trap("nested-select", "N16", "Does a sum around a select read the wrong temporary?", """
        for i, j in T.Parallel(8, 64):
            b[i, j] = T.if_then_else(a[i, j] > 0, a[i, j], 0) + 1
        """),
    _trap("dropped-offset", "N17", "Does a broadcast operand of a T.Parallel lose its offset?", """
        T.copy(x[0, 0:64], line)
        T.copy(a, b)
        for i, j in T.Parallel(8, 32):
            b[i, j] = a[i, j] * line[j + 8]
        """, tiles="line:float32[64]"),
    _trap("shared-cell", "N18", "Do the statements of a T.Parallel become separate loops?", """
        for i, j in T.Parallel(8, 64):
            c[0, 0] = a[i, j] * 2
            b[i, j] = c[0, 0] + 1
        """),
    _trap("unlowered-call", "N19", "Is a call that cannot be vectorised computed at all?", """
        for i, j in T.Parallel(8, 64):
            b[i, j] = a[i, j] + T.tanh(a[i, j])
        """, tolerance=1e-4),
    _trap("negative-division", "N20", "Does scalar `//` round towards zero?",
        'T.vbrc(T.cast((cid - 3) // 2, "float32"), b)'),
    _trap("widened-bool", "N20", "Does a scalar true widen to -1?",
        'T.vbrc(T.cast(T.cast(cid == 0, "int32"), "float32"), b)'),
    _trap("signs-lost", "N21", "Does reduce_absmax overwrite its source?",
        "T.reduce_absmax(a, column)\nT.vadd(a, column, b)"),
    _trap("half-chain", "N22", "Does each float16 operation round?",
        "T.vcast(a, half)\nT.vmul(half, half, half)\nT.vadd(half, 1.0, half)\nT.vcast(half, b)"),
    _trap("unsigned-output", "N23", "Does the launcher allocate a uint8 output as float32?",
        "T.copy(x, a)\nT.copy(a, y)", tensors="x:uint8[32] y:uint8[32]", tiles="a:uint8[32]",
        options={"out_idx": [-1]}),
    _trap("no-room-to-double", "N25", "Is a second buffer that does not fit given up?", """
        for step in T.serial(2):
            T.copy(x[step, :], a)
            T.copy(a, y[step, :])
        """, tensors="x:float32[2,32768] y:float32[2,32768]", tiles="a:float32[32768]"),
    _trap("large-streamed-tile", "a loop with two buffers", "Do two buffers of 64 KiB race?", """
        for step in T.serial(8):
            T.copy(x[cid, step, :], a)
            T.reduce_max(a, b, dim=0)
            T.reduce_min(a, c, dim=0)
            T.vadd(b, c, b)
            T.copy(b, y[cid, step : step + 1])
        """, tensors="x:float32[8,8,16384] y:float32[8,8]", grid=8,
        tiles="a:float32[16384] b:float32[1] c:float32[1]"),
    _trap("narrow-search", "N27", "Does argmax's chain lose some of several narrow rows?", """
        T.reduce_max(a, column)
        T.vcmp(a, column, mask, "eq")
        T.vadd(a, 100.0, c)
        T.vselect(mask, a, c, c)
        T.reduce_min(c, column)
        T.vbrc(column, b)
        """),
    _trap("arange-race", "N28", "Does a 2-D arange race with its broadcast?",
        "T.arange(a, [0, 1], 0)\nT.vbrc(a, b)\nT.copy(b, y)",
        tensors="x:float32[1] y:float32[4,26]", tiles="a:float32[1,26] b:float32[4,26]"),
    _trap("tiled-search", "N29", "Does argmax over column tiles crash the compiler?", """
        for step in T.serial(2):
            T.copy(x[0:7, step * 16 : step * 16 + 16], a)
            T.reduce_max(a, column)
            T.vcmp(a, column, mask, "eq")
            T.vcast(mask, b)
            T.reduce_min(b, column)
            T.copy(column, y[0:7, step : step + 1])
        """, tensors="x:float32[7,64] y:float32[7,2]",
        tiles="a:float32[7,16] b:float32[7,16] mask:bool[7,16] column:float32[7,1]"),
    _trap("condition-in-loop", "N30", "Does a select on a loop's variable crash the compiler?", """
        T.copy(a, b)
        for step in T.serial(2):
            for i, j in T.Parallel(8, 64):
                b[i, j] = T.if_then_else(j < step, a[i, j], b[i, j] * 2)
        """),
    _trap("empty-broadcast", "N32", "Is a broadcast between equal shapes refused?", "T.vbrc(a, b)"),
    _trap("run-time-slice", "N33", "Is arithmetic on a slice of run-time extent refused?",
        "T.vadd(a[0 : cid + 8, :], a, b)"),
    _trap("nested-offset", "N34", "Does a slice at an inner loop's offset compile?", """
        T.copy(a, b)
        for step in T.serial(2):
            for part in T.serial(2):
                T.copy(a[:, part * 8 : part * 8 + 8], b[:, 0:8])
        """),
    _trap("wrong-mode", "N38", "Does Expert mode fail on Developer mode's tiles?", """
        a = T.alloc_shared((64,), "float32")
        T.copy(x, a)
        T.vadd(a, a, a)
        T.copy(a, y)
        """, tensors="x:float32[64] y:float32[64]", tiles="", mode=Mode.EXPERT),
    _trap("sliced-transpose", "N39", "Is a transpose of a slice refused?",
        "T.copy(x, a)\nT.npuir_transpose(a[:, :], b, [1, 0])\nT.copy(b, y)", mode=Mode.EXPERT,
        tensors="x:float32[8,16] y:float32[16,8]", tiles="a:float32[8,16] b:float32[16,8]"),
    _trap("atomic-on-strides", "N3", "Does atomic_add write a strided region as if contiguous?",
        "T.copy(x, a)\nT.atomic_add(y[0, 0:4, 0, :], a)",
        tensors="x:float32[4,16] y:float32[1,4,4,16]", tiles="a:float32[4,16]"),
    _faulting("unaligned-load", "N4", "Does a load into the middle of a row fault?",
        "T.copy(a, b)\nT.copy(x[0:8, 0:8], b[0:8, 3:11])"),
    _faulting("column-as-row", "N5", "Does a column that is copied as a row read out of range?",
        "T.copy(x, a)\nT.reduce_max(a, column)\nT.copy(column, y[0, 0], size=[1, 8])",
        tensors="x:float32[8,64] y:float32[8,64]", tiles="a:float32[8,64] column:float32[8,1]",
        mode=Mode.EXPERT),
    _faulting("no-input", "N24", "Does a kernel with no input fault?", "T.clear(b)\nT.copy(b, y)",
        tensors="y:float32[64]", tiles="b:float32[64]", options={"out_idx": [-1]}),
    _on_cube("guarded-operand", "N31", "Is a guarded write to a product's operand refused?", """
        T.copy(x[0:32, :], a)
        for i, j in T.Parallel(32, 32):
            if j >= 9:
                a[i, j] = 0
        T.gemm(a, a, total, initC=True)
        T.copy(total, y)
        """),
    _on_cube("partial-operand", "N56", "Is a product of a tile that is partly loaded refused?", """
        T.copy(x[0:24, :], a[0:24, :])
        T.gemm(a, a, total, initC=True, b_transpose=True)
        T.copy(total[0:16, 0:16], y[0:16, 0:16])
        """),
    _on_cube("operand-offset", "N57", "Is a product of a slice from an offset wrong?", """
        T.copy(x[0:32, :], a)
        T.gemm(a[16:32, :], a, part, initC=True)
        T.copy(part, y[0:16, :])
        """, tiles="a:float16[32,32] part:float32[16,32]"),
    _on_cube("accumulator-offset", "N57", "Does a store from an accumulator's offset fault?", """
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, initC=True)
        T.copy(total[8:24, :], y[0:16, :])
        """),
    _on_cube("shallow-product", "N58", "Does what lies beyond a product's depth leak into it?", """
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, size=[32, 24, 32], initC=True, b_transpose=True)
        T.copy(total, y)
        """),
    _on_cube("cast-beside-product", "gemm float16", "Does a product reach the vector cores?", """
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, initC=True)
        T.vcast(total, half)
        T.copy(half, x[32:64, :])
        """, tiles=f"{_SQUARES[1]} half:float16[32,32]", tolerance=2e-3),
    _on_cube("branch-in-mixed", "a branch", "Does a mixed kernel keep what a branch wrote?", """
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, initC=True)
        if cid < 1:
            T.vmul(total, 0.5, total)
        T.copy(total, y)
        """),
    _on_cube("persistent-mixed", "N35", "Does a loop over tiles that mixes the units fault?", """
        for step in T.serial(2):
            T.copy(x[0:32, :], a)
            T.gemm(a, a, total, initC=True)
            T.vmul(total, 0.5, total)
            T.copy(total, y[(step + cid) * 32, 0])
        """, tensors="x:float16[32,32] y:float32[64,32]"),
    _on_cube("expert-product", "Expert mode", "Does a product compile in Expert mode?", """
        a = T.alloc_L1((32, 32), "float16")
        total = T.alloc_L0C((32, 32), "float32")
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, initC=True)
        T.copy(total, y)
        """, tiles="", mode=Mode.EXPERT),
    _on_cube("wrong-unit", "N59", "Does `alloc_ub` send a product to the vector cores?", """
        grown = T.alloc_ub((32, 32), "float32")
        T.copy(x[0:32, :], a)
        T.gemm(a, a, total, initC=True)
        T.vadd(total, total, grown)
        T.copy(grown, y)
        """),
    _trap("half-accumulator", "N36", "Does a float16 accumulator hang the chip?",
        "T.copy(x, a)\nT.gemm(a, a, total, initC=True)\nT.copy(total, y)", Turn.MAY_HANG,
        tensors="x:float16[32,32] y:float16[32,32]", tiles="a:float16[32,32] total:float16[32,32]"),
    _trap("int32-product", "N43", "Does a product of int32 hang the chip?",
        "T.copy(x, a)\nT.gemm(a, a, total, initC=True)\nT.copy(total, y)", Turn.MAY_HANG,
        tensors="x:int32[32,32] y:int32[32,32]", tiles="a:int32[32,32] total:int32[32,32]"),
)
# fmt: on
