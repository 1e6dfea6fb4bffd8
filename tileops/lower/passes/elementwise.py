"""The passes that take any expression to the types and operators of a vector unit."""

from __future__ import annotations

from collections.abc import Container

from tileops.lower.terms.program import Program

from .bits import expand_bits
from .dtypes import legalise_dtypes
from .functions import expand_functions
from .halves import shorten_for_halves
from .integers import express_integers
from .zeros import order_zeros

_BETWEEN = (express_integers, legalise_dtypes, order_zeros, shorten_for_halves)


def legalise_elementwise(program: Program, functions: Container[str] = ()) -> Program:
    """`functions` are those that the target has, beyond the vector unit's."""
    program = expand_bits(program, "reinterpret" in functions)
    for step in _BETWEEN:
        program = step(program)
    return expand_functions(program, functions)
