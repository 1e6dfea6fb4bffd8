"""Index arithmetic in a canonical form: sums of atoms, simplified by their ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import gcd, prod

from tileops.ir import dtypes

from .terms import FALSE, INDEX, TRUE, ZERO, Tensor, Term, literal, make

Linear = dict[Term, int]
DIVISIONS = ("quotient", "remainder")


def linear(term: Term) -> tuple[Linear, int]:
    """The factor of each atom, and the constant."""
    if term.op == "const":
        return {}, term.data
    if term.op == "sum":
        return dict(zip(term.args, term.data[0], strict=True)), term.data[1]
    return {term: 1}, 0


def bounds(term: Term) -> tuple[int, int]:
    """The least and the greatest value that an integer term may take."""
    if term.bounds is None:
        term.bounds = _bounds(term)
    return term.bounds


def _bounds(term: Term) -> tuple[int, int]:
    if term.op == "const":
        return term.data, term.data
    if term.dtype == "bool":
        return 0, 1
    widest = dtypes.integer_range("int32" if term.dtype == INDEX else term.dtype)
    match term.op:
        case "var" if term.dtype == INDEX:
            return 0, term.extent - 1
        case "sum":
            return _span(*linear(term))
        case "quotient":
            low, high = bounds(term.args[0])
            return low // term.data, high // term.data
        case "remainder":
            return 0, term.data - 1
        case "min" | "max":
            pick = min if term.op == "min" else max
            lows, highs = zip(*map(bounds, term.args), strict=True)
            return pick(lows), pick(highs)
        case "select":
            lows, highs = zip(*map(bounds, term.args[1:]), strict=True)
            return min(lows), max(highs)
        case "mul" if term.dtype == INDEX:
            corners = [a * b for a in bounds(term.args[0]) for b in bounds(term.args[1])]
            return min(corners), max(corners)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            lows, highs = zip(*map(bounds, term.args), strict=True)
            if term.op == "bitwise_and" and lows[1] >= 0:
                return 0, highs[1]
            if min(lows) >= 0:
                return 0, 2 ** max(highs).bit_length() - 1
        case "cast" if not dtypes.is_float(term.args[0].dtype):
            low, high = bounds(term.args[0])
            if widest[0] <= low and high <= widest[1]:
                return low, high
            if term.dtype == INDEX and term.args[0].dtype == "int64":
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


def from_data(*terms: Term) -> list[Term]:
    """The parts of these indices that are read or computed, and not counted."""
    casts = [term for term in terms if term.op == "cast"]
    rest = [arg for term in terms if term.op != "cast" for arg in term.args]
    return casts + from_data(*dict.fromkeys(rest)) if rest else casts


def total(parts: Iterable[tuple[Term, int]], constant: int = 0) -> Term:
    """The sum of term * factor over the parts."""
    factors, constant = _collect(parts, constant)
    if len(factors) > 1 and any(atom.op == "remainder" for atom in factors):
        factors, constant = _recombined(factors, constant)
    if not factors:
        return literal(constant)
    atoms = sorted(factors, key=lambda atom: (-abs(factors[atom]), atom.rank))
    if len(atoms) == 1 and factors[atoms[0]] == 1 and constant == 0:
        return atoms[0]
    return make("sum", INDEX, atoms, (tuple(factors[atom] for atom in atoms), constant))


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
        if atom.op != "remainder":
            continue
        value, divisor = atom.args[0], atom.data
        upper = quotient(value, divisor)
        candidates = [[(value, factor), (upper, -factor * divisor)]]
        for other, scale in factors.items():
            if other.op == "remainder" and scale == factor * divisor and other.args[0] is upper:
                candidates.append(
                    [(other, -scale), (remainder(value, divisor * other.data), factor)]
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
    return sum(atom.op in DIVISIONS for atom in factors)


def plus(left: Term, right: Term | int, factor: int = 1) -> Term:
    """left + right * factor"""
    return total([(left, 1), (literal(right) if isinstance(right, int) else right, factor)])


def times(term: Term, factor: int) -> Term:
    return total([(term, factor)])


def _multiples(term: Term, divisor: int) -> tuple[Term, Term]:
    """Split into (upper, rest) with term == upper * divisor + rest."""
    factors, constant = linear(term)
    whole = [(atom, factor // divisor) for atom, factor in factors.items() if factor % divisor == 0]
    rest = {atom: factor for atom, factor in factors.items() if factor % divisor}
    carried = _span(rest, constant)[0] // divisor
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


def quotient(term: Term, divisor: int) -> Term:
    if divisor == 1:
        return term
    upper, rest = _multiples(term, divisor)
    if within(rest, divisor):
        return upper
    if found := _coarser(rest, divisor):
        return plus(upper, quotient(found[1], divisor // found[0]))
    if rest.op == "quotient":
        return plus(upper, quotient(rest.args[0], rest.data * divisor))
    if rest.op == "remainder" and rest.data % divisor == 0:
        return plus(upper, remainder(quotient(rest.args[0], divisor), rest.data // divisor))
    return plus(upper, make("quotient", INDEX, (rest,), divisor))


def remainder(term: Term, divisor: int) -> Term:
    rest = _multiples(term, divisor)[1]
    if within(rest, divisor):
        return rest
    if found := _coarser(rest, divisor):
        unit, upper, lower = found
        return plus(lower, remainder(upper, divisor // unit), unit)
    if rest.op == "remainder" and rest.data % divisor == 0:
        return remainder(rest.args[0], divisor)
    return make("remainder", INDEX, (rest,), divisor)


def extreme(op: str, left: Term, right: Term) -> Term:
    """`op` is "min" or "max"."""
    low, high = bounds(plus(left, right, -1))
    if high <= 0 or low >= 0:
        return left if (high <= 0) == (op == "min") else right
    return make(op, INDEX, (left, right))


def clamp(term: Term, size: int) -> Term:
    return extreme("min", extreme("max", term, ZERO), literal(size - 1))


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
        if atom.op == "quotient" and factor == 1:
            return negative(plus(atom.args[0], constant * atom.data))
        if atom.op == "quotient" and factor == -1:
            return negative(total([(atom.args[0], -1)], (constant + 1) * atom.data - 1))
    return make("negative", "bool", (term,))


def less(left: Term, right: Term | int) -> Term:
    return negative(plus(left, right, -1))


def strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten(coordinates: Sequence[Term], shape: Sequence[int]) -> Term:
    return total(zip(coordinates, strides(shape), strict=True))


def unflatten(offset: Term, shape: Sequence[int]) -> list[Term]:
    steps = zip(strides(shape), shape, strict=True)
    return [remainder(quotient(offset, step), size) for step, size in steps]


def load(tensor: Tensor, dtype: str, coordinates: Sequence[Term], shape: Sequence[int]) -> Term:
    """An element of a tensor. An axis stays apart only while its coordinate may leave it."""
    merged, sizes = [ZERO], [1]
    for coordinate, size in zip(coordinates, shape, strict=True):
        if size == 1:
            continue
        if within(coordinate, size) or sizes[-1] == 1:
            merged[-1], sizes[-1] = plus(coordinate, merged[-1], size), sizes[-1] * size
        else:
            merged.append(coordinate)
            sizes.append(size)
    return make("load", dtype, merged, (tensor, tuple(sizes)))


def address(element: Term) -> Term:
    """The offset of a load in its tensor."""
    return flatten(element.args, element.data[1])


def are_digits(axes: Iterable[tuple[int, int]]) -> bool:
    """Whether each of these (stride, extent) steps further than all the shorter ones reach."""
    reach = 0
    for step, extent in sorted((abs(step), extent) for step, extent in axes):
        if step <= reach:
            return False
        reach += step * (extent - 1)
    return True


def stride(term: Term, var: Term) -> int | None:
    """How far the term moves for each step of `var`, or None if that varies."""
    factors = linear(term)[0]
    steady = all(atom is var or var not in atom.free for atom in factors)
    return factors.get(var, 0) if steady else None
