"""Integers that the chip's own do not hold: indices past 32 bits, and unsigned values.

Index algebra is exact, but a core computes it in int32. An unsigned value has the bits of the
signed type of its width, and differs from it only in order, division and widening.
"""

from __future__ import annotations

from functools import partial

from tileops.ir import Location, dtypes
from tileops.lower.codes import DTYPE, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, constant, rewriter, select
from tileops.lower.terms.nodes import (
    INDEX,
    Apply,
    Cast,
    Const,
    Division,
    Negative,
    Quotient,
    Reduce,
    Select,
    Sum,
    Term,
)
from tileops.lower.terms.program import Program

# Narrower ones fit in int32 as the numbers that they are.
_UNSIGNED = ("uint32", "uint64")
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


def express_integers(program: Program) -> Program:
    return program.having(
        nest.mapped(rewriter(_widened)).mapped(rewriter(partial(_signed, nest.location)))
        for nest in program.nests
    )


def _is_wide(index: Term) -> bool:
    """Whether int32 may overflow. An index that data decides is an address, and so is small."""
    return index.dtype == INDEX and not indices.fits(index, "int32") and _is_bounded(index)


def _is_bounded(index: Term) -> bool:
    if max(map(abs, indices.bounds(index))) < 2**31 - 1:
        return True
    parts = (arg for arg in index.args if arg.dtype == INDEX)
    return not isinstance(index, Cast) and all(map(_is_bounded, parts))


def _widened(term: Term) -> Term | None:
    if not any(map(_is_wide, term.args)):
        return None
    if isinstance(term, Cast):
        return cast(_in_int64(term.value), term.dtype)
    if isinstance(term, Negative):
        return apply("lt", _in_int64(term.index), constant(0, "int64"))
    # A sum or a product that fits is right even if its parts wrap.
    wraps = isinstance(term, Sum) or term.op == "mul"
    if term.dtype != INDEX or wraps or not indices.fits(term, "int32"):
        return None
    low, high = map(Const, indices.bounds(term))
    narrowed = Cast(_operation_in_int64(term), INDEX)
    return indices.extreme("min", indices.extreme("max", narrowed, low), high)


def _in_int64(index: Term) -> Term:
    wide = not isinstance(index, Const) and not indices.fits(index, "int32")
    return _operation_in_int64(index) if wide else cast(index, "int64")


def _operation_in_int64(index: Term) -> Term:
    number = partial(constant, dtype="int64")
    match index:
        case Sum():
            factors, offset = indices.linear(index)
            parts = [
                _in_int64(atom) if factor == 1 else apply("mul", _in_int64(atom), number(factor))
                for atom, factor in factors.items()
            ]
            return algebra.combined("add", [*parts, number(offset)])
        case Division(dividend, divisor):
            op = "floordiv" if isinstance(index, Quotient) else "floormod"
            return apply(op, _in_int64(dividend), number(divisor))
        case Select(condition, chosen, otherwise):
            return select(condition, _in_int64(chosen), _in_int64(otherwise))
        case Cast(value):
            return cast(value, "int64")
    return apply(index.op, *map(_in_int64, index.args))


def _signed(location: Location, term: Term) -> Term | None:
    """An operation that depends on the sign, with none of its operands unsigned."""
    operand = term.args[-1].dtype if term.args else None
    if term.op == "popcount":
        return _ones(term.args[0])
    if term.op == "clz":
        return _leading_zeros(term.args[0])
    if isinstance(term, Cast) and term.dtype in _UNSIGNED and dtypes.is_float(term.value.dtype):
        _check_width(term.dtype, "a cast from a float", location)
        least, most = (constant(limit, "int64") for limit in dtypes.integer_range(term.dtype))
        whole = apply("min", apply("max", cast(term.value, "int64"), least), most)
        return cast(whole, term.dtype)
    if operand not in _UNSIGNED:
        return None
    match term:
        case Apply("abs", (value,)):
            return value
        case Apply("lt" | "le" | "min" | "max" as op, operands) if all(map(_is_small, operands)):
            found = apply(op, *map(_bits, operands))
            return cast(found, term.dtype)
        case Apply("lt" | "le" as op, operands):
            return apply(op, *map(_ordered, operands))
        case Apply("min" | "max" as op, operands):
            return _unordered(apply(op, *map(_ordered, operands)), operand)
        case Reduce(var, count, body, "min" | "max" as by):
            return _unordered(algebra.reduce(by, var, _ordered(body), count), operand)
        case Apply("shift_right", operands):
            return _shifted(*operands)
        case Cast(value, dtype) if dtype == INDEX:
            return cast(_bits(value), INDEX)
        case Cast(value, dtype) if (
            dtypes.is_float(dtype) or dtypes.BITS[dtype] > dtypes.BITS[operand]
        ):
            _check_width(operand, "a cast to a float", location)
            return cast(_number(value), dtype)
        case Apply(op, operands) if op in _DIVISIONS:
            _check_width(operand, "a division", location)
            return cast(apply(op.replace("floor", "trunc"), *map(_number, operands)), operand)
    return None


def _check_width(dtype: str, what: str, location: Location) -> None:
    if dtype == "uint64":
        refuse(DTYPE, f"{what} in uint64 needs a wider integer than the chip has", location)


def _is_small(value: Term) -> bool:
    """Whether it is the same number as a signed integer."""
    return indices.fits(value, value.dtype.removeprefix("u"))


def _bits(value: Term) -> Term:
    return cast(value, value.dtype.removeprefix("u"))


def _number(value: Term) -> Term:
    """A uint32 as an int64."""
    return apply("bitwise_and", cast(_bits(value), "int64"), constant(2**32 - 1, "int64"))


def _ordered(value: Term) -> Term:
    """A signed value that compares as the unsigned one does."""
    return _flipped(_bits(value))


def _unordered(value: Term, dtype: str) -> Term:
    return cast(_flipped(value), dtype)


def _flipped(bits: Term) -> Term:
    return apply("bitwise_xor", bits, algebra.identity("max", bits.dtype))


def _shifted(value: Term, count: Term) -> Term:
    """The chip's shift repeats the top bit, so the copies are cleared."""
    bits, steps = _bits(value), _bits(count)
    if _is_small(value):
        return cast(apply("shift_right", bits, steps), value.dtype)
    top = apply("shift_right", algebra.identity("max", bits.dtype), steps)
    kept = apply("bitwise_not", apply("add", top, top))
    return cast(apply("bitwise_and", apply("shift_right", bits, steps), kept), value.dtype)


def _ones(value: Term) -> Term:
    """The count of set bits, summed over fields that double in width."""
    width = dtypes.BITS[value.dtype]
    dtype = "int64" if width == 64 else "int32"
    count = cast(value, dtype)
    for field in (2**level for level in range(width.bit_length() - 1)):
        mask = constant((2**width - 1) // (2**field + 1), dtype)
        upper = apply("shift_right", count, constant(field, dtype))
        count = apply("add", apply("bitwise_and", count, mask), apply("bitwise_and", upper, mask))
    return cast(count, value.dtype)


def _leading_zeros(value: Term) -> Term:
    """The bits that stay clear when each set bit spreads to all below it."""
    bits = _bits(value)
    for level in range(dtypes.BITS[value.dtype].bit_length() - 1):
        bits = apply("bitwise_or", bits, apply("shift_right", bits, constant(2**level, bits.dtype)))
    return cast(_ones(apply("bitwise_not", bits)), value.dtype)
