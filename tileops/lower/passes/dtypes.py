"""Compute in the types that the vector unit has.

Floats are computed in float32. A chain of half-precision arithmetic rounds once, where its result
is used as a half. Narrower integers are computed in int32 and wrapped. In memory, bool is int8 and
an unsigned type is the signed one of its width.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from tileops.ir import dtypes
from tileops.ir.build import MATH, ROUNDING
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import EXACT, apply, cast, constant, labelled, negate, rebuilt
from tileops.lower.terms.nodes import (
    INDEX,
    Apply,
    Cast,
    Const,
    Fold,
    Load,
    Reduce,
    Result,
    Rounded,
    Scalar,
    Select,
    Term,
    Var,
    variable,
)
from tileops.lower.terms.program import Program, Store

STORAGE = {
    "bool": "int8",
    **{name: name.removeprefix("u") for name in (*dtypes.SIGNED, *dtypes.UNSIGNED)},
    **{name: name for name in algebra.FLOATS},
}
_COMPUTED = {
    **dict.fromkeys(algebra.NARROW_FLOATS, "float32"),
    **dict.fromkeys(("uint8", "int8", "uint16", "int16", "uint32"), "int32"),
    "uint64": "int64",
}
_BYTES = ("int8", "uint8")
_NARROW = (*_BYTES, "int16", "uint16")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
_WRAPPED_LATE = ("add", "sub", "mul", *_BITWISE)
_ROUNDED_LATE = ("add", "sub", "mul", "div", *EXACT, *MATH)
_OVER_CONDITIONS = {"and": "min", "or": "max"}


def legalise_dtypes(program: Program) -> Program:
    types = _Types()
    return program.having(
        replace(
            nest,
            guard=types.value(nest.guard),
            stores=tuple(
                Store(types.element(store.target), types.stored(store.value), store.location)
                for store in nest.stores
            ),
        )
        for nest in program.nests
    )


def _wrapped(value: Term, dtype: str) -> Term:
    """An integer after it has overflowed the narrower `dtype`."""
    if indices.fits(value, dtype) or dtypes.BITS[dtype] == dtypes.BITS[value.dtype]:
        return value
    least, most = dtypes.integer_range(dtype)
    mask, bias = constant(most - least, value.dtype), constant(least, value.dtype)
    if least == 0:
        return apply("bitwise_and", value, mask)
    return apply("add", apply("bitwise_and", apply("sub", value, bias), mask), bias)


def _is_multiple(term: Term) -> bool:
    """Whether it is like floor(a / b) * b, which is meant to cancel: then its rounding shows."""
    factors = (arg.value if isinstance(arg, Cast) else arg for arg in term.args)
    return term.op == "mul" and any(factor.op in ROUNDING for factor in factors)


def _is_set(number: Term) -> Term:
    return negate(apply("eq", number, constant(0, number.dtype)))


class _Types:
    def __init__(self) -> None:
        self.unrounded = cache(lambda term: labelled(self._unrounded(term), term.label))
        self.value = cache(self._value)
        self.stored = cache(self._stored)

    def element(self, load: Load) -> Load:
        at = [*map(self.value, load.at)]
        return indices.load(load.tensor, STORAGE[load.dtype], at, load.shape)

    def _stored(self, term: Term) -> Term:
        """The term as memory holds it."""
        storage = STORAGE[term.dtype]
        if isinstance(term, Load):
            return self.element(term)
        if isinstance(term, Const):
            return constant(term.value, storage)
        if term.dtype in _BYTES and term.op in _BITWISE:
            return apply(term.op, *map(self.stored, term.args))
        value = self.unrounded(term)
        if dtypes.is_integer(term.dtype) and term.dtype in _COMPUTED:
            value = _wrapped(value, storage)
        return cast(value, storage)

    def _value(self, term: Term) -> Term:
        """The exact value of the term, in the type that it is computed in."""
        if term.dtype not in _COMPUTED:
            return self.unrounded(term)
        if dtypes.is_integer(term.dtype):
            return _wrapped(self.unrounded(term), term.dtype)
        if algebra.is_exact(term):
            return labelled(rebuilt(term, map(self.value, term.args)), term.label)
        if isinstance(term, Var | Result | Scalar):
            return self.unrounded(term)
        return cast(self.stored(term), "float32")

    def _held(self, term: Term) -> Term:
        """A value that crosses iterations or lanes. A mask does so as a number."""
        return cast(self.value(term), "float32") if term.dtype == "bool" else self.value(term)

    def _unrounded(self, term: Term) -> Term:
        """The term in the type that it is computed in, before it is rounded or wrapped."""
        dtype = _COMPUTED.get(term.dtype, term.dtype)
        holder = "float32" if dtype == "bool" else dtype
        number: Term
        match term:
            case Const(value):
                return constant(value, dtype)
            case Scalar():
                return cast(term, dtype)
            case Var() if dtype == INDEX:
                return term
            case Load() if dtype == "bool":
                return _is_set(cast(self.stored(term), "float16"))
            case Load():
                return cast(self.stored(term), dtype)
            case Rounded(value):
                return self.value(value)
            case Cast(value):
                return self._converted(value, term.dtype, dtype)
            case Apply("eq", operands) if operands[0].dtype in _BYTES:
                return apply("eq", *(cast(self.stored(each), "float16") for each in operands))
            case Apply("lt" | "le" as op, operands) if operands[0].dtype in _NARROW:
                return apply(op, *(cast(self.value(each), "float32") for each in operands))
            case Fold(var, count, states, initial, updates):
                parts = ([*map(self._held, part)] for part in (initial, updates))
                return algebra.fold(var, self.value(count), [*map(_state, states)], *parts)
            case Var():
                number = _state(term)
            case Result(fold, position):
                number = algebra.result(self.value(fold), position)
            case Reduce(var, count, body, by):
                by = _OVER_CONDITIONS.get(by, by)
                number = algebra.reduce(by, var, self._held(body), self.value(count))
            case _:
                chained = term.op in _WRAPPED_LATE
                if dtype == "float32":
                    chained = isinstance(term, Select) or term.op in _ROUNDED_LATE
                operands = tuple(
                    self.unrounded(arg) if chained and not _is_multiple(arg) else self.value(arg)
                    for arg in term.args
                )
                return rebuilt(term, operands)
        return apply("lt", constant(0.5, holder), number) if dtype == "bool" else number

    def _converted(self, source: Term, dtype: str, computed: str) -> Term:
        value = self.value(source)
        if dtypes.is_float(dtype):
            return cast(cast(value, dtype), computed)
        if value.dtype == "int64" and dtype != INDEX:
            value = _wrapped(value, computed)
        return cast(value, computed)


def _state(var: Var) -> Var:
    dtype = "float32" if var.dtype == "bool" else _COMPUTED.get(var.dtype, var.dtype)
    return variable(var.name, var.identity, 0, dtype)
