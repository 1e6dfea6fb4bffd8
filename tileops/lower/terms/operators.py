"""From the IR's scalar operators to terms. Integer arithmetic on indices stays exact algebra."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from . import indices
from .algebra import apply, cast, either, every, negate, rounded, select
from .indices import bounds, less, plus
from .nodes import INDEX, Cast, Const, Load, Negative, Term

INDEX_DTYPES = ("int32", "int64")
CONNECTIVES = ("and", "or", "not")

# Each comparison as (lt, le or eq, whether the operands swap, whether the outcome is negated).
_COMPARISONS = {
    "lt": ("lt", False, False),
    "le": ("le", False, False),
    "gt": ("lt", True, False),
    "ge": ("le", True, False),
    "eq": ("eq", False, False),
    "ne": ("eq", False, True),
}
_ON_INDICES: dict[str, Callable[..., Term]] = {
    "add": plus,
    "sub": lambda a, b: plus(a, b, -1),
    "neg": lambda a: indices.times(a, -1),
    "abs": lambda a: apply("max", a, indices.times(a, -1)),
    "lt": less,
    "le": lambda a, b: less(a, plus(b, 1)),
    "eq": lambda a, b: every(less(a, plus(b, 1)), less(b, plus(a, 1))),
}
_BY_CONSTANT: dict[str, Callable[[Term, int], Term]] = {
    "floordiv": indices.quotient,
    "floormod": indices.remainder,
    "shift_left": lambda a, bits: indices.times(a, 2**bits),
    "shift_right": lambda a, bits: indices.quotient(a, 2**bits),
}
_ON_CONDITIONS: dict[str, Callable[..., Term]] = {
    "and": every,
    "bitwise_and": every,
    "min": every,
    "mul": every,
    "or": either,
    "bitwise_or": either,
    "max": either,
    "add": either,
    "not": negate,
    "bitwise_not": negate,
    "bitwise_xor": lambda a, b: select(a, negate(b), b),
    "eq": lambda a, b: select(a, b, negate(b)),
    "lt": lambda a, b: every(negate(a), b),
    "le": lambda a, b: either(negate(a), b),
}
_ROUNDING_DOWN = {"truncdiv": "floordiv", "truncmod": "floormod"}


def operate(op: str, args: Sequence[Term], dtype: str) -> Term:
    """`dtype` is the IR's type for the operands."""
    if op in _COMPARISONS:
        op, swapped, negated = _COMPARISONS[op]
        outcome = _operate(op, args[::-1] if swapped else args, dtype)
        return negate(outcome) if negated else outcome
    return _operate(op, args, dtype)


def _operate(op: str, args: Sequence[Term], dtype: str) -> Term:
    if dtype == "bool" and op in _ON_CONDITIONS:
        return _ON_CONDITIONS[op](*args)
    exact = on_indices(op, args) if all(arg.dtype == INDEX for arg in args) else None
    if exact and indices.fits(exact, dtype):
        return exact
    return apply(op, *(cast(arg, dtype) for arg in args))


def on_indices(op: str, args: Sequence[Term]) -> Term | None:
    if op in _ON_INDICES:
        return _ON_INDICES[op](*args)
    if op in ("mul", "min", "max"):
        return apply(op, *args)
    if op in _ROUNDING_DOWN and bounds(args[0])[0] >= 0:
        op = _ROUNDING_DOWN[op]
    last = args[-1]
    number = last.value if isinstance(last, Const) else None
    if number is None or number < 0:
        return None
    if op in _BY_CONSTANT and (number or op.startswith("shift")):
        return _BY_CONSTANT[op](args[0], number)
    if op in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        common = _masked(args[0], number)
        excess = 2 if op == "bitwise_xor" else 1
        return common if op == "bitwise_and" else plus(plus(args[0], number), common, -excess)
    return None


def _masked(value: Term, mask: int) -> Term:
    """value & mask, as the sum of the mask's runs of ones."""
    parts = []
    while mask:
        lowest = mask & -mask
        run = mask & ~(mask + lowest)
        parts.append(
            (indices.remainder(indices.quotient(value, lowest), run // lowest + 1), lowest)
        )
        mask -= run
    return indices.total(parts)


def convert(value: Term, dtype: str) -> Term:
    """A cast that keeps an index an index."""
    if dtype == "bool" and value.dtype != "bool":
        zero = cast(Const(0), value.dtype)
        return operate("ne", (value, zero), "int64" if value.dtype == INDEX else value.dtype)
    if value.dtype == INDEX and dtype in INDEX_DTYPES and indices.fits(value, dtype):
        return value
    return rounded(cast(value, dtype))


def as_index(value: Term) -> Term:
    """An integer as an address. What is computed from it is then simplified as algebra."""
    if value.dtype in INDEX_DTYPES and value.op in ("add", "sub", "mul"):
        exact = on_indices(value.op, [as_index(arg) for arg in value.args])
        if exact and _is_safe(exact, value.dtype):
            return exact
    elif (
        isinstance(value, Cast)
        and value.dtype != INDEX
        and value.value.dtype in (INDEX, *INDEX_DTYPES)
    ):
        source = value.value
        if isinstance(source, Load) or indices.fits(source, value.dtype):
            return as_index(source)
    return cast(value, INDEX)


def _is_safe(address: Term, dtype: str) -> bool:
    """Large parts may cancel or wrap to a small address, which algebra in int32 would miss."""
    data = indices.from_data(address)
    if not data:
        return indices.fits(address, dtype)
    factors, constant = indices.linear(address)
    small = all(abs(number) < 2**30 for number in (constant, *factors.values()))
    return small and (dtype == "int32" or len(data) == 1)


def choose(condition: Term, chosen: Term, otherwise: Term, dtype: str) -> Term:
    """A select, which is an index if everything in it is."""
    exact = chosen.dtype == otherwise.dtype == INDEX and is_of_indices(condition)
    arms = (chosen, otherwise) if exact else (cast(chosen, dtype), cast(otherwise, dtype))
    return select(condition, *arms)


def is_of_indices(condition: Term) -> bool:
    connective = condition.op in CONNECTIVES and all(map(is_of_indices, condition.args))
    return connective or isinstance(condition, Negative | Const)
