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
from tileops.npuir.casts import SIGNED

from . import algebra, indices
from .algebra import EXACT, apply, build, cast, constant, labelled, negate
from .program import Program, Store
from .terms import INDEX, Term, fold_parts, variable

STORAGE = {
    "bool": "int8",
    **SIGNED,
    **{name: name for name in ("int8", "int16", "int32", "int64")},
    **{name: name for name in ("float16", "bfloat16", "float32")},
}
_COMPUTED = {
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
    **dict.fromkeys(("uint8", "int8", "uint16", "int16", "uint32"), "int32"),
    "uint64": "int64",
}
_BYTES = ("int8", "uint8")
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
                Store(types.stored(store.target), types.stored(store.value), store.location)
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
    factors = (arg.args[0] if arg.op == "cast" else arg for arg in term.args)
    return term.op == "mul" and any(factor.op in ROUNDING for factor in factors)


def _is_set(number: Term) -> Term:
    return negate(apply("eq", number, constant(0, number.dtype)))


class _Types:
    def __init__(self) -> None:
        self.unrounded = cache(lambda term: labelled(self._unrounded(term), term.label))
        self.value = cache(self._value)
        self.stored = cache(self._stored)

    def _stored(self, term: Term) -> Term:
        """The term as memory holds it."""
        storage = STORAGE[term.dtype]
        if term.op == "load":
            return build("load", storage, [self.value(arg) for arg in term.args], term.data)
        if term.op == "const":
            return constant(term.data, storage)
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
        if term.op in EXACT:
            return labelled(build(term.op, "float32", [*map(self.value, term.args)]), term.label)
        if term.op in ("var", "result", "parameter"):
            return self.unrounded(term)
        return cast(self.stored(term), "float32")

    def _held(self, term: Term) -> Term:
        """A value that crosses iterations or lanes. A mask does so as a number."""
        return cast(self.value(term), "float32") if term.dtype == "bool" else self.value(term)

    def _unrounded(self, term: Term) -> Term:
        """The term in the type that it is computed in, before it is rounded or wrapped."""
        dtype = _COMPUTED.get(term.dtype, term.dtype)
        holder = "float32" if dtype == "bool" else dtype
        match term.op:
            case "const":
                return constant(term.data, dtype)
            case "parameter":
                return cast(term, dtype)
            case "var" if dtype == INDEX:
                return term
            case "load" if dtype == "bool":
                return _is_set(cast(self.stored(term), "float16"))
            case "load":
                return cast(self.stored(term), dtype)
            case "rounded":
                return self.value(term.args[0])
            case "cast":
                return self._converted(term.args[0], term.dtype, dtype)
            case "eq" if term.args[0].dtype in _BYTES:
                return apply("eq", *(cast(self.stored(arg), "float16") for arg in term.args))
            case "lt" | "le" if term.args[0].dtype in (*_BYTES, "int16", "uint16"):
                return apply(term.op, *(cast(self.value(arg), "float32") for arg in term.args))
            case "fold":
                held, initial, updates = fold_parts(term)
                parts = ([*map(self._held, part)] for part in (initial, updates))
                count = self.value(term.args[1])
                return algebra.fold(term.args[0], count, [*map(_state, held)], *parts)
            case "var":
                number = _state(term)
            case "result":
                number = algebra.result(self.value(term.args[0]), term.data)
            case "reduce":
                args = (term.args[0], self.value(term.args[1]), self._held(term.args[2]))
                number = build(term.op, holder, args, _OVER_CONDITIONS.get(term.data, term.data))
            case _:
                chained = term.op in (_ROUNDED_LATE if dtype == "float32" else _WRAPPED_LATE)
                operands = [
                    self.unrounded(arg) if chained and not _is_multiple(arg) else self.value(arg)
                    for arg in term.args
                ]
                return build(term.op, dtype, operands, term.data)
        return apply("lt", constant(0.5, holder), number) if dtype == "bool" else number

    def _converted(self, source: Term, dtype: str, computed: str) -> Term:
        value = self.value(source)
        if dtypes.is_float(dtype):
            return cast(cast(value, dtype), computed)
        if value.dtype == "int64" and dtype != INDEX:
            value = _wrapped(value, computed)
        return cast(value, computed)


def _state(var: Term) -> Term:
    dtype = "float32" if var.dtype == "bool" else _COMPUTED.get(var.dtype, var.dtype)
    return variable(var.name, var.identity, 0, dtype)
