"""The cube core's traps, each in a faulty kernel and its twin, which test_checks.py runs."""

import pytest
import torch

from tests.npuir.kernels import build, source
from tests.npuir.twins import error, warning
from tileops.npuir.findings import collecting
from tileops.npuir.mode import Mode

MATRICES = {
    "tensors": "x:float16[40,32] y:float32[32,32]",
    "tiles": "a:float16[32,32] b:float16[32,32] total:float32[32,32]",
    "wrapped": False,
}
SCOPES = {"tensors": MATRICES["tensors"], "tiles": "", "wrapped": False, "expert": True}
HAND_OVER = """
        with T.Scope("Cube"):
            a = T.alloc_L1((32, 32), "float16")
            total = T.alloc_L0C((32, 32), "float32")
            for step in T.serial(2):
                T.copy(x[step, 0], a)
                T.gemm(a, a, total, initC=True)
                with T.rs("PIPE_FIX"):
                    T.copy(total, y)  # store
                    T.sync_block_set(0)
                    T.sync_block_wait(1)
        with T.Scope("Vector"):
            rows = T.alloc_ub((16, 32), "float32")
            for step in T.serial(2):
                with T.rs("PIPE_MTE2"):
                    T.sync_block_wait(0)
                    T.copy(y[vid * 16, 0], rows)  # load
                    T.sync_block_set(1)
"""
UNSYNCHRONISED = (
    HAND_OVER.replace("# load", "#!")
    .replace("T.sync_block_wait(0)", "pass")
    .replace("serial(2)", "serial(1)")
)

# fmt: off
CASES = {
    "partial-load": error("N56", """
        T.copy(x[0, 0], b)
        T.copy(x[0:24, :], a[0:24, :])  #!
        T.gemm(a, b, total, initC=True)
        T.copy(total[0:16, :], y[0:16, :])
    """, "24", "32", **MATRICES),
    "tail-load": error("N56", """
        T.copy(x[0, 0], b)
        for k in T.serial(2):
            live = T.min(32, 40 - k * 16)
            T.copy(x[0:live, :], a[0:live, :])  #!
            T.gemm(a, b, total, initC=True)
    """, "40 -", "48 -", **MATRICES),
    "operand-from-an-offset": error("N57", """
        T.copy(x[0, 0], a)
        for k in T.serial(2):
            T.gemm(a[k * 16 : k * 16 + 16, :], a, total[0:16, :], initC=True)  #!
    """, "k * 16 : k * 16 + 16", "0:16", **MATRICES),
    "product-into-an-offset": error("N57", """
        T.copy(x[0, 0], a)
        T.gemm(a[0:16, :], a, total[16:32, :], initC=True)  #!
    """, "16:32", "0:16", **MATRICES),
    "store-from-an-offset": error("N57", """
        T.copy(x[0, 0], a)
        T.gemm(a, a, total, initC=True)
        T.copy(total[8:24, :], y[0:16, :])  #!
    """, "8:24", "0:16", **MATRICES),
    "offset-from-data": warning("N57", """
        T.copy(x[0, 0], a)
        T.gemm(a, a, total, initC=True)
        first = T.cast(y[0, 0] + 1, "int32")
        T.copy(total[first : first + 16, :], y[0:16, :])  #!
    """, "first : first + 16", "0:16", **MATRICES),
    "k-less-than-the-tile": warning("N58", """
        T.copy(x[0, 0], a)
        T.gemm(a, a, total, size=[32, 24, 32], initC=True, b_transpose=True)  #!
    """, "24", "32", **MATRICES),
    "ub-tile-beside-a-gemm": error("N59", """
        grown = T.alloc_ub((32, 32), "float32")
        T.copy(x[0, 0], a)
        T.gemm(a, a, total, initC=True)  #!
        T.vexp(total, grown)
    """, "alloc_ub", "alloc_shared", **MATRICES),
    "no-room-to-double-l1": warning("N25", """
        for k in T.serial(2):
            T.copy(x[0, k], a)  #!
            T.gemm(a, a, total, initC=k == 0, b_transpose=True)
    """, "1040", "1024", tensors="x:float16[128,2000]",
        tiles="a:float16[128,1040] total:float32[128,128]", wrapped=False),
    "no-wait-at-all": warning("R13", UNSYNCHRONISED, "pass", "T.sync_block_wait(0)", **SCOPES),
    "read-with-no-wait": error("R13", UNSYNCHRONISED, "pass", "T.sync_block_wait(0)",
        found_by="run", **SCOPES),
    "flag-20": error("N60", """
        with T.Scope("Cube"), T.rs("PIPE_FIX"):
            T.sync_block_set(20)  #!
    """, "20", "15", **SCOPES),
    "flags-that-count-past-15": error("N60", """
        with T.Scope("Vector"), T.rs("PIPE_V"):
            for k in T.serial(17):
                T.set_flag("PIPE_MTE3", k)  #!
    """, "17", "16", **SCOPES),
    "flag-from-data": error("N60", """
        with T.Scope("Cube"), T.rs("PIPE_FIX"):
            T.sync_block_set(T.cast(y[31, 31] * 16, "int32"))  #!
    """, "* 16", "* 15", found_by="run", **SCOPES),
}
# fmt: on


@pytest.mark.parametrize(
    ("old", "new", "races"),
    [
        ("T.sync_block_wait(1)", "pass", True),
        ("T.sync_block_wait(0)", "if step == 0: T.sync_block_wait(0)", True),
        ("T.copy(total, y)  # store", "T.sync_block_set(0); T.copy(total, y)", True),
        ("y[vid * 16, 0]", "y[16 - vid * 16, 0]", False),
    ],
    ids=["overwritten early", "one wait too few", "set too soon", "sound"],
)
def test_cores_race_unless_a_flag_orders_them(tmp_path, old, new, races):
    text = source(HAND_OVER.replace(old, new), MATRICES["tensors"])
    with collecting(keep_going=True) as findings:
        build(tmp_path, text, Mode.EXPERT)(torch.ones(40, 32).half(), torch.ones(32, 32))
    assert {(f.code, f.severity) for f in findings} == ({("R13", "error")} if races else set())
