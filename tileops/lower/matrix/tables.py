"""Offsets and lengths that take several loads to find, computed once by a launch of their own.

Every task of a vector launch would find them again, and a cube core can only load and count.
"""

from __future__ import annotations

import collections
from dataclasses import replace
from functools import cache
from math import gcd

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import labelled, rebuilt, replacer, substitute
from tileops.lower.terms.nodes import (
    INDEX,
    Cast,
    Division,
    Load,
    Product,
    Scalar,
    Term,
    Var,
    age,
    find,
    variable,
    walk,
)
from tileops.lower.terms.operators import INDEX_DTYPES
from tileops.lower.terms.program import Nest, Program, keeping


def with_tables(program: Program) -> tuple[Program, Program]:
    """A program that writes the tables, and the rest, whose indices hold only plain loads."""
    nests: list[Nest] = []

    @cache
    def table(index: Term, axes: tuple[Var, ...]) -> Term:
        nest, element = keeping(index, axes, "table", program.location)
        nests.append(nest)
        return element

    def looked_up(index: Term) -> Term:
        """One table serves an offset whatever its variables' names, its sign and its stride."""
        if find(Product, index) or not all(var.extent for var in index.free):
            return index
        keyed, keys = _keyed(index)
        old = sorted(keyed.free, key=age)
        axes = tuple(variable("i", f"#table{n}.", var.extent) for n, var in enumerate(old))
        factors, _ = indices.linear(substitute(keyed, dict(zip(old, axes, strict=True))))
        unit = gcd(*factors.values()) * (
            1 if factors[min(factors, key=lambda a: a.rank)] > 0 else -1
        )
        entry = indices.total((atom, factor // unit) for atom, factor in factors.items())
        if _is_plain(entry):
            return index
        places = {axis: keys.get(var, var) for axis, var in zip(axes, old, strict=True)}
        return indices.times(substitute(table(entry, axes), places), unit)

    @cache
    def visit(term: Term) -> Term:
        if term.dtype != INDEX or not indices.from_data(term):
            return labelled(rebuilt(term, map(visit, term.args)), term.label)
        factors, offset = indices.linear(term)
        groups = collections.defaultdict(list)
        for atom, factor in factors.items():
            groups[atom.free if indices.from_data(atom) else None].append((atom, factor))
        parts = groups.pop(None, [])
        parts += [(looked_up(indices.total(group)), 1) for group in groups.values()]
        return indices.total(parts, offset)

    rest = program.mapped(visit)
    return replace(program, nests=tuple(nests)), rest


def _keyed(index: Term) -> tuple[Term, dict[Var, Term]]:
    """The index over the digits that it takes of its variables, where it takes only some."""
    for part in reversed(walk(index)):
        if part.dtype != INDEX or indices.from_data(part) or not find(Division, part):
            continue
        low, high = indices.bounds(part)
        key = variable("key", f"#key{len(index.free)}.", high + 1)
        shorter = replacer({part: key})(index)
        if low >= 0 and part.free and part.free <= index.free - shorter.free:
            return shorter, {key: part}
    return index, {}


def _is_plain(index: Term) -> bool:
    """A number that is passed, or loaded from a place that is counted."""
    if not isinstance(index, Cast):
        return False
    value = index.value
    return (
        isinstance(value, Scalar | Load)
        and not indices.from_data(value)
        and value.dtype in INDEX_DTYPES
    )
