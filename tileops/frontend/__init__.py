"""Traces TileLang source into IR, with no TileLang installed."""

from .builder import UNNAMED, emit, location, refuse
from .dialect import Dialect
from .frames import Frame
from .language import Language, PrimFunc
from .values import (
    BufferRef,
    DType,
    Unavailable,
    Value,
    allocate,
    to_dtype,
    to_expr,
    to_region,
    to_shape,
    wrap,
)

__all__ = [
    "UNNAMED",
    "BufferRef",
    "DType",
    "Dialect",
    "Frame",
    "Language",
    "PrimFunc",
    "Unavailable",
    "Value",
    "allocate",
    "emit",
    "location",
    "refuse",
    "to_dtype",
    "to_expr",
    "to_region",
    "to_shape",
    "wrap",
]
