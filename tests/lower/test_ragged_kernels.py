"""Tiled kernels at sizes that leave part of a tile dead."""

import pytest
import torch

from tests.lower.running import (
    assert_same,
    outcome,
    retrace_all,
    run_lowered,
    small_integers,
    trace,
)
from tileops import hivm
from tileops.lower import lower


def result(text, folder):
    """The first argument, and the last one after the lowered kernel has run."""
    kernel = trace(text, folder)
    arguments = small_integers(kernel)
    return arguments[0], run_lowered(kernel, arguments, folder)[-1]


def rows_in_blocks(width, limit):
    return f"""
    def main(x: T.Tensor(({5 * width},), "float32"), y: T.Tensor(({5 * width},), "float32")):
        with T.Kernel(T.ceildiv({width}, 16), 5, threads=16) as (block, row):
            if block < {width // 16}:
                for j in T.Parallel(16):
                    at = row * {width} + block * 16 + j
                    y[at] = x[at] - row
            else:
                for j in T.Parallel(16):
                    at = row * {width} + block * 16 + j
                    if block * 16 + j < {limit}:
                        y[at] = x[at] - row
    """


@pytest.mark.parametrize("width", [17, 29, 47, 131])
def test_only_the_last_block_of_a_row_tests_its_end(width, tmp_path):
    x, y = result(rows_in_blocks(width, width), tmp_path)
    assert_same([y], [x - torch.arange(5).repeat_interleave(width)])


def test_last_block_that_runs_into_the_next_row_is_refused(tmp_path):
    kernel = trace(rows_in_blocks(29, 30), tmp_path)
    assert outcome(kernel, small_integers(kernel), tmp_path) == "refused"


def staged_scan(tiles, live, first="T.fill(staged, 7)", then="T.sync_threads()"):
    return f"""
    def main(x: T.Tensor((3, {tiles * 4}), "float32"), y: T.Tensor((3, {tiles * 4}), "float32")):
        with T.Kernel(2, threads=32) as block:
            staged = T.alloc_shared((2, 4), "float32")
            total = T.alloc_fragment((2,), "float32")
            T.clear(total)
            {first}
            for tile in T.serial({tiles}):
                for i, j in T.Parallel(2, 4):
                    if {live}:
                        staged[i, j] = x[block * 2 + i, tile * 4 + j]
                for i in T.Parallel(2):
                    for j in T.serial(4):
                        total[i] += staged[i, j]
                        y[block * 2 + i, tile * 4 + j] = total[i]
                {then}
    """


def test_scan_reads_a_dead_row_that_it_never_stages(tmp_path):
    x, y = result(staged_scan(70, "block * 2 + i < 3", first=""), tmp_path)
    assert_same([y], [x.cumsum(1)])


def test_row_that_is_never_staged_keeps_its_first_value(tmp_path):
    x, y = result(staged_scan(70, live="i < 1"), tmp_path)
    x[1] = 7
    assert_same([y], [x.cumsum(1)])


@pytest.mark.parametrize(
    "change",
    [
        {"live": "i + tile < 3"},
        {"live": "total[i] < 2"},
        {"live": "i < 1", "then": "T.fill(staged, 2)"},
    ],
)
def test_row_that_an_earlier_tile_wrote_is_carried(change, tmp_path):
    kernel = trace(staged_scan(5, **change), tmp_path)
    assert outcome(kernel, small_integers(kernel), tmp_path) == "right"


def one_live_lane(place):
    return f"""
    def main(x: T.Tensor((9,), "float32"), y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_shared((128,), "float32")
            T.clear(total)
            for step in T.serial(9):
                for j in T.Parallel(128):
                    if j < 1:
                        total[j] += x[step]
            y[0] = total[{place}]
    """


@pytest.mark.parametrize("place", [0, 1])
def test_tile_with_one_live_lane(place, tmp_path):
    x, y = result(one_live_lane(place), tmp_path)
    assert_same([y], [x.sum(0, keepdim=True) * (place == 0)])


def test_a_long_row_of_bits_is_merged_in_a_form_that_the_compiler_takes(tmp_path):
    text = """
    def main(x: T.Tensor((2, 70001), "int32"), y: T.Tensor((2,), "int32")):
        with T.Kernel(2, threads=1) as row:
            bits = T.alloc_var("int32", init=0)
            for j in T.serial(70001):
                bits = bits | x[row, j]
            y[row] = bits
    """
    kernel, x = trace(text, tmp_path), torch.zeros(2, 70001, dtype=torch.int32)
    x[0, 3], x[0, -1], x[1, 40000] = 1, 8, 6
    assert run_lowered(kernel, [x, torch.zeros(2, dtype=torch.int32)], tmp_path)[-1].tolist() == [
        9,
        6,
    ]
    for emitted in retrace_all(lower(kernel), tmp_path):
        assert hivm.check(emitted).compiler in ("accepted", "not-run")
