"""The text for the Ascend 950 gives the original's numbers, and mainline TileLang takes it."""

import pytest
import torch

from tests.lower import matrices
from tests.lower.edges import EDGES
from tests.lower.generator import FAMILIES, kernel_text
from tests.lower.running import (
    assert_same,
    retrace_all,
    run_lowered,
    run_original,
    run_text,
    small_integers,
    trace,
)
from tileops.ascend import session
from tileops.ascend.checks import check
from tileops.ascend.judge import judge
from tileops.diagnostics import Refused
from tileops.lower import lower
from tileops.lower.targets.ascend.memory import is_pipelined
from tileops.lower.terms.nodes import ZERO, Const, variable, workspace
from tileops.lower.tiles.nodes import Assign, Copy, Element, Lanes, Let, Loop, Tile, tiles
from tileops.npuir.targets import ASCEND_950

needs_judge = pytest.mark.skipif("ptoas" not in session.installation(), reason="needs the extra")

FP8_GEMM = """
def main(
    a: T.Tensor((70, 96), "float8_e4m3fn"),
    b: T.Tensor((40, 96), "float8_e4m3fn"),
    c: T.Tensor((70, 40), "float32"),
):
    with T.Kernel(3, 2, threads=128) as (m, n):
        left = T.alloc_shared((32, 32), "float8_e4m3fn")
        right = T.alloc_shared((32, 32), "float8_e4m3fn")
        total = T.alloc_fragment((32, 32), "float32")
        T.clear(total)
        for k in T.serial(3):
            T.copy(a[m * 32, k * 32], left)
            T.copy(b[n * 32, k * 32], right)
            T.gemm(left, right, total, transpose_B=True)
        T.copy(total, c[m * 32, n * 32])
"""
ELEMENTWISE = """
def main(
    x: T.Tensor((4096,), "float32"), w: T.Tensor((4096,), "float32"), y: T.Tensor((4096,), "{1}")
):
    with T.Kernel(16, threads=128) as block:
        for i in T.Parallel(256):
            u = x[block * 256 + i]
            v = w[block * 256 + i]
            y[block * 256 + i] = {0}
"""
POOL = """
def main(x: T.Tensor((8, 30, 30), "float16"), y: T.Tensor((8, 15, 15), "float16")):
    with T.Kernel(8, threads=128) as plane:
        for i, j in T.Parallel(15, 15):
            most = T.alloc_var("float16", init=-T.infinity("float16"))
            for down in T.serial(3):
                for across in T.serial(3):
                    if i * 2 + down > 0 and j * 2 + across > 0:
                        most = T.max(most, x[plane, i * 2 + down - 1, j * 2 + across - 1])
            y[plane, i, j] = most
"""
PAIRS = """
def main(x: T.Tensor((70, 128), "float32"), y: T.Tensor((70, 128), "float32")):
    with T.Kernel(70, threads=64) as row:
        for j in T.Parallel(64):
            y[row, j * 2] = x[row, j * 2] - x[row, j * 2 + 1] * j
            y[row, j * 2 + 1] = x[row, j * 2] * 3 + x[row, j * 2 + 1]
"""


def assert_right(kernel, arguments, folder, tolerance=0):
    lowered = lower(kernel, ASCEND_950)
    actual = run_text(lowered, arguments, folder, ASCEND_950)
    expected = run_original(kernel, arguments)
    for pair in zip(actual, expected, strict=True):
        assert_same(*(x.double() if torch.is_tensor(x) else x for x in pair), tolerance)
    return lowered


@pytest.mark.parametrize("family", FAMILIES)
def test_random_kernels(family, tmp_path):
    for seed in range(300, 305):
        kernel = trace(kernel_text(family, seed), tmp_path)
        assert_right(kernel, small_integers(kernel, seed), tmp_path)


@pytest.mark.parametrize("family", EDGES)
def test_at_the_edges_it_is_right_or_refuses(family, tmp_path):
    refusals = []
    for seed in range(4):
        kernel = trace(kernel_text(family, seed), tmp_path)
        try:
            assert_right(kernel, small_integers(kernel), tmp_path)
        except Refused as refusal:
            refusals.append(refusal.diagnostic.code)
    assert len(refusals) < 4 and all(code.startswith("L") for code in refusals)


@pytest.mark.parametrize("family", matrices.MATRICES)
def test_products(family, tmp_path):
    for seed in range(2):
        case = matrices.case(family, seed)
        kernel = trace(case.text, tmp_path)
        assert_right(kernel, case.arguments(kernel, seed), tmp_path, case.tolerance)


@pytest.mark.parametrize(
    "value",
    [
        *("T.max(u, v)", "T.min(u, 0.0)", "T.floor(u)", "T.ceil(u)", "T.round(u)", "T.trunc(u)"),
        *("T.nearbyint(u)", "T.Select(not u <= v, u, v)", "u * 0.0", "T.abs(u) + 0.0"),
    ],
)
def test_hard_values(value, tmp_path):
    kernel = trace(ELEMENTWISE.format(value, "float32"), tmp_path)
    hard = torch.tensor(
        [torch.nan, torch.inf, -torch.inf, 0, -0.0, 0.5, -2.5, 1.5, 3e9, -0.49, 8388607.5]
    )
    picks = torch.randint(len(hard), (3, 4096), generator=torch.Generator().manual_seed(0))
    arguments = [*hard[picks]]
    actual = run_text(lower(kernel, ASCEND_950), arguments, tmp_path, ASCEND_950)
    # A GPU's `max` drops a NaN, and both chips' kernels keep it.
    assert_same(actual, run_lowered(kernel, arguments, tmp_path))


@pytest.mark.parametrize("text", [FP8_GEMM, ELEMENTWISE.format("u * v * 9", "float8_e4m3fn")])
def test_fp8_is_lowered_for_this_chip_alone(text, tmp_path):
    kernel = trace(text, tmp_path)
    assert_right(kernel, small_integers(kernel), tmp_path)
    with pytest.raises(Refused, match="float8"):
        lower(kernel)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_every_fp8_code_is_read_and_written(dtype, tmp_path):
    text = f"""
    def main(
        codes: T.Tensor((256,), "uint8"),
        x: T.Tensor((256,), "float32"),
        values: T.Tensor((256,), "float32"),
        bits: T.Tensor((256,), "uint8"),
        rounded: T.Tensor((256,), "float32"),
    ):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(256):
                values[i] = T.cast(T.reinterpret(codes[i], "{dtype}"), "float32")
                bits[i] = T.reinterpret(T.cast(x[i], "{dtype}"), "uint8")
                rounded[i] = T.cast(T.cast(x[i], "{dtype}"), "float32")
    """
    codes = torch.arange(256, dtype=torch.uint8)
    exact = codes.view(getattr(torch, dtype)).float()
    x = exact.nan_to_num(1, 2, 3) * 0.99
    arguments = [codes, x, torch.zeros(256), torch.zeros_like(codes), torch.zeros(256)]
    lowered = lower(trace(text, tmp_path), ASCEND_950)
    narrow = x.to(getattr(torch, dtype))
    expected = [exact, narrow.view(torch.uint8), narrow.float()]
    assert_same(run_text(lowered, arguments, tmp_path, ASCEND_950)[2:], expected)


def test_an_elementwise_kernel_is_pipelined_dmas_around_one_loop(tmp_path):
    text = ELEMENTWISE.replace("4096", "4194304").replace("Kernel(16", "Kernel(16384")
    lowered = lower(trace(text.format("T.exp(u) * v", "float16"), tmp_path), ASCEND_950)
    counts = [lowered.source.count(word) for word in ("T.Pipelined", "T.copy", "T.Parallel")]
    assert counts == [1, 3, 1] and "T.Kernel(64)" in lowered.source


def test_a_window_stays_in_each_threads_registers(tmp_path):
    kernel = trace(POOL, tmp_path)
    source = assert_right(kernel, small_integers(kernel), tmp_path).source
    before, _, window = source.partition("T.Parallel")
    assert "T.serial" not in before and window.partition("T.sync_threads")[0].count("T.serial") == 2


def test_even_and_odd_columns_share_a_dma(tmp_path):
    kernel = trace(PAIRS, tmp_path)
    assert assert_right(kernel, small_integers(kernel), tmp_path).source.count("T.copy") == 2


@pytest.mark.parametrize("value", ["(u + v) - u", "v - (u + v)", "u - u"])
def test_tilelang_is_given_no_difference_that_it_would_cancel(value, tmp_path):
    kernel = trace(ELEMENTWISE.format(value, "float32"), tmp_path)
    arguments = [torch.tensor([1e8, torch.inf, 1, 3]).repeat(1024), *torch.ones(2, 4096)]
    assert " - " not in assert_right(kernel, arguments, tmp_path).source


def test_loops_that_overflow_together_are_launched_apart(tmp_path):
    text = """
    def main(x: T.Tensor((2**20,), "float32"), y: T.Tensor((2**20,), "float32"),
             a: T.Tensor((3 * 2**19,), "float32"), b: T.Tensor((3 * 2**19,), "float32")):
        with T.Kernel(512, threads=128) as block:
            for i in T.Parallel(2048):
                y[block * 2048 + i] = x[block * 2048 + i] * 2
            for i in T.Parallel(3072):
                b[block * 3072 + i] = a[block * 3072 + i] * 3
    """
    kernels = retrace_all(lower(trace(text, tmp_path), ASCEND_950), tmp_path, ASCEND_950)
    assert [*map(check, kernels)] == [[], []]


@pytest.mark.parametrize(
    ("steps", "lanes", "expected"), [(2, 100, False), (2, 96, True), (3, 100, True)]
)
def test_two_steps_are_not_pipelined_if_tilelang_would_split_a_warp(steps, lanes, expected):
    source, target = (Tile(name, (lanes,), "float32") for name in ("source", "target"))
    with workspace():
        lane, value = variable("lane", "lane", lanes), variable("value", "value", 0, "float32")
        work = [Let(value, Element(source, (lane,), "float32")), Assign(target, (lane,), value)]
        body = [Copy(None, source, inward=True), Lanes(lane, Const(lanes), work)]
        assert is_pipelined(Loop(variable("step", "step", steps), Const(steps), body)) == expected


def test_a_tile_that_only_gives_an_index_is_read():
    index, target = (Tile(name, (8,), "int32", "vector") for name in ("index", "target"))
    with workspace():
        assert tiles(Assign(target, (Element(index, (ZERO,), "int32"),), ZERO)) == [index, target]


@needs_judge
def test_the_judges_take_what_is_lowered_and_can_refuse(tmp_path):
    def verdicts(text, old="", new=""):
        lowered = lower(trace(text, tmp_path), ASCEND_950)
        [kernel] = retrace_all(lowered, tmp_path, ASCEND_950)
        assert old in lowered.source
        verdict = judge(kernel, lowered.source.replace(old, new))
        return verdict.compiler, verdict.ptoas, [each.code for each in verdict.diagnostics]

    vector = ELEMENTWISE.format("T.exp(u) * v", "float16")
    assert verdicts(vector) == ("accepted", "accepted", [])
    assert verdicts(vector, "T.exp", "T.erf") == ("accepted", "rejected", ["A8"])
    for value in (
        "T.cos(u) + T.fmod(u, v)",
        "T.sqrt(T.float32(2)) * u",
        'T.Select(T.reinterpret(u, "int32") > -(2**31) or v > 0, u, v)',
    ):
        assert verdicts(ELEMENTWISE.format(value, "float16"))[0] == "accepted"
    assert verdicts(POOL) == ("accepted", "accepted", [])
    assert verdicts(FP8_GEMM)[0] == "accepted"
    assert verdicts(FP8_GEMM, "transpose_B=True, ", "") == ("rejected", "not-run", ["A7"])


def test_with_no_judge_nothing_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr("tileops.ascend.judge.installation", dict)
    lowered = lower(trace(FP8_GEMM, tmp_path), ASCEND_950)
    verdict = judge(*retrace_all(lowered, tmp_path, ASCEND_950), lowered.source)
    assert (verdict.compiler, verdict.diagnostics[0].code) == ("not-run", "A9")
