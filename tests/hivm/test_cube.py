"""Cube and mixed kernels, and the compiler's verdict on the table's cube rows."""

import itertools
import subprocess

import pytest

from tests.npuir.kernels import build, source
from tests.npuir.test_cube import CASES, HAND_OVER, MATRICES
from tileops import hivm
from tileops.hivm import compiler
from tileops.npuir.casts import FLOATS, INTEGERS
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Support
from tileops.npuir.table import ACCUMULATORS, OPERATIONS

pytestmark = pytest.mark.skipif(not hivm.installation(), reason="needs the `compiler` extra")

NUMBERS = INTEGERS + FLOATS


@pytest.fixture
def judge(tmp_path):
    def judge(body, tensors, tiles="", mode=Mode.DEVELOPER):
        return hivm.check(build(tmp_path, source(body, tensors, tiles), mode).kernel, mode=mode)

    return judge


def product(m=64, k=64, n=64, dtype="float16", total="float32", options="", then="pass"):
    body = f"""
        for step in T.serial(2):
            T.copy(x[0, step * 16], a)
            T.copy(x[16, step * 16], b)
            T.gemm(a, b, c, initC=step == 0, {options})
        {then}
        T.copy(c, y[0, 0])
    """
    tiles = f"a:{dtype}[{m},{k}] b:{dtype}[{k},{n}] c:{total}[{m},{n}]"
    return body, f"x:{dtype}[1024,1024] y:{total}[256,256]", tiles


def codes(verdict):
    return [diagnostic.code for diagnostic in verdict.diagnostics]


def test_a_gemm_reports_l1_and_l0c(judge):
    # Both operands twice, and one accumulator.
    expected = hivm.Verdict("accepted", 0, True, 0, l1_bytes=2 * 384 * 256 * 2, l0c_bytes=131072)
    assert judge(*product(128, 256, 256)) == expected


def test_a_product_may_be_skipped_at_run_time(judge):
    body = """
        if cid < 1:
            T.copy(x[0, 0], a)
            T.gemm(a, a, c, initC=True)
            T.copy(c, y[0, 0])
    """
    assert judge(body, *product()[1:]).compiler == "accepted"


def test_l1_and_l0c_have_their_limits(judge):
    assert codes(judge(*product(128, 352, 256))) == ["H3"]
    l1, l0c = judge(*product(128, 688, 256)), judge(*product(144, 64, 256))
    assert (codes(l1), l1.l1_bytes) == (["H2"], 384 * 688 * 2)
    assert (codes(l0c), l0c.l0c_bytes) == (["H2"], 144 * 256 * 4)


def test_mixed_kernels_use_both_kinds_of_core(judge):
    developer = judge(*product(then="T.vexp(c, c)"))
    stored = HAND_OVER + "                T.vexp(rows, rows); T.copy(rows, y[vid * 16, 0])"
    expert = judge(stored, MATRICES["tensors"], mode=Mode.EXPERT)
    for verdict in (developer, expert):
        assert verdict.compiler == "accepted", verdict
        assert min(verdict.ub_bytes, verdict.l1_bytes, verdict.l0c_bytes) > 0


def test_a_core_cannot_reach_the_other_s_tiles(judge):
    body = HAND_OVER.replace("T.copy(total, y)", 'T.copy(T.alloc_ub((32, 32), "float32"), y)')
    verdict = judge(body, MATRICES["tensors"], mode=Mode.EXPERT)
    assert "the cube core cannot reach" in verdict.diagnostics[0].message


def test_the_compiler_refuses_what_lint_calls_a_partial_load(tmp_path):
    case = CASES["partial-load"]
    texts = case.text(), case.text().replace(case.fault, case.repair)
    faulty, sound = (hivm.check(build(tmp_path, text).kernel) for text in texts)
    assert "cbuf to cbuf" in faulty.diagnostics[0].message and sound.compiler == "accepted"


def test_gemm_row(judge):
    pairs = [(dtype, "float32" if dtype in FLOATS else "int32") for dtype in NUMBERS]
    pairs += [("float16", "float16"), ("bfloat16", "bfloat16"), ("int8", "float32")]
    verdicts = {pair: judge(*product(dtype=pair[0], total=pair[1])).compiler for pair in pairs}
    accepted = {pair for pair, verdict in verdicts.items() if verdict == "accepted"}
    assert accepted == {(dtype, total) for dtype in ACCUMULATORS for total in ACCUMULATORS[dtype]}


def test_every_transpose_compiles_and_mixed_operands_do_not(judge):
    for left, right in itertools.product((False, True), repeat=2):
        assert not codes(judge(*product(options=f"a_transpose={left}, b_transpose={right}")))
    body, tensors, tiles = product()
    assert codes(judge(body, tensors, tiles.replace("b:float16", "b:bfloat16"))) == ["H1"]


@pytest.mark.parametrize("name", ["load_nd2nz", "store_nz2nd", "store_fixpipe"])
def test_move_row(judge, name):
    """A store has a routine only for a tile that a gemm has laid out."""
    for dtype in NUMBERS:
        operand, total = dtype, ACCUMULATORS.get(dtype, (dtype,))[0]
        if name == "store_fixpipe":
            operand, total = "float16" if dtype in FLOATS else "int8", dtype
        lines = [
            f'a, c = T.alloc_L1((32, 32), "{operand}"), T.alloc_L0C((32, 32), "{total}")',
            "T.load_nd2nz(x, a)",
            *["T.gemm(a, a, c, initC=True)"] * (name != "load_nd2nz"),
            *["T.store_nz2nd(a, x)"] * (name == "store_nz2nd"),
            *["T.store_fixpipe(c, y, enable_nz2nd=True)"] * (name == "store_fixpipe"),
        ]
        body = "\n    ".join(['with T.Scope("Cube"):', *lines])
        verdict = judge(body, f"x:{operand}[32,32] y:{total}[32,32]", mode=Mode.EXPERT)
        legal = OPERATIONS[name].support(dtype) is Support.VECTOR
        assert (verdict.compiler == "accepted") == legal, (dtype, verdict)


def test_a_mixed_kernel_s_overflow_is_measured(judge):
    then = 'u = T.alloc_shared((256, 256), "float32"); T.copy(y, u); T.vexp(u, u); T.copy(u, y)'
    verdict = judge(*product(then=then.replace("T.vexp(u, u)", "T.cumsum(u)")))
    assert codes(verdict) == ["H2"] and verdict.ub_bytes > 196608


@pytest.mark.parametrize(("crashes", "verdict"), [(2, "accepted"), (99, "rejected")])
def test_a_crash_is_retried(judge, monkeypatch, crashes, verdict):
    compile_, limits = compiler._compile, []

    def flaky(*arguments):
        limits.append(arguments[-1])
        crashed = subprocess.CompletedProcess([], -11, "", "")
        return crashed if len(limits) <= crashes else compile_(*arguments)

    monkeypatch.setattr(compiler, "_compile", flaky)
    assert judge(*product()).compiler == verdict
    assert len(limits) == min(crashes + 1, compiler.MAX_ATTEMPTS)
    assert limits == sorted(set(limits), reverse=True), "the attempts share one time limit"
