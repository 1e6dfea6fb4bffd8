"""Elementwise terms as maps. An index becomes arithmetic on a ramp."""

from __future__ import annotations

from collections.abc import Mapping

from tileops.lower.passes.functions import expand
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import apply, cast, conjuncts, constant, rebuilt, rewriter, select
from tileops.lower.terms.axes import EXACT_IN_FLOAT32
from tileops.lower.terms.nodes import (
    INDEX,
    ONE,
    ZERO,
    Apply,
    Cast,
    Const,
    Negative,
    Quotient,
    Reinterpret,
    Remainder,
    Scalar,
    Select,
    Term,
    Var,
    node,
    variable,
    walk,
)
from tileops.lower.terms.operators import CONNECTIVES, is_of_indices
from tileops.lower.tiles.nodes import Element, Ramp, Tile, Window, whole

from .builder import Builder, Filled, Rules


@node
class _Uniform(Term):
    """An index that is the same in every lane, as a number."""

    index: Term
    dtype: str


@node
class Lane(Term):
    """The position along the tile's axis on which `var` runs."""

    var: Var
    dtype: str


def scalar(builder: Builder, term: Term, position: Mapping[int, Term] | None = None) -> Term:
    """An index or a condition in the emitted code's variables. Data comes out of tiles.

    A lane stays as it is, unless `position` says where in the tile the scalar is wanted.
    """
    if isinstance(term, Var):
        window = builder.windows[term]
        if window.slot is None:
            return window.start
        return indices.plus(window.start, position[window.slot]) if position else term
    if isinstance(term, Const | Scalar):
        return term
    if term.dtype == INDEX or isinstance(term, Negative) or term.op in CONNECTIVES:
        return rebuilt(term, (scalar(builder, arg, position) for arg in term.args))
    if term.dtype == "bool":
        number = scalar(builder, Cast(term, "float32"), position)
        return apply("lt", constant(0.5, "float32"), number)
    return element(builder.value(term), position or {})


def uniform_parts(builder: Builder, condition: Term) -> list[Term]:
    """Those of its conjuncts that are of indices, and the same in every lane."""
    known = (each for each in conjuncts(condition) if builder.knows(each))
    return [each for each in known if is_of_indices(each) and not builder.lanes(each.free)]


def element(tile: Tile, position: Mapping[int, Term]) -> Element:
    at = tuple(position[slot] if size > 1 else ZERO for slot, size in enumerate(tile.shape))
    return Element(tile, at, tile.dtype)


def _mapped(builder: Builder, term: Term) -> Tile:
    operands = [*map(builder.operand, term.args)]
    return builder.map(builder.tile_for(term), term.having(operands) if operands else term)


def _filled(builder: Builder, term: Filled) -> Tile:
    name = "zeros" if term.value.value == 0 else "constant"
    return builder.map(Tile(name, term.shape, term.dtype), term.value)


def _uniform(builder: Builder, term: _Uniform) -> Tile:
    return builder.map(builder.tile_for(term), Cast(scalar(builder, term.index), term.dtype))


def _lane(builder: Builder, term: Lane) -> Tile:
    tile = Tile("lanes", builder.shape(term.free), term.dtype, pinned=True)
    return builder.map(tile, Ramp(term.dtype))


def _cast(builder: Builder, term: Cast) -> Tile:
    if term.value.dtype == INDEX:
        number = _number(builder, term.value, _exact_type(term.value))
        return builder.value(cast(number, term.dtype))
    source = builder.value(term.value)
    tile = source.converted(term.dtype)
    tile.name = term.label or tile.name
    return builder.map(tile, Cast(whole(source), term.dtype))


def _applied(builder: Builder, term: Apply) -> Tile:
    if term.op not in ("and", "or"):
        return _mapped(builder, term)
    if not builder.lanes(term.free) and is_of_indices(term):
        return _uniform_condition(builder, term)
    if len(term.operands) > 2:
        # Narrow masks meet first, so that fewer are broadcast.
        *rest, last = sorted(term.operands, key=lambda each: len(builder.lanes(each.free)))
        term = Apply(term.op, (Apply(term.op, tuple(rest), "bool"), last), "bool")
    return _mapped(builder, term)


def _negative(builder: Builder, term: Negative) -> Tile:
    if not builder.lanes(term.free):
        return _uniform_condition(builder, term)
    factors = indices.linear(term.index)[0].items()
    lanes = indices.total(item for item in factors if builder.lanes(item[0].free))
    # A large scalar part may round, but then the lanes cannot change its sign.
    number = _number(builder, term.index, _exact_type(lanes))
    return builder.value(apply("lt", cast(number, "float32"), constant(0, "float32")))


def _uniform_condition(builder: Builder, condition: Term) -> Tile:
    flag = _Uniform(select(condition, ONE, ZERO), "float32")
    return builder.value(apply("lt", constant(0.5, "float32"), flag))


def _number(builder: Builder, index: Term, dtype: str) -> Term:
    """An index as vector arithmetic in `dtype`, which must hold all its parts exactly."""
    factors, offset = indices.linear(index)
    uniform, parts = [], []
    for atom, factor in factors.items():
        if not builder.lanes(atom.free):
            uniform.append((atom, factor))
            continue
        if isinstance(atom, Var):
            uniform.append((builder.windows[atom].start, factor))
        part = _varying(builder, atom, dtype)
        parts.append(part if factor == 1 else apply("mul", part, constant(factor, dtype)))
    rest = indices.total(uniform, offset)
    if rest is not ZERO or not parts:
        parts.append(cast(rest, dtype) if isinstance(rest, Const) else _Uniform(rest, dtype))
    while len(parts) > 1:
        parts.append(apply("add", parts.pop(-2), parts.pop()))
    return parts[0]


def ramp(slot: int | None, size: int) -> Var:
    """The position along a tile's axis, whichever variable runs there."""
    return variable("lane", f"#ramp{slot}", size)


def _varying(builder: Builder, atom: Term, dtype: str) -> Term:
    match atom:
        case Var():
            window = builder.windows[atom]
            lane = ramp(window.slot, window.size)
            builder.windows.maps[-1][lane] = Window(ZERO, window.slot, window.size)
            return Lane(lane, dtype)
        case Quotient(dividend, divisor):
            number, unit = _number(builder, dividend, dtype), constant(divisor, dtype)
            if dtype != "float32":
                return rewriter(expand)(apply("floordiv", number, unit))
            # The half keeps a quotient that is whole from rounding to just below itself.
            return apply("floor", apply("div", apply("add", number, constant(0.5, dtype)), unit))
        case Remainder(dividend, divisor):
            upper = _varying(builder, Quotient(dividend, divisor), dtype)
            multiple = apply("mul", upper, constant(divisor, dtype))
            return apply("sub", _number(builder, dividend, dtype), multiple)
        case Select(condition, chosen, otherwise):
            return select(condition, *(_number(builder, arm, dtype) for arm in (chosen, otherwise)))
        case Cast(value):
            return cast(value, dtype)
    return apply(atom.op, *(_number(builder, arg, dtype) for arg in atom.args))


def _exact_type(index: Term) -> str:
    parts = (part for part in walk(index) if part.dtype == INDEX)
    small = all(abs(bound) <= EXACT_IN_FLOAT32 for part in parts for bound in indices.bounds(part))
    return "float32" if small else "int32"


RULES: Rules = {
    Const: _mapped,
    Scalar: _mapped,
    Select: _mapped,
    Reinterpret: _mapped,
    Apply: _applied,
    Cast: _cast,
    Negative: _negative,
    Filled: _filled,
    _Uniform: _uniform,
    Lane: _lane,
}
