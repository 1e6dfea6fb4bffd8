"""Rows that are reduced and then overwritten."""

import random

import pytest

from tests.lower.running import assert_same, run_original, run_text, small_integers, trace
from tileops.lower import lower
from tileops.lower.passes import hazards
from tileops.npuir.targets import ASCEND_950, DEFAULT_TARGET

UPDATE = """
def main(x: T.Tensor({shape}, "float32")):
    with T.Kernel({blocks}, threads=64) as block:
        held = T.alloc_fragment((2, {n}), "float32")
        total = T.alloc_fragment((2,), "float32")
        for i, j in T.Parallel(2, {n}):
            held[i, j] = {summed}
        T.reduce_sum(held, total, dim=1)
        T.sync_threads()
        for i, j in T.Parallel(2, {n}):
            {updated} = T.if_then_else(j < {edge}, {updated} - total[i], {beyond})
"""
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
targets = pytest.mark.parametrize("target", [DEFAULT_TARGET, ASCEND_950], ids=["910B", "950"])


def update(blocks, n, *, source="i", columns=False, edge=None, beyond="{0} * 2 + total[i]"):
    def element(row):
        return f"x[j, block * 2 + {row}]" if columns else f"x[block * 2 + {row}, j]"

    return UPDATE.format(
        shape=(n, blocks * 2) if columns else (blocks * 2, n),
        blocks=blocks,
        n=n,
        summed=element(source),
        updated=element("i"),
        edge=edge or n,
        beyond=beyond.format(element("i")),
    )


def checked(text, target, folder):
    kernel = trace(text, folder)
    lowered, arguments = lower(kernel, target), small_integers(kernel)
    assert_same(run_text(lowered, arguments, folder, target), run_original(kernel, arguments))
    return lowered


@targets
@pytest.mark.parametrize("seed", range(16))
def test_any_update_is_right(seed, target, tmp_path):
    pick = random.Random(seed).choice
    blocks, n = pick([(3, 40), (70, 24), (40, 300), (2, 40000)])
    text = update(
        blocks,
        n,
        source=pick(["i", "i", "1 - i", "0"]),
        columns=pick([False, False, True]) and n < 1000,
        edge=pick([n, n // 2, n // 4]),
        beyond=pick(["{0} * 2 + total[i]", "{0} * 2"]),
    )
    checked(text, target, tmp_path)


@targets
@pytest.mark.parametrize("options", [{}, {"edge": 150}, {"columns": True}], ids=str)
def test_a_row_that_reads_only_itself_needs_no_scratch(options, target, tmp_path):
    assert not checked(update(40, 300, **options), target, tmp_path).scratch_bytes


@pytest.mark.parametrize(
    "options", [{"source": "1 - i"}, {"edge": 75, "beyond": "{0} * 2"}], ids=str
)
def test_the_others_would_go_wrong_without_it(options, tmp_path, monkeypatch):
    text = update(40, 300, **options)
    assert checked(text, DEFAULT_TARGET, tmp_path).scratch_bytes
    monkeypatch.setattr(hazards, "_precedes_its_stores", lambda *_: True)
    with pytest.raises(Exception, match="not close|which another block reads"):
        checked(text, DEFAULT_TARGET, tmp_path)


@targets
@pytest.mark.parametrize(("half", "out"), [(32, "x"), (32, "y"), (16, "x"), (8, "y")])
def test_an_address_that_jumps_is_cut_into_plain_copies(half, out, target, tmp_path):
    lowered = checked(TWO_PARTS.format(half=half, out=out), target, tmp_path)
    assert not lowered.scalar_loops and not lowered.scratch_bytes


@pytest.mark.parametrize(("start", "copies"), [(768, 2), (760, 4)])
def test_a_row_is_read_once_though_its_tail_is_summed_apart(start, copies, tmp_path):
    lowered = checked(TAIL.format(start=start), DEFAULT_TARGET, tmp_path)
    assert lowered.source.count("T.copy") == copies
