"""Values that the GPU's tiles would spoil, and forms that a device would."""

import math
import re

import pytest
import torch

from tests.lower.running import (
    assert_same,
    retrace,
    retrace_all,
    run_lowered,
    run_original,
    run_text,
    trace,
)
from tests.lower.test_kernels import ARGMAX, FIRST_GREATEST
from tileops import sim
from tileops.diagnostics import Refused
from tileops.lower import lower

RESCALED = """
def main(x: T.Tensor((4, {n}), "float32"), y: T.Tensor((4,), "float32")):
    with T.Kernel(4, threads=32) as row:
        tile = T.alloc_fragment(({tile},), "float32")
        part = T.alloc_fragment((1,), "float32")
        kept = T.alloc_fragment((2,), "float32")
        kept[0] = {start}
        kept[1] = 0.0
        for t in T.serial(T.ceildiv({n}, {tile})):
            for j in T.Parallel({tile}):
                column = t * {tile} + j
                tile[j] = T.if_then_else(column < {n}, x[row, column], -T.infinity("float32"))
            T.reduce_max(tile, part, dim=0)
            old, total = kept[0], kept[1]
            top = T.max(old, part[0])
            for j in T.Parallel({tile}):
                tile[j] = T.exp(tile[j] - top)
            T.reduce_sum(tile, part, dim=0)
            kept[0] = top
            kept[1] = {update}
        y[row] = kept[0] + T.log(kept[1])
"""
PADDED = """
def main(x: T.Tensor((3, {stored}), "float32"), y: T.Tensor((3,), "float32")):
    with T.Kernel(3, threads=32) as row:
        tile = T.alloc_fragment((128,), "float32")
        part = T.alloc_fragment((1,), "float32")
        sums = T.alloc_local((2,), "float32")
        for t in T.serial({tiles}):
            T.copy(x[row, t * 128], tile)
            T.reduce_sum(tile, part, dim=0)
            sums[0] += part[0]
        mean = sums[0] / {n}
        for t in T.serial({tiles}):
            T.copy(x[row, t * 128], tile)
            for j in T.Parallel(128):
                tile[j] = (tile[j] - mean) * (tile[j] - mean)
            T.reduce_sum(tile, part, dim=0)
            sums[1] += part[0]
        y[row] = (sums[1] - {share} * mean * mean) / {n}
"""
PAIRWISE = """
def main(x: T.Tensor((2, 36), "{dtype}"), y: T.Tensor((36,), "{dtype}")):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(36):
            a, b = x[0, i], x[1, i]
            y[i] = {value}
"""


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("n", "tile"), [(9, 1), (300, 64), (512, 128), (200003, 4096)])
@pytest.mark.parametrize(
    "update", ["total * T.exp(old - top) + part[0]", "part[0] + T.exp(old - top) * total"]
)
def test_tiles_that_are_wholly_masked_do_not_show(n, tile, update, tmp_path):
    text = RESCALED.format(n=n, tile=tile, update=update, start='-T.infinity("float32")')
    lowered = lower(trace(text, tmp_path))
    x = normal(4, n) * 30
    x[0, :-1] = x[1, 1:] = x[2, : n // 2] = -math.inf
    torch.testing.assert_close(run_text(lowered, [x, torch.zeros(4)], tmp_path)[1], x.logsumexp(1))
    assert sim.count(retrace_all(lowered, tmp_path)[0]).bytes_read >= x.nbytes * 0.999
    read = sum(sim.count(each).bytes_read for each in retrace_all(lowered, tmp_path))
    assert read <= x.nbytes * 1.001


@pytest.mark.parametrize(
    "update", ["total * T.exp(top - old) + part[0]", "total * T.exp(old - top) + part[0] + 1"]
)
def test_another_recurrence_is_not_taken_for_rescaling(update, tmp_path):
    kernel = trace(RESCALED.format(n=300, tile=64, update=update, start=0.0), tmp_path)
    arguments = [normal(4, 300), torch.zeros(4)]
    expected = run_original(kernel, arguments)
    torch.testing.assert_close(run_lowered(kernel, arguments, tmp_path), expected)


@pytest.mark.parametrize("n", [1, 100, 127, 300])
@pytest.mark.parametrize("by_caller", [False, True])
def test_padding_does_not_swamp_a_variance(n, by_caller, tmp_path):
    tiles = -(-n // 128)
    stored = tiles * 128 if by_caller else n
    text = PADDED.format(n=n, stored=stored, tiles=tiles, share=float(tiles * 128 - n))
    lowered, x = lower(trace(text, tmp_path)), normal(3, n) + 1e4
    padded = torch.nn.functional.pad(x, (0, stored - n))
    y = run_text(lowered, [padded, torch.zeros(3)], tmp_path)[1]
    torch.testing.assert_close(y, x.double().var(1, correction=0).float(), rtol=1e-4, atol=1e-4)
    assert sim.count(retrace(lowered, tmp_path)).bytes_read == padded.nbytes


@pytest.mark.parametrize(("stored", "share"), [(128, 28.0), (100, 20.0), (100, 40.0), (100, 27.5)])
def test_a_share_that_is_not_the_paddings_is_still_subtracted(stored, share, tmp_path):
    kernel = trace(PADDED.format(n=100, stored=stored, tiles=1, share=share), tmp_path)
    arguments = [normal(3, stored) + 1, torch.zeros(3)]
    expected = run_original(kernel, arguments)
    torch.testing.assert_close(run_lowered(kernel, arguments, tmp_path), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "value",
    ["T.max(a, b)", "T.min(a, b)", "T.max(a, 0)", "T.min(0, a)", "1 / T.min(T.max(a, b), -b)"],
)
def test_a_zero_keeps_its_sign(value, dtype, tmp_path):
    kernel = trace(PAIRWISE.format(value=value, dtype=dtype), tmp_path)
    numbers = torch.tensor([0.0, -0.0, 1, -2, math.inf, -math.inf], dtype=getattr(torch, dtype))
    x = torch.cartesian_prod(numbers, numbers).T.contiguous()
    actual, expected = (run_lowered(kernel, [x, x[0]], tmp_path), run_original(kernel, [x, x[0]]))
    assert_same([actual[1], actual[1].signbit()], [expected[1], expected[1].signbit()])


@pytest.mark.parametrize("value", ["T.max(a, 1.0)", "T.max(a + 3, 0)", "T.exp(T.min(a, b))"])
def test_a_sign_that_cannot_show_costs_nothing(value, tmp_path):
    source = lower(trace(PAIRWISE.format(value=value, dtype="float32"), tmp_path)).source
    assert source.count("T.v") == value.count("T.") + value.count("+")


def test_argmax_takes_narrow_rows_one_at_a_time(tmp_path):
    text = ARGMAX.format(better=FIRST_GREATEST).replace("(5,", "(2048,")
    source = lower(trace(text, tmp_path)).source
    assert set(re.findall(r'\((.*?), ?(?:\d+)?\), "bool"', source)) <= {"(101", "(1"}
    assert "T.reduce(" in source


def test_a_kernel_too_large_to_tile_is_refused(tmp_path):
    steps = "\n            ".join(f"a = T.sin(a * {step})" for step in range(2, 60))
    text = PAIRWISE.format(value="a", dtype="float32").replace("y[i]", f"{steps}\n            y[i]")
    with pytest.raises(Refused, match="grow too large"):
        lower(trace(text, tmp_path))


def test_two_sums_of_whole_rows_stay_apart(tmp_path):
    text = """
    def main(x: T.Tensor((2, 40), "float32"), y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            sums = T.alloc_local((2,), "float32")
            for j in T.serial(40):
                sums[0] += x[0, j]
            for j in T.serial(30):
                sums[1] += x[1, j]
            y[0] = sums[0] + sums[1]
    """
    arguments = [torch.ones(2, 40), torch.zeros(1)]
    assert run_lowered(trace(text, tmp_path), arguments, tmp_path)[1].item() == 70
