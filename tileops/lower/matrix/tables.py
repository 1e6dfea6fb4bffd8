"""Offsets and lengths that take several loads to find, computed once by a launch of their own.

Every task of a vector launch would find them again, and a cube core can only load and count.
"""

from __future__ import annotations

import collections
from dataclasses import replace
from functools import cache
from math import gcd

from tileops.lower.terms import indices
from tileops.lower.terms.algebra import labelled, rebuilt
from tileops.lower.terms.nodes import INDEX, Cast, Load, Product, Scalar, Term, Var, find, walk
from tileops.lower.terms.operators import INDEX_DTYPES
from tileops.lower.terms.program import Nest, Program, keeping


def with_tables(program: Program) -> tuple[Program, Program]:
    """A program that writes the tables, and the rest, whose indices hold only plain loads."""
    nests: list[Nest] = []

    @cache
    def looked_up(index: Term) -> Term:
        axes = [each for each in walk(index) if isinstance(each, Var) and each in index.free]
        if _is_plain(index) or find(Product, index) or not all(axis.extent for axis in axes):
            return index
        nest, element = keeping(index, axes, "table", program.location)
        nests.append(nest)
        return element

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
