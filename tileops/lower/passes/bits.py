"""Uses of `reinterpret` that arithmetic can stand in for. No vector instruction has its effect.

Kernels take the largest magnitude by comparing bits as integers, since a GPU's `max` drops a NaN
and the bits of a NaN rank highest. The chip's `max` keeps a NaN, so there the floats themselves do.
"""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from tileops.ir import Location, dtypes
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.terms import algebra, indices
from tileops.lower.terms.algebra import apply, cast, constant, rewriter
from tileops.lower.terms.nodes import Apply, Const, Reduce, Reinterpret, Select, Term, find
from tileops.lower.terms.program import Program

_FRACTION_BITS = 23


def reinterpreted(value: Term, dtype: str, location: Location) -> Term:
    """The bits of a magnitude are kept as a term, until `compare_magnitudes` sees their use."""
    if dtypes.is_integer(value.dtype) and dtypes.is_integer(dtype):
        return cast(value, dtype)
    term = Reinterpret(value, dtype, location)
    if (value.dtype, dtype) == ("int32", "float32"):
        return _counted(value) or term
    if (value.op, value.dtype, dtype) != ("abs", "float32", "int32"):
        _refuse(term)
    return term


def _refuse(term: Reinterpret) -> NoReturn:
    message = f"`reinterpret` from {term.value.dtype} to {term.dtype} has no vector form"
    refuse(CONSTRUCT, message, term.location)


def _float(bits: int) -> float:
    return float(np.int32(bits).view(np.float32))


def _counted(bits: Term) -> Term | None:
    """A small integer added to a float's bits counts units of its last place."""
    match bits:
        case Apply("add", (count, Const(base))):
            pass
        case _:
            return None
    exponents = {(base + each) >> _FRACTION_BITS for each in (0, *indices.bounds(count))}
    if len(exponents) > 1 or not _FRACTION_BITS < min(exponents) < 254:
        return None
    unit = constant(_float(base + 1) - _float(base), "float32")
    units = cast(count, "float32")
    units = units if unit.value == 1 else apply("mul", units, unit)
    return apply("add", units, constant(_float(base), "float32"))


def compare_magnitudes(program: Program) -> Program:
    if _remaining(program):
        program = program.mapped(rewriter(_as_float))
        for term in _remaining(program):
            _refuse(term)
    return program


def _remaining(program: Program) -> list[Reinterpret]:
    return find(Reinterpret, *program.terms)


def _as_float(term: Term) -> Term | None:
    if isinstance(term, Reinterpret) and term.dtype == "float32":
        return _magnitude(term.value)
    return None


def _magnitude(bits: Term) -> Term | None:
    """The float that has these bits, if it is the largest of some magnitudes."""
    match bits:
        case Reinterpret(value):
            return value
        # The least integer, with which a maximum begins, is -0.0.
        case Const(value) if value >= 0 or bits is algebra.identity("max", bits.dtype):
            return constant(_float(value), "float32")
        case Apply("max") | Select() | Reduce(by="max"):
            kept = 2 if isinstance(bits, Reduce) else isinstance(bits, Select)
            floats = [each for arg in bits.args[kept:] if (each := _magnitude(arg))]
            if kept + len(floats) == len(bits.args):
                return algebra.rebuilt(bits, [*bits.args[:kept], *floats])
    return None
