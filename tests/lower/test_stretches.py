"""Rows are cut where their addresses jump, and joined where only the GPU told them apart."""

import pytest

from tests.lower.running import checked, targets
from tileops.npuir.targets import DEFAULT_TARGET

# Each thread has two elements, half of its part of the row apart.
TWO_PARTS = """
def main(x: T.Tensor((200, 128), "float32"), y: T.Tensor((200, 128), "float32")):
    with T.Kernel(200, threads=64) as row:
        thread = T.get_thread_binding()
        later = T.cast(thread >= {half}, "int32")
        first = thread + later * {half}
        second = first + {half} + later * (64 - 2 * {half})
        one, other = x[row, first], x[row, second]
        {out}[row, first] = one - other
        {out}[row, second] = other * 3 + one
"""
TAIL = """
def main(x: T.Tensor((96, 784), "float32"), y: T.Tensor((96, 784), "float32")):
    with T.Kernel(96, threads=64) as row:
        head = T.alloc_var("float32", init=0)
        tail = T.alloc_var("float32", init=0)
        for j in T.serial(768):
            head += x[row, j]
        for j in T.serial(16):
            tail += x[row, {start} + j]
        for j in T.Parallel(784):
            y[row, j] = x[row, j] - (head + tail)
"""
STRETCHES = """
def main(x: T.Tensor((96, 800), "float32"), y: T.Tensor((96, 800), "float32")):
    with T.Kernel(96, threads=64) as row:
        for j in T.Parallel(512):
            y[row, j] = x[row, j] * 2
        for j in T.Parallel(200):
            y[row, {start} + j] = x[row, {start} + j] * {factor}
"""
# A block writes the first half of its 4,096 elements, in vectors of four.
VECTORS = """
def main(x: T.Tensor((12544,), "float32"), y: T.Tensor((12544,), "float32")):
    with T.Kernel(4, threads=512) as block:
        vector = block * 1024 + T.get_thread_binding()
        if vector < {count}:
            for c in T.vectorized(4):
                y[vector * 4 + c] = x[vector * 4 + c] + 1
"""
TURNED_PAIRS = """
def main(
    x: T.Tensor((64, 2048), "float32"),
    w: T.Tensor((32, 64), "float32"),
    y: T.Tensor((64, 2048), "float32"),
):
    with T.Kernel(64, threads=128) as row:
        held = T.alloc_shared((2048,), "float32")
        for i, j in T.Parallel(128, 8):
            even = i * 16 + j * 2
            held[even] = x[row, even + 1] * w[row // 2, even % 128 // 2]
            held[even + 1] = x[row, even] + w[row // 2, even % 128 // 2]
        T.copy(held, y[row, :])
"""


@targets
@pytest.mark.parametrize(("half", "out"), [(32, "x"), (32, "y"), (16, "x"), (8, "y")])
def test_an_address_that_jumps_is_cut_into_plain_copies(half, out, target, tmp_path):
    lowered = checked(TWO_PARTS.format(half=half, out=out), target, tmp_path)
    assert not lowered.scalar_loops and not lowered.scratch_bytes


@pytest.mark.parametrize(("start", "copies"), [(768, 2), (760, 4)])
def test_a_row_is_read_once_though_its_tail_is_summed_apart(start, copies, tmp_path):
    lowered = checked(TAIL.format(start=start), DEFAULT_TARGET, tmp_path)
    assert lowered.source.count("T.copy") == copies


@pytest.mark.parametrize(("start", "factor", "copies"), [(512, 2, 2), (512, 3, 4), (520, 2, 4)])
def test_stretches_are_joined_if_they_meet_and_are_alike(start, factor, copies, tmp_path):
    lowered = checked(STRETCHES.format(start=start, factor=factor), DEFAULT_TARGET, tmp_path)
    assert lowered.source.count("T.copy") == copies


@targets
def test_a_count_of_vectors_clips_the_copies_only_if_it_ends_with_the_tensor(target, tmp_path):
    whole = checked(VECTORS.format(count=3136), target, tmp_path)
    assert not whole.scalar_loops and "wrapped" not in whole.source
    checked(VECTORS.format(count=3135), target, tmp_path)


def test_pairs_that_pass_through_a_buffer_are_not_gathered(tmp_path):
    assert checked(TURNED_PAIRS, DEFAULT_TARGET, tmp_path).scalar_loops == ()
