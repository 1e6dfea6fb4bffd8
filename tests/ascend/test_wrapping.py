"""Kernels with no tile program run on the Ascend 950's own threads, where those can."""

import re

import pytest
import torch

from tests.ascend.test_lowering import assert_right, needs_judge
from tests.lower.running import (
    assert_same,
    retrace_all,
    run_lowered,
    run_original,
    run_text,
    small_integers,
    trace,
)
from tests.lower.test_bits import DRAWS
from tests.lower.test_threads import CASES, kernel_text
from tileops.ascend.judge import judge
from tileops.diagnostics import Refused
from tileops.lower import lower
from tileops.lower.dataflow.draws import with_draws
from tileops.lower.targets.ascend import Ascend
from tileops.npuir.targets import ASCEND_950

IN_LOCKSTEP = ("more than the chip holds", "across the grid")
BARRIERS = {
    "under a thread's index": ("if tx < 32:\n    T.sync_warp()", False),
    "under its data": ("n = x[row, tx]\nif n > 0:\n    T.sync_warp()", False),
    "under the block's data": (
        "n = x[row, tx]\nn = x[row, 0]\nif n > 0:\n    T.sync_threads()",
        True,
    ),
    "set later in a loop": (
        "for j in T.serial(2):\n    if n > 0:\n        T.sync_warp()\n    n = tx",
        False,
    ),
    "after a break": (
        "for j in T.serial(2):\n    T.sync_warp()\n    if tx > 31:\n        break",
        False,
    ),
}


def wrapped(kernel):
    return Ascend(ASCEND_950).wrap(kernel, {})


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_originals_numbers(name, tmp_path):
    kernel = trace(kernel_text(*CASES[name]), tmp_path)
    arguments = small_integers(kernel)
    assert_right(kernel, arguments, tmp_path)
    if lowered := wrapped(kernel):
        actual = run_text(lowered, arguments, tmp_path, ASCEND_950)
        assert_same(actual, run_original(kernel, arguments))
    assert (lowered is None) == (name in IN_LOCKSTEP)


def test_cores_take_turns_at_more_blocks_than_they_are(tmp_path):
    text = """
    def main(x: T.Tensor((7, 11, 32), "int32"), ones: T.Tensor((33,), "int32")):
        with T.Kernel(11, 7, threads=(8, 4)) as (column, row):
            word = x[row, column, T.get_thread_binding(1) * 8 + T.get_thread_binding(0)]
            T.atomic_add(ones[T.popcount(T.cast(word, "uint32"))], row + 1)
    """
    kernel, seed = trace(text, tmp_path), torch.Generator().manual_seed(0)
    words = torch.randint(-(2**31), 2**31, (7, 11, 32), dtype=torch.int32, generator=seed)
    lowered = assert_right(kernel, [words, torch.zeros(33, dtype=torch.int32)], tmp_path)
    assert "T.atomic_add" in lowered.source and lowered.cores == 64


def test_only_what_tiles_would_store_singly_is_wrapped(tmp_path):
    text = """
    def main(x: T.Tensor((4, 512), "int32"), at: T.Tensor((4, 512), "int32"),
             y: T.Tensor((4, 512), "int32")):
        with T.Kernel(4, threads=128) as row:
            for j in T.Parallel(512):
                {}
    """
    gather, scatter = "y[row, j] = x[row, at[row, j]]", "y[row, at[row, j]] = x[row, j]"
    sources = (lower(trace(text.format(e), tmp_path), ASCEND_950).source for e in (gather, scatter))
    assert ["T.copy" in each for each in sources] == [True, False]


@pytest.mark.parametrize(("body", "is_wrapped"), BARRIERS.values(), ids=BARRIERS)
def test_no_barrier_is_left_for_some_threads_to_hang_at(body, is_wrapped, tmp_path):
    kernel = trace(kernel_text(f"{body}\ny[row, tx] = n"), tmp_path)
    assert bool(wrapped(kernel)) == is_wrapped


def test_a_loop_that_waits_for_another_block_is_not_wrapped(tmp_path):
    polling = "while n == 0:\n    seen = y[0, 0]\n    n = seen // (row + 1)\ny[0, 0] = row + 2"
    assert wrapped(trace(kernel_text(polling), tmp_path)) is None
    kernel = trace(kernel_text("while y[0, 0] < row:\n    n += 1\ny[0, 0] = row + 1"), tmp_path)
    with pytest.raises(Refused, match="another block"):
        lower(kernel, ASCEND_950)


def test_a_hash_is_cut_by_registers_so_that_tilelang_cannot_inline_it_all(tmp_path):
    kernel, arguments = trace(DRAWS, tmp_path), [torch.zeros(2, 16384), 7, 3]
    expected = run_lowered(kernel, arguments, tmp_path)
    for lowered in (lower(kernel, ASCEND_950), wrapped(with_draws(kernel))):
        assert re.search(r'hash\w* = T.alloc_var\("u?int32"\)', lowered.source)
        assert_same(run_text(lowered, arguments, tmp_path, ASCEND_950), expected)


@needs_judge
@pytest.mark.parametrize("name", ["while", "ranks", "shuffles and votes"])
def test_tilelang_takes_it_and_the_verdict_says_that_it_is_wrapped(name, tmp_path):
    lowered = lower(trace(kernel_text(*CASES[name]), tmp_path), ASCEND_950)
    verdict = judge(*retrace_all(lowered, tmp_path, ASCEND_950), lowered.source)
    assert (verdict.compiler, verdict.wrapped) == ("accepted", True), verdict.diagnostics


@needs_judge
def test_tilelang_takes_a_ring_in_a_threads_registers(tmp_path):
    text = """
    def main(x: T.Tensor((3, 64), "float32"), y: T.Tensor((3, 64), "float32")):
        with T.Kernel(3, threads=64) as row:
            thread = T.get_thread_binding()
            ring = T.alloc_local((32,), "float32")
            for i in T.unroll(32):
                ring[i] = 0
            for i in T.unroll(8):
                for v in T.unroll(8):
                    for m in T.unroll(4):
                        ring[(i + m) % 4 * 8 + v] += x[row, thread] * m + i
            y[row, thread] = ring[9]
    """
    kernel = trace(text, tmp_path)
    lowered, arguments = wrapped(kernel), small_integers(kernel)
    assert_same(run_text(lowered, arguments, tmp_path, ASCEND_950), run_original(kernel, arguments))
    verdict = judge(*retrace_all(lowered, tmp_path, ASCEND_950), lowered.source)
    assert verdict.compiler == "accepted", verdict.diagnostics
