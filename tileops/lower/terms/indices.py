"""Index arithmetic in a canonical form: sums of atoms, simplified by their ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import gcd, prod

from tileops.ir import dtypes, strides

from .nodes import (
    FALSE,
    INDEX,
    TRUE,
    ZERO,
    Apply,
    Cast,
    Const,
    Counter,
    Division,
    Load,
    Negative,
    Quotient,
    Remainder,
    Select,
    Size,
    Sum,
    Tensor,
    Term,
    Var,
    remembered,
)

Linear = dict[Term, int]
# A bound past this says only that data decides the value.
UNKNOWN = 2**30


def linear(term: Term) -> tuple[Linear, int]:
    """The factor of each atom, and the constant."""
    if isinstance(term, Const):
        return {}, term.value
    if isinstance(term, Sum):
        return dict(zip(term.atoms, term.factors, strict=True)), term.constant
    return {term: 1}, 0


def bounds(term: Term) -> tuple[int, int]:
    """The least and the greatest value that an integer term may take."""
    if term.bounds is None:
        term.bounds = _bounds(term)
    return term.bounds


def _bounds(term: Term) -> tuple[int, int]:
    if isinstance(term, Const):
        return term.value, term.value
    if term.dtype == "bool":
        return 0, 1
    widest = dtypes.integer_range("int32" if term.dtype == INDEX else term.dtype)
    match term:
        case Var(extent=extent) | Counter(extent=extent) if term.dtype == INDEX:
            return 0, extent - 1
        case Size(capacity=capacity):
            return 1, capacity
        case Sum():
            return _span(*linear(term))
        case Quotient(dividend, divisor):
            low, high = bounds(dividend)
            return low // divisor, high // divisor
        case Remainder(_, divisor):
            return 0, divisor - 1
        case Apply("min" | "max" as op, operands):
            pick = min if op == "min" else max
            lows, highs = zip(*map(bounds, operands), strict=True)
            return pick(lows), pick(highs)
        case Select(_, chosen, otherwise):
            lows, highs = zip(bounds(chosen), bounds(otherwise), strict=True)
            return min(lows), max(highs)
        case Apply("mul", (left, right)) if term.dtype == INDEX:
            corners = [a * b for a in bounds(left) for b in bounds(right)]
            return min(corners), max(corners)
        case Apply("bitwise_and" | "bitwise_or" | "bitwise_xor" as op, operands):
            lows, highs = zip(*map(bounds, operands), strict=True)
            if op == "bitwise_and" and lows[1] >= 0:
                return 0, highs[1]
            if min(lows) >= 0:
                return 0, 2 ** max(highs).bit_length() - 1
        case Apply("shift_right", (value, Const(count))) if count >= 0:
            low, high = bounds(value)
            return low >> count, high >> count
        case Cast(value) if not dtypes.is_float(value.dtype):
            low, high = bounds(value)
            if widest[0] <= low and high <= widest[1]:
                return low, high
            if term.dtype == INDEX and value.dtype == "int64":
                # It saturates.
                return min(max(low, widest[0]), widest[1]), max(min(high, widest[1]), widest[0])
    return widest


def _span(factors: Linear, constant: int) -> tuple[int, int]:
    low = high = constant
    for atom, factor in factors.items():
        least, most = bounds(atom)
        low += factor * (least if factor > 0 else most)
        high += factor * (most if factor > 0 else least)
    return low, high


def within(term: Term, size: int) -> bool:
    low, high = bounds(term)
    return low >= 0 and high < size


def fits(term: Term, dtype: str) -> bool:
    (low, high), (least, most) = bounds(term), dtypes.integer_range(dtype)
    return least <= low and high <= most


def from_data(*terms: Term) -> list[Cast]:
    """The parts of these indices that are read or computed, and not counted."""
    casts = [term for term in terms if isinstance(term, Cast)]
    rest = [arg for term in terms if not isinstance(term, Cast) for arg in term.args]
    return casts + from_data(*dict.fromkeys(rest)) if rest else casts


def total(parts: Iterable[tuple[Term, int]], constant: int = 0) -> Term:
    """The sum of term * factor over the parts."""
    factors, constant = _collect(parts, constant)
    if len(factors) > 1 and any(isinstance(atom, Remainder) for atom in factors):
        factors, constant = _recombined(factors, constant)
    if not factors:
        return Const(constant)
    atoms = sorted(factors, key=lambda atom: (-abs(factors[atom]), atom.rank))
    if len(atoms) == 1 and factors[atoms[0]] == 1 and constant == 0:
        return atoms[0]
    return Sum(tuple(atoms), tuple(factors[atom] for atom in atoms), constant)


def _collect(parts: Iterable[tuple[Term, int]], constant: int) -> tuple[Linear, int]:
    factors: Linear = {}
    for term, scale in parts:
        inner, offset = linear(term)
        constant += scale * offset
        for atom, factor in inner.items():
            least, most = bounds(atom)
            if least == most:
                constant += scale * factor * least
            else:
                factors[atom] = factors.get(atom, 0) + scale * factor
    return {atom: factor for atom, factor in factors.items() if factor}, constant


def _recombined(factors: Linear, constant: int) -> tuple[Linear, int]:
    """Join digits again: x // d * d + x % d is x."""
    for atom, factor in factors.items():
        if not isinstance(atom, Remainder):
            continue
        value, divisor = atom.dividend, atom.divisor
        upper = quotient(value, divisor)
        candidates = [[(value, factor), (upper, -factor * divisor)]]
        for other, scale in factors.items():
            if (
                isinstance(other, Remainder)
                and scale == factor * divisor
                and other.dividend is upper
            ):
                candidates.append(
                    [(other, -scale), (remainder(value, divisor * other.divisor), factor)]
                )
            # Less its upper digits, a remainder is its lower ones.
            unit = -scale // factor
            if unit > 1 and scale == -factor * unit and divisor % unit == 0:
                candidates.append([(quotient(atom, unit), -scale), (remainder(atom, unit), factor)])
        for parts in candidates:
            joined = _collect([*factors.items(), (atom, -factor), *parts], constant)
            if _divisions(joined[0]) < _divisions(factors):
                return _recombined(*joined)
    return factors, constant


def _divisions(factors: Linear) -> int:
    return sum(isinstance(atom, Division) for atom in factors)


def plus(left: Term, right: Term | int, factor: int = 1) -> Term:
    """left + right * factor"""
    return total([(left, 1), (Const(right) if isinstance(right, int) else right, factor)])


def times(term: Term, factor: int) -> Term:
    return total([(term, factor)])


def multiplied(left: Term, right: Term) -> Term:
    """A product of indices, with their common factors outside, where a sum can see them."""
    units = [gcd(offset, *factors.values()) or 1 for factors, offset in map(linear, (left, right))]
    first, second = map(quotient, (left, right), units)
    return times(Apply("mul", (first, second), INDEX), prod(units))


def _multiples(term: Term, divisor: int) -> tuple[Term, Term]:
    """Split into (upper, rest) with term == upper * divisor + rest."""
    factors, constant = linear(term)
    whole = [(atom, factor // divisor) for atom, factor in factors.items() if factor % divisor == 0]
    rest = {atom: factor for atom, factor in factors.items() if factor % divisor}
    least = _span(rest, constant)[0]
    carried = (constant if least < -UNKNOWN else least) // divisor
    return total(whole, carried), total(rest.items(), constant - carried * divisor)


def _coarser(term: Term, divisor: int) -> tuple[int, Term, Term] | None:
    """A unit that divides `divisor`, with term == upper * unit + rest and 0 <= rest < unit."""
    unit = divisor
    for factor in sorted(linear(term)[0].values(), key=abs, reverse=True):
        unit = gcd(unit, factor)
        if unit == 1:
            break
        upper, rest = _multiples(term, unit)
        if within(rest, unit):
            return unit, upper, rest
    return None


@remembered
def quotient(term: Term, divisor: int) -> Term:
    if divisor == 1:
        return term
    upper, rest = _multiples(term, divisor)
    if within(rest, divisor):
        return upper
    if found := _coarser(rest, divisor):
        return plus(upper, quotient(found[1], divisor // found[0]))
    if isinstance(rest, Quotient):
        return plus(upper, quotient(rest.dividend, rest.divisor * divisor))
    if isinstance(rest, Remainder) and rest.divisor % divisor == 0:
        return plus(upper, remainder(quotient(rest.dividend, divisor), rest.divisor // divisor))
    return plus(upper, Quotient(rest, divisor))


@remembered
def remainder(term: Term, divisor: int) -> Term:
    rest = _multiples(term, divisor)[1]
    if within(rest, divisor):
        return rest
    if found := _coarser(rest, divisor):
        unit, upper, lower = found
        return plus(lower, remainder(upper, divisor // unit), unit)
    if isinstance(rest, Remainder) and rest.divisor % divisor == 0:
        return remainder(rest.dividend, divisor)
    return Remainder(rest, divisor)


def extreme(op: str, left: Term, right: Term) -> Term:
    """`op` is "min" or "max"."""
    low, high = bounds(plus(left, right, -1))
    if high <= 0 or low >= 0:
        return left if (high <= 0) == (op == "min") else right
    return Apply(op, (left, right), INDEX)


def clamp(term: Term, size: Term | int) -> Term:
    return extreme("min", extreme("max", term, ZERO), plus(Const(-1), size))


@remembered
def negative(term: Term) -> Term:
    """The condition term < 0."""
    low, high = bounds(term)
    if high < 0 or low >= 0:
        return TRUE if high < 0 else FALSE
    factors, constant = linear(term)
    # Digits too small to change the outcome drop out: 8 * i + j < 24 is i < 3.
    if found := _coarser(term, 0):
        return negative(found[1])
    if len(factors) == 1:
        ((atom, factor),) = factors.items()
        if isinstance(atom, Quotient) and factor == 1:
            return negative(plus(atom.dividend, constant * atom.divisor))
        if isinstance(atom, Quotient) and factor == -1:
            return negative(total([(atom.dividend, -1)], (constant + 1) * atom.divisor - 1))
    return Negative(term)


def less(left: Term, right: Term | int) -> Term:
    return negative(plus(left, right, -1))


def is_addressable(shape: Sequence[int]) -> bool:
    """Coordinates and strides are int32. The back end makes addresses of them in 64 bits."""
    return max((*shape, *strides(shape)), default=0) < 2**31


def flatten(coordinates: Sequence[Term], shape: Sequence[int]) -> Term:
    return total(zip(coordinates, strides(shape), strict=True))


def unflatten(offset: Term, shape: Sequence[int]) -> list[Term]:
    steps = zip(strides(shape), shape, strict=True)
    return [remainder(quotient(offset, step), size) for step, size in steps]


def extents(tensor: Tensor, shape: Sequence[int]) -> list[Term] | None:
    """The tensor's run-time size in this shape. None unless each varying axis begins one of its."""
    found: list[Term] = [*map(Const, shape)]
    spans = {
        size * step: (axis, step)
        for axis, (size, step) in enumerate(zip(shape, strides(shape), strict=True))
        if size > 1
    }
    for own, size in tensor.varying:
        unit = strides(tensor.shape)[own]
        axis, step = spans.get(unit * size.capacity, (None, 1))
        if axis is None or unit % step:
            return None
        found[axis] = times(size.index, unit // step)
    return found


def load(tensor: Tensor, dtype: str, coordinates: Sequence[Term], shape: Sequence[int]) -> Load:
    """An element of a tensor. An axis stays apart only while its coordinate may leave it.

    So does the one after rows that start where data says: a copy can clamp only a whole row.
    """
    merged: list[Term] = [ZERO]
    sizes = [1]
    for coordinate, size in zip(coordinates, shape, strict=True):
        if size == 1:
            continue
        if sizes[-1] == 1 or (within(coordinate, size) and not _is_offset(merged[-1], sizes[-1])):
            merged[-1], sizes[-1] = plus(coordinate, merged[-1], size), sizes[-1] * size
        else:
            merged.append(coordinate)
            sizes.append(size)
    return Load(tensor, tuple(sizes), tuple(merged), dtype)


def _is_offset(coordinate: Term, size: int) -> bool:
    if within(coordinate, size):
        return False
    kinds = {
        bool(from_data(atom)) for atom in linear(coordinate)[0] if atom.free or from_data(atom)
    }
    return len(kinds) == 2


def moved(element: Load, coordinates: Iterable[Term]) -> Load:
    return load(element.tensor, element.dtype, [*coordinates], element.shape)


@remembered
def address(element: Load) -> Term:
    """The offset of a load in its tensor."""
    return flatten(element.at, element.shape)


def are_digits(axes: Iterable[tuple[int, int]]) -> bool:
    """Whether each of these (stride, extent) steps further than all the shorter ones reach."""
    reach = 0
    for step, extent in sorted((abs(step), extent) for step, extent in axes):
        if step <= reach:
            return False
        reach += step * (extent - 1)
    return True


def stride(term: Term, var: Var) -> int | None:
    """How far the term moves for each step of `var`, or None if that varies."""
    factors = linear(term)[0]
    steady = all(atom is var or var not in atom.free for atom in factors)
    return factors.get(var, 0) if steady else None
