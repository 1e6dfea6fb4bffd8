"""A float's bits by arithmetic, and random numbers by a hash."""

import pytest
import torch

from tests.lower.running import assert_same, outcome, run_text, small_integers, trace
from tests.lower.test_user_kernels import each, kernel_text
from tileops.lower import lower
from tileops.npuir.targets import ASCEND_950, DEFAULT_TARGET

ELEMENTWISE = """
def main(x: T.Tensor((65536,), "{}"), y: T.Tensor((65536,), "{}")):
    with T.Kernel(64, threads=128) as block:
        for j in T.Parallel(1024):
            y[block * 1024 + j] = T.reinterpret(x[block * 1024 + j], y.dtype)
"""
DRAWS = """
def main(y: T.Tensor((2, 16384), "float32"), seed: T.int64, offset: T.int64):
    with T.Kernel(64, threads=128) as block:
        T.rng_init(seed, off=offset)
        for j in T.Parallel(256):
            y[0, block * 256 + j] = T.rng_rand_float()
            y[1, block * 256 + j] = T.rng_rand_float()
"""


@pytest.mark.parametrize("chip", [DEFAULT_TARGET, ASCEND_950], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_pattern_of_bits_in_both_directions(dtype, chip, tmp_path):
    bits, whole = torch.arange(-(2**15), 2**15, dtype=torch.int16), "int16"
    if dtype == "float32":
        bits, whole = bits.int() << 16 | (bits.int() * 40503 & 0xFFFF) * (bits % 4 > 0), "int32"
    floats = bits.view(getattr(torch, dtype))
    # A half's NaN passes through a cast, which may change its other bits.
    exact = ~floats.isnan() | (dtype == "float32")
    kernel = trace(ELEMENTWISE.format(dtype, whole), tmp_path)
    found = run_text(lower(kernel, chip), [floats, torch.zeros_like(bits)], tmp_path, chip)[1]
    assert_same((found[exact], found.view(floats.dtype)), (bits[exact], floats))
    kernel = trace(ELEMENTWISE.format(whole, dtype), tmp_path)
    found = run_text(lower(kernel, chip), [bits, torch.zeros_like(floats)], tmp_path, chip)[1]
    assert_same((found.view(bits.dtype)[exact], found), (bits[exact], floats))


@pytest.mark.parametrize(
    "case",
    [
        each("T.clz(a << (b + 4) * 3)", "int32"),
        each('T.cast(T.cast(a, "float64") * T.cast(1 / 7, "float64"), "float32")'),
    ],
    ids=["leading zeros", "a division as a product in float64"],
)
def test_arithmetic(case, tmp_path):
    kernel = trace(kernel_text(*case), tmp_path)
    assert outcome(kernel, small_integers(kernel), tmp_path) == "right"


def test_draws_are_uniform_and_unrelated(tmp_path):
    kernel = trace(DRAWS, tmp_path)
    keys = (1, 0), (2, 0), (1, 4), (1 + 2**32, 0), (1, 0)
    lowered, blank = lower(kernel), torch.zeros(2, 16384)
    *drawn, again = (run_text(lowered, [blank, *key], tmp_path)[0] for key in keys)
    assert_same(again, drawn[0])
    rows = torch.cat([*drawn, drawn[0].roll(1, 1), drawn[0].roll(256, 1)])
    assert rows.min() > 0 and rows.max() <= 1
    # Five deviations, of a count among 64 bins and of a correlation.
    assert all((row.histc(64, 0, 1) - 256).abs().max() < 5 * 16 for row in rows)
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / 128
