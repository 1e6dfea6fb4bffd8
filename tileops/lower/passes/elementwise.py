"""The passes that take any expression to the types and operators of a vector unit."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial

from tileops.lower.terms.program import Program

from .bits import expand_bits
from .dtypes import legalise_dtypes
from .functions import expand_functions
from .halves import shorten_for_halves
from .integers import express_integers
from .zeros import order_zeros


def elementwise_passes(functions: Container[str] = ()) -> tuple[Callable[[Program], Program], ...]:
    """`functions` are those that the target has, beyond the vector unit's."""
    return (
        partial(expand_bits, has_reinterpret="reinterpret" in functions),
        express_integers,
        legalise_dtypes,
        order_zeros,
        shorten_for_halves,
        partial(expand_functions, kept=functions),
    )
