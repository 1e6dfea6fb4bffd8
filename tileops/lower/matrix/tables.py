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
    def looked_up(index: Term) -> Term:
        if _is_plain(index) or find(Product, index) or not all(var.extent for var in index.free):
            return index
        index, keys = _keyed(index)
        axes = [each for each in find(Var, index) if each in index.free]
        nest, element = keeping(index, axes, "table", program.location)
        nests.append(nest)
        return substitute(element, keys)

    @cache
    def visit(term: Term) -> Term:
        if term.dtype != INDEX or not indices.from_data(term):
            return labelled(rebuilt(term, map(visit, term.args)), term.label)
        factors, offset = indices.linear(term)
        groups = collections.defaultdict(list)
        for atom, factor in factors.items():
            groups[atom.free if indices.from_data(atom) else None].append((atom, factor))
        parts = groups.pop(None, [])
        for group in groups.values():
            # One table serves an offset whatever its sign and its stride.
            first = min(group, key=lambda part: part[0].rank)[1]
            unit = gcd(*(factor for _, factor in group)) * (1 if first > 0 else -1)
            parts.append((looked_up(indices.total((a, f // unit) for a, f in group)), unit))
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
