"""Which nests share their tasks, and which of their axes are dealt out among the cores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tileops.lower.terms import algebra, indices
from tileops.lower.terms.axes import sequential
from tileops.lower.terms.nodes import Binder, Const, Load, Reduce, Term, Var, derived, find, free_in
from tileops.lower.terms.program import Nest, Program

# Below this, an instruction costs more to issue than to run, so more cores would not help.
SMALLEST_TILE = 256


@dataclass(frozen=True)
class Group:
    """Nests that share their task axes, and so the reductions of each task."""

    axes: tuple[Var, ...]
    nests: tuple[Nest, ...]

    @property
    def terms(self) -> list[Term]:
        return [term for nest in self.nests for term in nest.terms]

    @property
    def passes(self) -> int:
        """How often a task walks its row."""
        walked = sum(len(nest.axes) > len(self.axes) for nest in self.nests)
        return walked + len(find(Reduce, *self.terms))


def groups(program: Program) -> list[Group]:
    found: dict[tuple[int, ...], Group] = {}
    for nest in program.nests:
        axes = _task_axes(nest)
        group = found.get(key := tuple(axis.extent for axis in axes), Group(axes, ()))
        inner = [derived(axis, axis.extent, "inner") for axis in nest.axes if axis not in axes]
        old = (*axes, *(axis for axis in nest.axes if axis not in axes))
        new = (*group.axes, *inner)
        nest = nest.changed(new, dict(zip(old, new, strict=True)))
        found[key] = replace(group, nests=(*group.nests, _with_matching_reductions(nest, inner)))
    return list(found.values())


def _task_axes(nest: Nest) -> tuple[Var, ...]:
    """The axes to deal out among the cores: all but those that would repeat a reduction."""
    # A loop that walks no memory, such as the steps of a function, is cheap to repeat.
    loops = [
        term
        for term in find(Binder, *nest.terms)
        if any(term.var in load.free for load in find(Load, term))
    ]
    shared = free_in(*loops) if loops else frozenset(nest.axes)
    # Segments that each need a reduction of their whole row stay together.
    outermost = [term for term in loops if term.free <= set(nest.axes)]
    longest = max((term.var.extent for term in outermost), default=0)
    if longest >= SMALLEST_TILE:
        shared = free_in(*(term for term in outermost if term.var.extent == longest))
    return tuple(axis for axis in nest.axes if axis in shared - sequential(nest))


def _with_matching_reductions(nest: Nest, inner: Sequence[Var]) -> Nest:
    """Reduce a row in the two axes in which it is written, so that one load serves both."""
    if len(inner) != 2 or sequential(nest):
        return nest

    length = Const(inner[0].extent * inner[1].extent)

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Reduce) or term.count is not length:
            return None
        var, body = term.var, term.body
        upper, lower = derived(var, inner[0].extent), derived(var, inner[1].extent, "lower")
        body = algebra.substitute(body, {var: indices.plus(lower, upper, lower.extent)})
        return algebra.reduce(term.by, upper, algebra.reduce(term.by, lower, body))

    return nest.mapped(algebra.rewriter(rule))
