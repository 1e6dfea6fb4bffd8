"""Each check has a faulty kernel that trips it, and a twin, one edit away, that does not."""

import pytest

from tests.npuir import test_cube
from tests.npuir.twins import TENSORS, TILES, error, warning
from tileops.diagnostics import Code
from tileops.npuir import codes

MATRICES = {
    "tensors": "x:float16[32,16] y:float32[32,16]",
    "tiles": "a:float16[16,16] total:float32[16,16] half:float16[16,16]",
    "wrapped": False,
}


# fmt: off
CASES = {
    "source-longer-than-destination": error("N1", """
        T.copy(a, b)
        T.copy(x[0:4, 0:16], b[0:4, 0:8])  #!
    """, "x[0:4, 0:16]", "x[0:4, 0:8]"),
    "run-time-lengths-differ": error("N1", """
        T.copy(a, b)
        T.copy(x[0:4, 0:cid + 9], b[0:4, 0:cid + 8])  #!
    """, "cid + 9", "cid + 8", found_by="run"),
    "size-skips-an-axis": error("N3", """
        T.copy(x[0, 0, 0, 0], b, size=[4, 16])  #!
        T.copy(b, y)
    """, "0, 0, 0], b, size=[4, 16]", "0:4, 0, 0:16], b",
        tensors="x:float32[1,4,2,16] y:float32[4,16]", wrapped=False),
    "load-into-mid-row": error("N4", """
        T.copy(a, b)
        T.copy(x[0:4, 0:8], b[0:4, 3:11])  #!
    """, "3:11", "0:8"),
    "loads-at-odd-steps": error("N4", """
        T.copy(a, b)
        for k in T.serial(2):
            start = k * 3
            T.copy(x[0:4, 0:8], b[0:4, start : start + 8])  #!
    """, "k * 3", "k * 8"),
    "load-at-a-named-offset": warning("N4", """
        T.copy(a, b)
        start = cid * 8
        T.copy(x[0:4, 0:8], b[0:4, start : start + 8])  #!
    """, "start : start + 8", "0:8"),
    "column-as-row": error("N5", """
        T.copy(a, b)
        T.reduce_max(a, column)
        T.copy(column, y[0, 0], size=[1, 4])  #!
    """, "[1, 4]", "[4, 1]", expert=True),
    "unpadded-column-as-row": warning("N5", """
        T.copy(a, b)
        T.reduce_max(a, column)
        T.copy(column, y[0, 0], size=[1, 4])  #!
    """, "[1, 4]", "[4, 1]"),
    "rsqrt": warning("N6", "T.vrsqrt(a, b)", "vrsqrt", "vsqrt"),
    "rsqrt-in-parallel": warning("N6", """
        for i, j in T.Parallel(4, 16):
            b[i, j] = T.rsqrt(a[i, j])  #!
    """, "rsqrt", "sqrt"),
    "erf": warning("N7", "T.verf(a, b)", "verf", "vexp"),
    "erf-out-of-range": error("N7", """
        T.vmul(a, 2.0, a)
        T.verf(a, b)  #!
    """, "2.0", "0.5", found_by="run"),
    "sine": warning("N8", "T.vsin(a, b)", "vsin", "vexp"),
    "tanh": warning("N9", "T.vtanh(a, b)", "vtanh", "vexp"),
    "tanh-overflows": error("N9", """
        T.vmul(a, 50.0, a)
        T.vtanh(a, b)  #!
    """, "50.0", "40.0", found_by="run"),
    "nan-test": error("N10", """
        T.vcmp(a, a, mask, "ne")  #!
        T.vcast(mask, b)
    """, '"ne"', '"le"'),
    "default-round-mode": warning("N11", """
        T.vcast(a, whole)  #!
        T.vcast(whole, b)
    """, "a, whole", 'a, whole, round_mode="trunc"'),
    "cast-as-copy": error("N12", "T.vcast(a, b)", "vcast", "copy"),
    "reduce-widens": error("N13", """
        T.vcast(a, half)
        T.reduce_sum(half, column)  #!
        T.vbrc(column, b)
    """, "sum(half", "sum(a"),
    "select-in-loop": error("N14", """
        T.copy(a, b)
        T.vcmp(a, T.float32(0), mask, "lt")
        for k in T.serial(2):
            T.vselect(mask, a, b, b)  #!
    """, "b, b)", "b, c); T.copy(c, b)"),
    "fill-in-branch": warning("N14", """
        T.copy(a, b)
        if cid == 0:
            T.clear(b)  #!
    """, "T.clear(b)", "T.clear(c); T.copy(c, b)"),
    "fill-of-slice": warning("N15", "T.clear(b[0:2, :])", "b[0:2, :]", "b"),
    "select-inside-sum": warning("N16", """
        for i, j in T.Parallel(4, 16):
            b[i, j] = T.if_then_else(a[i, j] > 0, a[i, j], 0) + 1  #!
    """, " + 1", ""),
    "broadcast-with-offset": warning("N17", """
        for i, j in T.Parallel(4, 8):
            a[i, j] = a[i, j] * x[0, j + 8]  #!
        T.copy(a, b)
    """, "j + 8", "j"),
    "scratch-cell": warning("N18", """
        for i, j in T.Parallel(4, 16):
            c[0, 0] = a[i, j] * 2  #!
            b[i, j] = c[0, 0] + 1
    """, "c[0, 0]", "c[i, j]"),
    "tanh-beside-a-load": warning("N19", """
        for i, j in T.Parallel(4, 16):
            b[i, j] = a[i, j] + T.tanh(a[i, j])  #!
    """, "tanh", "exp"),
    "scalar-sqrt": warning("N19", """
        T.copy(a, b)
        b[0, 0] = T.sqrt(a[3, 15])  #!
    """, "sqrt", "log"),
    "negative-division": warning("N20", "T.vbrc((cid - 3) // 2, b)", "- 3", "+ 3", found_by="run"),
    "widened-bool": warning("N20", 'T.vbrc(T.cast(cid == 0, "int32"), b)',
        'T.cast(cid == 0, "int32")', "T.Select(cid == 0, 1, 0)", found_by="run"),
    "absmax-source-reused": warning("N21", """
        T.copy(a, c)
        T.reduce_absmax(a, column)  #!
        T.vdiv(a, column, b)
    """, "vdiv(a", "vdiv(c"),
    "half-chain": warning("N22", """
        T.vcast(a, half)
        T.vmul(half, half, half)
        T.vadd(half, 1.0, half)  #!
        T.vcast(half, b)
    """, "vadd", "vmax"),
    "unsigned-output": error("N23", """
        T.copy(x, a)
        T.copy(a, y)
    """, "uint8", "int8", tensors="x:uint8[32] y:uint8[32]", tiles="a:uint8[32]",
        out_idx=[-1], wrapped=False),
    "no-input": error("N24", """
        T.clear(b)
        T.copy(b, y)
    """, "main(y", 'main(dummy: T.Tensor((1,), "float32"), y', tensors="y:float32[4,16]",
        out_idx=[-1], wrapped=False),
    "no-room-to-double": warning("N25", """
        for k in T.serial(2):
            T.copy(x[k, :], a)  #!
            T.copy(a, y[k, :])
    """, "32768", "16384", tensors="x:float32[2,32768] y:float32[2,32768]",
        tiles="a:float32[32768]", wrapped=False),
    "argmax-of-narrow-rows": warning("N27", """
        T.copy(x, a)
        T.reduce_max(a, column)
        T.vcmp(a, column, mask, "eq")
        T.vselect(mask, a, a, a)
        T.reduce_min(a, column)  #!
        T.copy(column, y)
    """, "255", "256", tensors="x:float32[2,255] y:float32[2,1]",
        tiles="a:float32[2,255] mask:bool[2,255] column:float32[2,1]", wrapped=False),
    "arange-race": error("N28", """
        T.arange(a, [0, 1], 0)  #!
        T.vbrc(a, b)
        T.copy(b, y)
    """, "26", "32", tensors="x:float32[1] y:float32[4,26]",
        tiles="a:float32[1,26] b:float32[4,26]", wrapped=False),
    "argmax-over-column-tiles": error("N29", """
        for k in T.serial(2):  #!
            T.copy(x[0:7, k * 16 : k * 16 + 16], a)
            T.reduce_max(a, column)
            T.vcmp(a, column, mask, "eq")
            T.vcast(mask, b)
            T.reduce_min(b, column)
            T.copy(column, y[0:7, k : k + 1])
    """, "7", "1", tensors="x:float32[7,64] y:float32[7,2]",
        tiles="a:float32[7,16] b:float32[7,16] mask:bool[7,16] column:float32[7,1]", wrapped=False),
    "select-on-loop-variable": error("N30", """
        T.copy(a, b)
        for k in T.serial(2):
            for i, j in T.Parallel(4, 16):
                b[i, j] = T.if_then_else(j < k, a[i, j], b[i, j] * 2)  #!
    """, "j < k", "j < 3"),
    "select-on-a-loop-s-element": warning("N30", """
        T.copy(a, b)
        for k in T.serial(2):
            for i, j in T.Parallel(4, 16):
                b[i, j] = T.if_then_else(a[k, j] > 0, a[i, j], b[i, j] * 2)  #!
    """, "a[k, j]", "a[i, j]"),
    "branch-in-pipeline": warning("N30", """
        for k in T.Pipelined(2):
            if k == 0:  #!
                T.copy(a, b)
    """, "Pipelined", "serial"),
    "guarded-write-to-gemm-input": error("N31", """
        T.copy(x[0:16, :], a)
        for i, j in T.Parallel(16, 16):
            if j >= 9:  #!
                a[i, j] = 0
        T.gemm(a, a, total, initC=True)
    """, "T.Parallel", "T.grid", **MATRICES),
    "guarded-write": warning("N31", """
        T.copy(a, b)
        for i, j in T.Parallel(4, 16):
            if j >= 9:  #!
                b[i, j] = 0
    """, "T.Parallel", "T.grid"),
    "broadcast-of-equals": error("N32", "T.vbrc(a, b)", "vbrc", "copy"),
    "unit-tile-in-condition": error("N32", """
        T.copy(x[0:1, 0:1], one)
        for i, j in T.Parallel(4, 16):
            b[i, j] = T.if_then_else(a[i, j] > one[0, 0], a[i, j], 0)  #!
    """, "> one[0, 0]", "> 0", tiles=f"{TILES} one:float32[1,1]"),
    "run-time-extent": error("N33", "T.vadd(a[0 : cid + 4, :], a, b)", "cid + 4", "4"),
    "offset-in-inner-loop": warning("N34", """
        for k in T.serial(2):
            for j in T.serial(2):
                T.copy(a[:, j * 8 : j * 8 + 8], c[:, 0:8])  #!
        T.copy(a, b)
    """, "copy(a[:", "copy(x[:"),
    "persistent-gemm": warning("N35", """
        for k in T.serial(2):  #!
            T.copy(x[0:16, :], a)
            T.gemm(a, a, total, initC=True)
            T.vexp(total, total)
            T.copy(total, y[(k + cid) * 16, 0])
    """, "T.vexp(total, total)", "pass", **MATRICES),
    "half-accumulator": error("N36", """
        T.copy(x[0:16, :], a)
        T.gemm(a, a, half, initC=True)  #!
    """, "a, half", "a, total", **MATRICES),
    "gemm-input-filled": error("N36", """
        T.clear(a)
        for k in T.Pipelined(2):
            T.copy(x[k * 16, 0], a)
            T.gemm(a, a, total, initC=True)  #!
    """, "T.clear(a)", "pass", **MATRICES),
    "developer-tiles-in-expert-mode": error("N38", "T.vexp(a, b)", "alloc_shared", "alloc_ub",
        expert=True, allocator="alloc_shared"),
    "scope-in-developer-mode": error("N38", """
        with T.Scope("Vector"):  #!
            T.vexp(a, b)
    """, 'with T.Scope("Vector")', "if True"),
    "sliced-transpose": error("N39", """
        T.copy(a, b)
        T.transpose(a[:, :], turned, [1, 0])  #!
    """, "a[:, :]", "a", tiles=f"{TILES} turned:float32[16,4]", expert=True),
    "integer-comparison": warning("N40", """
        T.vcast(a, whole, round_mode="trunc")
        T.vcmp(whole, T.int32(0), mask, "lt")  #!
        T.vcast(mask, b)
    """, '"lt"', '"eq"'),
    "transposed-load": warning("N40", """
        T.copy(a, b)
        for i, j in T.Parallel(4, 4):  #!
            b[i, j] = a[j, i]
    """, "a[j, i]", "a[i, j]"),
    "integer-exp": error("N43", """
        T.vcast(a, whole, round_mode="trunc")
        T.vexp(whole, whole)  #!
        T.vcast(whole, b)
    """, "vexp", "vabs"),
    "mixed-dtypes": error("N43", """
        T.vcast(a, half)
        T.vadd(a, half, b)  #!
    """, "vadd(a, half", "vadd(a, a"),
    "missing-cast": error("N43", """
        T.vcast(a, whole, round_mode="trunc")
        T.vcast(whole, half)  #!
        T.copy(a, b)
    """, "whole, half", "whole, c"),
    "bfloat16-product": warning("N44", """
        T.vcast(a, half)
        T.vmul(half, half, half)  #!
        T.vcast(half, b)
    """, "bfloat16", "float16", tiles=TILES.replace("float16", "bfloat16")),
    "reduce-drops-an-axis": error("N45", """
        T.reduce_sum(a, sums)  #!
        T.copy(a, b)
    """, "sum(a, sums", "sum(a, column", tiles=f"{TILES} sums:float32[4]"),
    "ub-overflow": error("N46", """
        T.copy(x, a)  #!
        T.copy(a, y)
    """, "49160", "49152", tensors="x:float32[49160] y:float32[49160]",
        tiles="a:float32[49160]", wrapped=False),
    "overflow-only-with-copies": warning("N46", """
        T.copy(x, a)
        T.copy(a, b)  #!
        T.vadd(a, b, b)
        T.copy(b, y)
    """, "32768", "16384", tensors="x:float32[32768] y:float32[32768]",
        tiles="a:float32[32768] b:float32[32768]", wrapped=False),
    "run-time-assertion": error("N47", "assert cid < 1; T.copy(a, b)", "cid < 1", "0 < 1"),
    "discarded-bitcast": warning("N54", 'T.copy(a, b); T.vbitcast(b, "int32")',
        '; T.vbitcast(b, "int32")', ""),
    "discarded-value": warning("N54", "T.copy(a, b); T.exp(b[0, 0])", "T.exp", "b[0, 0] = T.exp"),
    "floor-of-another-chip": error("N54", "T.copy(a, b); T.vfloor(a, b)", "vfloor", "vabs"),
    "too-many-blocks": error("N55", "pass", "65536", "65535", grid="65536", at="T.Kernel",
        tiles="", wrapped=False),
    "copy-that-casts-in-expert-mode": error("N47", "T.copy(a, half); T.copy(a, b)", "copy(a, half",
        "vcast(a, half", expert=True),
    "deinterleave-four-ways": error("N39", "T.deinterleave(a, p, q, r, s, channel_nums=4)",
        "p, q, r, s, channel_nums=4", 'p, channel_nums=4, index_mode="CHANNEL_0"', wrapped=False,
        tiles="a:float32[4,32] " + " ".join(f"{n}:float32[4,8]" for n in "pqrs"), expert=True),
    "atomic-add-that-skips-an-axis": warning("N3", """
        T.copy(x, a)
        T.atomic_add(y[0, 0:4, 0, :], a)  #!
    """, "0:4, 0, :", "0, 0:4, :", tensors="x:float32[4,16] y:float32[1,4,4,16]", wrapped=False),
    "python-number-fill": error("N47", "T.fill(b, 0)", "b, 0", 'b, T.cast(0, "float32")'),
    "global-to-global": error("N47", "T.copy(x, y); T.copy(a, b)", "T.copy(x, y); ", ""),
    "flag-with-no-setter": error("N48", """
        with T.rs("PIPE_MTE2"):
            T.set_flag("PIPE_V", 0)
        with T.rs("PIPE_V"):
            T.wait_flag("PIPE_MTE2", 1)  #!
            T.vexp(a, b)
    """, '2", 1', '2", 0', expert=True),
    "one-vector-core-signals": error("N48", """
        with T.Scope("Cube"), T.rs("PIPE_FIX"):
            T.sync_block_wait(0)  #!
        with T.Scope("Vector"), T.rs("PIPE_MTE3"):
            if vid < 1:
                T.sync_block_set(0)
    """, "vid < 1", "vid < 2", found_by="run", expert=True, wrapped=False),
    "tail-overruns": error("R10", """
        T.copy(x[cid * 16], a)  #!
    """, "60", "64", tensors="x:float32[60]", tiles="a:float32[16]", grid="4", wrapped=False),
    "index-from-data": error("R10", """
        T.copy(a, b)
        b[0, 0] = a[T.cast(a[3, 15], "int32") * 4, 0]  #!
    """, "* 4", "* 3", found_by="run"),
    "uninitialised-tile": error("R11", """
        T.copy(x, a)
        T.vadd(a, c, b)
        T.copy(b, y)  #!
    """, "a, c", "a, a", found_by="run", wrapped=False),
    "reduction-over-stale-tail": error("R11", """
        T.clear(total)
        for k in T.serial(2):
            pass
            live = T.min(16, 27 - k * 16)
            T.copy(x[0:1, k * 16 : k * 16 + live], a[0:1, 0:live])
            T.reduce_sum(a, total, clear=False)
        T.copy(total, y)  #!
    """, "pass", "T.clear(a)", tensors="x:float32[1,27] y:float32[1,1]",
        tiles="a:float32[1,16] total:float32[1,1]", found_by="run", wrapped=False),
    "stale-tail-under-a-penalty": warning("R11", """
        T.copy(x[0:1, :], a)
        T.copy(x[1:2, 0:8], a[0:1, 0:8])
        T.vadd(a[0:1, 8:16], T.float32(-1e30), a[0:1, 8:16])
        T.reduce_max(a, total)
        T.copy(total, y)  #!
    """, "T.copy(x[1:2, 0:8], a[0:1, 0:8])", "", tensors="x:float32[2,16] y:float32[1,1]",
        tiles="a:float32[1,16] total:float32[1,1]", found_by="run", wrapped=False),
    "unset-lanes-in-scratch": warning("R11", """
        T.copy(x[0:2, :], a[0:2, :])
        T.copy(a, spare)  #!
        T.copy(spare[0:2, :], b[0:2, :])
        T.copy(b[0:2, :], y[0:2, :])
    """, "0:2", "0:4", tensors=f"{TENSORS} spare:float32[4,16]", found_by="run", wrapped=False),
    "branch-on-garbage": error("R11", """
        T.copy(a, b)
        if c[0, 0] > 0:  #!
            T.vexp(a, b)
    """, "c[0, 0]", "a[0, 0]", found_by="run"),
    "row-never-written": error("R12", """
        T.copy(x, a)
        T.copy(a[0:3, :], y[0:3, :])
    """, "0:3", "0:4", found_by="run", out_idx=[1], wrapped=False),
    "blocks-write-one-row": error("R13", """
        T.copy(x[cid, :], a[0, :])
        T.copy(a[0, :], y[cid // 2, :])  #!
    """, "cid // 2", "cid", found_by="run", grid="4", wrapped=False),
    "block-reads-its-neighbour": error("R13", """
        T.copy(x[3 - cid, :], a[0, :])
        T.copy(a[0, :], x[cid, :])  #!
    """, "3 - cid", "cid", found_by="run", grid="4", wrapped=False),
}
# fmt: on
CASES |= test_cube.CASES

# These concern launches and files, and are tripped in test_machine.py and test_commands.py.
ELSEWHERE = {"N42", "N49", "N51", "N52", "N53", "N61"}


def matching(findings, case):
    return [
        found for found in findings if (found.code, found.severity) == (case.code, case.severity)
    ]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_fault_is_found_at_its_line(case, tmp_path):
    text = case.text()
    linted, ran = case.findings(tmp_path, text)
    lines = text.splitlines()
    place = case.options.get("at", "#!" if "#!" in text else "def main")
    expected = [n for n, line in enumerate(lines, 1) if place in line]
    for findings in (linted, ran) if case.found_by == "lint" else (ran,):
        assert [found.line for found in matching(findings, case)] == expected
        assert all(found.remedy for found in findings)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_twin_is_sound(case, tmp_path):
    linted, ran = case.findings(tmp_path, case.text().replace(case.fault, case.repair))
    assert [found for found in linted + ran if found.severity == "error"] == []
    assert matching(linted + ran, case) == []


def test_every_code_has_twins():
    declared = {code.code for code in vars(codes).values() if isinstance(code, Code)}
    assert declared == {case.code for case in CASES.values()} | ELSEWHERE
