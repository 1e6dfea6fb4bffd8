"""The passes that take any expression to the types and operators of a vector unit."""

from __future__ import annotations

from collections.abc import Callable

from tileops.lower.terms.program import Program

from .bits import expand_bits
from .dtypes import legalise_dtypes
from .functions import expand_functions
from .halves import shorten_for_halves
from .integers import express_integers
from .zeros import order_zeros

ELEMENTWISE: tuple[Callable[[Program], Program], ...] = (
    expand_bits,
    express_integers,
    legalise_dtypes,
    order_zeros,
    shorten_for_halves,
    expand_functions,
)
