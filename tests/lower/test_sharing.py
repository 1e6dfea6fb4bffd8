"""One kernel for many counts: right for the count that was traced, whatever is said to vary."""

import random
from dataclasses import replace

import pytest
import torch

from tests.lower.generator import FAMILIES, kernel_text
from tests.lower.matrices import MATRICES, case
from tests.lower.running import assert_same, judged, run_original, run_text, small_integers, trace
from tileops import ir
from tileops.lower import Unshareable, lower

NORM = """
    def main(x: T.Tensor(({m}, 200), "float32"), y: T.Tensor(({m}, 200), "float32")):
        with T.Kernel(T.ceildiv({m}, {block}), threads=64) as bx:
            rows = T.alloc_fragment(({block}, 200), "float32")
            top = T.alloc_fragment({block}, "float32")
            T.copy(x[bx * {block}, 0], rows)
            T.reduce_max(rows, top, dim=1)
            for i, j in T.Parallel({block}, 200):
                y[bx * {block} + i, j] = rows[i, j] - top[i]
"""
TABLE = """
    def main(
        x: T.Tensor(({m} * 3 * 32,), "float32"),
        table: T.Tensor(({m}, 32), "float32"),
        y: T.Tensor(({m} * 3 * 32,), "float32"),
    ):
        with T.Kernel(3 * {m}, threads=32) as bx:
            for i in T.Parallel(32):
                y[bx * 32 + i] = x[bx * 32 + i] * table[bx % {m}, i]
"""
GEMM = """
    def main(
        a: T.Tensor(({m}, 48), "float16"),
        b: T.Tensor((48, 40), "float16"),
        c: T.Tensor(({m}, 40), "float16"),
    ):
        with T.Kernel(T.ceildiv({m}, {block} * 8), threads=32) as bx:
            left = T.alloc_shared(({block} * 8, 48), "float16")
            right = T.alloc_shared((48, 40), "float16")
            total = T.alloc_fragment(({block} * 8, 40), "float32")
            T.copy(a[bx * {block} * 8, 0], left)
            T.copy(b, right)
            T.clear(total)
            T.gemm(left, right, total)
            T.copy(total, c[bx * {block} * 8, 0])
"""
BIAS = """
    def main(x: T.Tensor((900, 50), "float32"), bias: T.Tensor((50,), "float32")):
        with T.Kernel(900, threads=32) as bx:
            for i in T.Parallel(50):
                x[bx, i] += bias[i]
"""
COLUMN_SUMS = """
    def main(x: T.Tensor(({m}, 32), "float32"), y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment(32, "float32")
            T.clear(total)
            for k in T.serial({m}):
                for i in T.Parallel(32):
                    total[i] += x[k, i]
            T.copy(total, y)
"""


def leading(*positions):
    return ir.Variation(frozenset((at, 0) for at in positions))


SHARED = {
    "norm": (NORM, leading(0, 1)),
    "table": (TABLE, leading(0, 1, 2)),
    "gemm": (GEMM, leading(0, 2)),
}


@pytest.mark.parametrize("name", SHARED)
def test_the_counts_of_a_class_come_to_one_text(name, tmp_path):
    text, varying = SHARED[name]
    texts = set()
    # The GPU's own tiles change with the count, as a library's do.
    for m, block in ((17, 2), (32, 4), (45, 2), (64, 8)):
        kernel = trace(text.format(m=m, block=block), tmp_path)
        lowered, arguments = lower(kernel, varying=varying), small_integers(kernel, m)
        assert lowered.sizes == (m,)
        assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))
        texts.add(lowered.source)
    assert len(texts) == 1
    assert judged(lowered, tmp_path) == []


def test_an_operand_that_every_task_shares_is_loaded_before_their_loop(tmp_path):
    kernel = trace(BIAS, tmp_path)
    lowered = lower(kernel, varying=ir.Variation(frozenset({(0, 1), (1, 0)})))
    arguments = small_integers(kernel)
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))


def test_a_count_that_is_also_a_number_in_the_kernel_is_not_shared(tmp_path):
    text = NORM.replace("- top[i]", "- top[i] * {m}")
    kernels = [trace(text.format(m=m, block=2), tmp_path) for m in (20, 22)]
    assert len({lower(each, varying=leading(0, 1)).source for each in kernels}) == 2


def test_a_count_that_is_summed_over_is_declined(tmp_path):
    with pytest.raises(Unshareable):
        lower(trace(COLUMN_SUMS.format(m=20), tmp_path), varying=leading(0))


def test_a_dynamic_length_is_passed_at_run_time(tmp_path):
    kernel = trace(COLUMN_SUMS.format(m="n"), tmp_path, 'n = T.dynamic("n")')
    texts = set()
    for n in (17, 40, 64):
        lowered = lower(kernel, sizes={"n": n}, varying=ir.Variation(names=frozenset("n")))
        x = torch.randint(-4, 5, (n, 32)).float()
        assert torch.equal(run_text(lowered, [x, torch.zeros(32)], tmp_path)[1], x.sum(0))
        texts.add(lowered.source)
    assert len(texts) == 1


def claims(kernel, seed):
    """Axes that one of the first tensor's lengths divides. They need not grow together at all."""
    shapes = {
        at: ir.static_shape(p.shape)
        for at, p in enumerate(kernel.params)
        if isinstance(p, ir.Buffer)
    }
    count = random.Random(seed).choice(shapes[0][:-1] or shapes[0])
    fitting = {
        at: [axis for axis, n in enumerate(shape) if n % count == 0] for at, shape in shapes.items()
    }
    return ir.Variation(frozenset((at, axes[0]) for at, axes in fitting.items() if axes))


def shared_at_random(family, seeds, folder):
    """How many were shared. Each of those must be right."""
    shared = 0
    for seed in seeds:
        drawn = case(family, seed) if family in MATRICES else None
        kernel = trace(drawn.text if drawn else kernel_text(family, seed), folder)
        arguments = drawn.arguments(kernel, seed) if drawn else small_integers(kernel, seed)
        try:
            lowered = lower(kernel, varying=claims(kernel, seed))
        except Unshareable:
            continue
        actual, expected = run_text(lowered, arguments, folder), run_original(kernel, arguments)
        assert_same(actual, expected, drawn.tolerance if drawn else 0)
        shared += 1
    return shared


@pytest.mark.parametrize("families", [FAMILIES, MATRICES[:3]], ids=["vector", "matrix"])
def test_whatever_is_said_to_vary_the_result_is_right_or_declined(families, tmp_path):
    assert sum(shared_at_random(family, range(12), tmp_path) for family in families) >= 2


def test_a_kernel_that_runs_past_the_count_is_caught(tmp_path):
    kernel = trace(NORM.format(m=20, block=2), tmp_path)
    lowered = lower(kernel, varying=leading(0, 1))
    with pytest.raises(Exception, match="outside"):
        run_text(replace(lowered, sizes=(21,)), small_integers(kernel), tmp_path)
