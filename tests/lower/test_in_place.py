"""Rows that are reduced and then overwritten."""

import random

import pytest

from tests.lower.running import checked, targets
from tileops.lower.passes import hazards
from tileops.npuir.targets import DEFAULT_TARGET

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
