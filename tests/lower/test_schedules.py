"""Turned tiles, split rows and the ranks of schedules."""

import math
import random

import pytest
import torch
from torch.nn import functional

from tests.lower.running import assert_same, judged, run_original, run_text, small_integers, trace
from tileops.lower import lower, pipeline
from tileops.lower.tiles import turning

POOL = """
    def main(x: T.Tensor({shape}, "{dtype}"), y: T.Tensor({pooled}, "{dtype}")):
        with T.Kernel({pooled}[0], {pooled}[1], threads=32) as (plane, row):
            for column in T.Parallel({pooled}[2]):
                top = T.alloc_var("float32", init=-T.infinity("float32"))
                lost = T.alloc_var("bool", init=False)
                for kh in T.serial({taps}):
                    for kw in T.serial({taps}):
                        h = row * {stride} + kh * {dilation} - {pad}
                        w = column * {stride} + kw * {dilation} - {pad}
                        if h >= 0 and h < {shape}[1] and w >= 0 and w < {shape}[2]:
                            value = T.cast(x[plane, h, w], "float32")
                            lost = lost or T.isnan(value)
                            top = T.max(top, value)
                y[plane, row, column] = T.if_then_else(lost, float("nan"), top)
"""
SCAN = """
    def main(x: T.Tensor(({m}, {n}), "float32"), y: T.Tensor(({m}, {n}), "float32")):
        with T.Kernel(T.ceildiv({m}, 32), threads=32) as bx:
            for i in T.Parallel(32):
                running = T.alloc_var("float32", init={start})
                for j in T.serial({n}):
                    running = running {op} x[bx * 32 + i, j]
                    y[bx * 32 + i, j] = running
"""
ROW = """
    def main(x: T.Tensor((3, {n}), "float32"), y: T.Tensor((3, {n}), "float32")):
        with T.Kernel(3, threads=64) as bx:
            row = T.alloc_fragment((1, {n}), "float32")
            top, total = T.alloc_fragment(1, "float32"), T.alloc_fragment(1, "float32")
            T.copy(x[bx, 0], row)
            T.reduce_max(row, top, dim=1)
            for j in T.Parallel({n}):
                row[0, j] = T.exp(row[0, j] - top[0])
            T.reduce_sum(row, total, dim=1)
            for j in T.Parallel({n}):
                y[bx, j] = row[0, j] / total[0]
"""
COLUMNS = """
    def main(x: T.Tensor((2, 1001, 24), "float32"), y: T.Tensor((2, 24), "float32")):
        with T.Kernel(2, threads=32) as bx:
            for j in T.Parallel(24):
                total = T.alloc_var("float32", init=0.0)
                for k in T.serial(1001):
                    total += x[bx, k, j]
                y[bx, j] = total
"""


def pooling(seed, folder):
    """A kernel, its arguments, and torch's result."""
    rng = random.Random(seed)
    shape, dtype = (
        (rng.choice((5, 40, 70)), rng.randint(7, 12), rng.choice((9, 31, 300))),
        rng.choice(("float16", "bfloat16", "float32")),
    )
    taps, stride, dilation = rng.randint(2, 3), rng.randint(1, 3), rng.randint(1, 2)
    pad = rng.randint(0, 1)
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(getattr(torch, dtype))
    x[0, 0, 0], x[-1, -1, -1], x[1, :4, :4] = math.nan, math.inf, -math.inf
    expected = functional.max_pool2d(x.float(), taps, stride, pad, dilation).to(x.dtype)
    sizes = {"taps": taps, "stride": stride, "dilation": dilation, "pad": pad, "dtype": dtype}
    kernel = trace(POOL.format(shape=shape, pooled=tuple(expected.shape), **sizes), folder)
    return kernel, [x, torch.zeros_like(expected)], expected


@pytest.mark.parametrize("seed", range(10))
def test_pooling_has_no_scalar_loop(seed, tmp_path):
    kernel, arguments, expected = pooling(seed, tmp_path)
    lowered = lower(kernel)
    assert not lowered.scalar_loops and judged(lowered, tmp_path) == []
    assert_same(run_text(lowered, arguments, tmp_path)[1], expected)


def test_a_window_that_ignores_its_stride_is_caught(tmp_path, monkeypatch):
    real = turning._step
    monkeypatch.setattr(turning, "_step", lambda gather: min(real(gather), 1))
    with pytest.raises(AssertionError, match="not equal|not close"):
        for kernel, arguments, expected in (pooling(seed, tmp_path) for seed in range(10)):
            assert_same(run_text(lower(kernel), arguments, tmp_path)[1], expected)


@pytest.mark.parametrize(("m", "n"), [(3, 50), (100, 128), (37, 300)])
@pytest.mark.parametrize(("op", "start"), [("+", 0.0), ("*", 1.0)])
def test_a_scan_has_no_scalar_loop(op, start, m, n, tmp_path):
    kernel = trace(SCAN.format(m=m, n=n, op=op, start=start), tmp_path)
    x = torch.randn(m, n, generator=torch.Generator().manual_seed(0)).sign()
    x[0, 5], x[1, 7], x[2, 9] = math.inf, math.nan, 0
    lowered, arguments = lower(kernel), [x, torch.zeros(m, n)]
    assert not lowered.scalar_loops and judged(lowered, tmp_path) == []
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))


@pytest.mark.parametrize("n", [131072, 100003])
def test_few_long_rows_are_split_among_the_cores(n, tmp_path):
    lowered = lower(trace(ROW.format(n=n), tmp_path))
    assert len(lowered.kernels) == 3 and lowered.kernels[0].cores > 36
    x = torch.randn(3, n, generator=torch.Generator().manual_seed(0)) * 30
    x[0, : n // 2], x[1, -1] = -math.inf, 200
    torch.testing.assert_close(run_text(lowered, [x, x * 0], tmp_path)[1], x.softmax(1))


@pytest.mark.parametrize("n", [131072, 100003])
def test_long_rows_that_are_updated_in_place_are_split_too(n, tmp_path):
    kernel = trace(ROW.replace("y[bx, j] =", "x[bx, j] =").format(n=n), tmp_path)
    lowered, x = lower(kernel), torch.randn(3, n, generator=torch.Generator().manual_seed(0))
    assert len(lowered.kernels) == 3 and lowered.scratch_bytes < n
    torch.testing.assert_close(run_text(lowered, [x, x * 0], tmp_path)[0], x.softmax(1))


def test_a_sum_down_columns_stacks_its_rows(tmp_path):
    kernel = trace(COLUMNS, tmp_path)
    lowered, arguments = lower(kernel), small_integers(kernel)
    assert "dims=[0]" in lowered.source and judged(lowered, tmp_path) == []
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))


def test_a_long_search_for_tiles_does_not_give_up_on_the_structure(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_EFFORT", 3000)
    assert not lower(pooling(0, tmp_path)[0]).scalar_loops


def test_each_rank_of_schedule_is_right(tmp_path):
    kernel = trace(ROW.format(n=4000), tmp_path)
    x = torch.randn(3, 4000, generator=torch.Generator().manual_seed(0))
    schedules = [lower(kernel, rank=rank) for rank in (0, 1, 99)]
    assert schedules[0].source != schedules[1].source
    for lowered in schedules:
        torch.testing.assert_close(run_text(lowered, [x, x * 0], tmp_path)[1], x.softmax(1))
