"""Reasoning about conditions on indices, against every point of a small grid."""

import random

import numpy as np
import pytest

from tests.lower.running import evaluated
from tileops.lower.terms import indices, inequalities
from tileops.lower.terms.algebra import every
from tileops.lower.terms.nodes import TRUE, Const, variable, workspace

SHAPE = (9, 12, 5)


class Grid:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.variables = [variable("ijk"[n], f"{n}.", size) for n, size in enumerate(SHAPE)]

    def __call__(self, term):
        points = dict(zip(self.variables, np.indices(SHAPE, sparse=True), strict=True))
        return np.broadcast_to(evaluated(term, points), SHAPE)

    def index(self, depth=2):
        rng = self.rng
        atoms = [self.atom(depth) for _ in range(rng.randint(1, 2))]
        factors = [rng.choice((-4, -2, -1, -1, 1, 1, 3)) for _ in atoms]
        return indices.total(zip(atoms, factors, strict=True), rng.randint(-8, 8))

    def atom(self, depth):
        kind = self.rng.choice(("min", "max", "quotient", "remainder", *["variable"] * 4))
        if not depth or kind == "variable":
            return self.rng.choice(self.variables)
        if kind in ("min", "max"):
            return indices.extreme(kind, self.index(depth - 1), self.index(depth - 1))
        return getattr(indices, kind)(self.index(depth - 1), self.rng.choice((2, 3, 4)))

    def condition(self):
        return every(*(indices.negative(self.index()) for _ in range(self.rng.randint(1, 2))))


def linearising_keeps_the_condition(grid):
    condition = grid.condition()
    opened = every(*inequalities.linearised(condition))
    assert (grid(opened) == grid(condition)).all()
    return opened is not condition


def what_is_implied_holds(grid):
    index = grid.index()
    near = indices.total([(index, grid.rng.randint(1, 3)), (grid.index(0), 1)])
    fact, condition = indices.negative(index), indices.negative(near)
    implied = inequalities.implies(fact, condition)
    assert not implied or grid(condition)[grid(fact)].all()
    return implied and condition is not TRUE


def tightening_keeps_the_conjunction(grid):
    conditions = [grid.condition() for _ in range(3)]
    tight = inequalities.tightened(*conditions)
    assert (grid(tight) == grid(every(*conditions))).all()
    return tight is not every(*conditions)


def a_tile_is_skipped_only_if_nothing_in_it_is_wanted(grid):
    condition, (first, last) = grid.condition(), sorted(grid.rng.choices(range(SHAPE[0]), k=2))
    spans = {grid.variables[0]: (Const(first), Const(last))}
    wanted = grid(inequalities.somewhere([condition], spans))
    assert wanted[0][grid(condition)[first : last + 1].any(0)].all()
    return not wanted.all()


def no_solution_lies_outside_the_span(grid):
    condition, var = grid.condition(), grid.variables[1]
    start, stop = map(grid, inequalities.solved(var, condition))
    inside = (start <= grid(var)) & (grid(var) < stop)
    assert inside[grid(condition)].all()
    return not inside.all()


PROPERTIES = [
    linearising_keeps_the_condition,
    what_is_implied_holds,
    tightening_keeps_the_conjunction,
    a_tile_is_skipped_only_if_nothing_in_it_is_wanted,
    no_solution_lies_outside_the_span,
]


def decided(check):
    """For how many seeds the reasoning said more than nothing."""
    with workspace():
        return sum(check(Grid(seed)) for seed in range(200))


@pytest.mark.parametrize("check", PROPERTIES)
def test_property(check):
    assert decided(check) >= 5


@pytest.mark.parametrize("check", PROPERTIES)
def test_faulty_reasoning_is_caught(check, monkeypatch):
    opened = inequalities._opened
    monkeypatch.setattr(inequalities, "_opened", lambda index: opened(indices.plus(index, 1)))
    monkeypatch.setattr(inequalities, "_implies", lambda *_: True)
    with pytest.raises(AssertionError):
        decided(check)
