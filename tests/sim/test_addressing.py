"""Random index arithmetic: the views and shortcuts must agree with one lane at a time."""

import itertools
import operator
import random

import pytest
import torch

from tileops import ir, sim
from tileops.sim import plan

PYTHON = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv")},
    "floormod": operator.mod,
    "shift_right": operator.rshift,
    "bitwise_and": operator.and_,
    "min": min,
    "max": max,
}
SHAPE = (11, 24)


def random_index(rng, variables, depth):
    """An expression, and a function that computes it for one lane."""
    if not depth:
        position = rng.randrange(len(variables))
        return variables[position], lambda point: point[position]
    op = rng.choice(["add", "add", "add", "sub", "mul", "mul", *PYTHON])
    left, first = random_index(rng, variables, depth - 1)
    if op in ("add", "sub", "min", "max"):
        right, second = random_index(rng, variables, rng.randrange(depth))
        return ir.call(op, left, right), lambda point: PYTHON[op](first(point), second(point))
    number = rng.choice([1, 2, 3] if op == "shift_right" else [1, 2, 3, 4, 7, 8])
    return ir.call(op, left, number), lambda point: PYTHON[op](first(point), number)


@pytest.mark.parametrize("seed", range(300))
def test_gather_and_scatter(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(plan, "TYPICAL_LANES", rng.choice([1, 50, 10**6]))
    variables = [ir.Var(name) for name in ("bx", "by", "i", "j")]
    extents = [rng.randint(1, 5) for _ in variables]
    (row, row_of), (column, column_of), (guard, guard_of) = (
        random_index(rng, variables, rng.randint(1, 4)) for _ in range(3)
    )
    limit = rng.choice([2, 5, 1000])
    sizes = tuple(map(ir.const, extents))
    source, marks = (ir.Buffer(name, tuple(map(ir.const, SHAPE)), "int32") for name in "sm")
    gathered = ir.Buffer("gathered", sizes, "int32")
    element = ir.Load(source, (row, column))
    stores = ir.Store(gathered, tuple(variables), element), ir.Store(marks, (row, column), element)
    loop = ir.Parallel(
        tuple(variables[2:]), sizes[2:], (ir.If(ir.call("lt", guard, limit), stores),)
    )
    launch = ir.Launch(tuple(variables[:2]), sizes[:2], (loop,), (ir.Var("tx"),), (32,))
    kernel = ir.Kernel("main", (source, gathered, marks), (launch,))

    data = torch.arange(1, 1 + SHAPE[0] * SHAPE[1], dtype=torch.int32).view(SHAPE)
    actual = [torch.full(shape, -1, dtype=torch.int32) for shape in (extents, SHAPE)]
    expected = [each.numpy().copy() for each in actual]
    sim.run(kernel, [data, *actual])
    for point in itertools.product(*map(range, extents)):
        if guard_of(point) < limit:
            at = row_of(point), column_of(point)
            inside = all(0 <= index < size for index, size in zip(at, SHAPE, strict=True))
            expected[0][point] = data.numpy()[at] if inside else 0
            if inside:
                expected[1][at] = data.numpy()[at]
    assert [each.tolist() for each in actual] == [each.tolist() for each in expected]
