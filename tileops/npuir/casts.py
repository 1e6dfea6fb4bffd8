"""The dialect's dtypes, and the conversions that one `T.vcast` can make between them."""

from __future__ import annotations

import functools
from collections import deque

BOOL = ("bool",)
INTEGERS = ("int8", "int16", "int32", "int64")
FLOATS = ("float16", "bfloat16", "float32")
DTYPES = BOOL + INTEGERS + FLOATS

MLIR_TYPES = dict(zip(DTYPES, ("i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32"), strict=True))

# The fork's code generator drops the sign, so the device computes on these as on signed types.
SIGNED = {f"u{dtype}": dtype for dtype in INTEGERS}

ROUND_MODES = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "towards minus infinity",
    "ceil": "towards plus infinity",
    "trunc": "towards zero",
    "odd": "to the neighbour with an odd last bit",
}

_RINT = ("rint",)
_EXACT = ("rint", "trunc")
_DIRECTED = ("rint", "round", "floor", "ceil", "trunc")

# (source, destination) -> the round modes that Huawei's compiler accepts and has a routine for.
CASTS: dict[tuple[str, str], tuple[str, ...]] = {
    ("bool", "int8"): _RINT,
    ("bool", "int16"): _RINT,
    ("bool", "int32"): _RINT,
    ("bool", "float16"): _EXACT,
    ("bool", "bfloat16"): _EXACT,
    ("bool", "float32"): _EXACT,
    ("int8", "bool"): _RINT,
    ("int8", "float16"): _EXACT,
    ("int16", "bool"): _RINT,
    ("int16", "float16"): _DIRECTED,
    ("int16", "float32"): _EXACT,
    ("int32", "bool"): _RINT,
    ("int32", "int16"): _RINT,
    ("int32", "int64"): _RINT,
    ("int32", "float32"): _DIRECTED,
    ("int64", "int32"): _RINT,
    ("int64", "float32"): _DIRECTED,
    ("float16", "int8"): _DIRECTED,
    ("float16", "int16"): _DIRECTED,
    ("float16", "int32"): _DIRECTED,
    ("float16", "float32"): ("rint", "round", "floor", "trunc"),
    ("bfloat16", "int32"): _DIRECTED,
    ("bfloat16", "float32"): ("rint", "round"),
    ("float32", "int8"): _DIRECTED,
    ("float32", "int16"): _DIRECTED,
    ("float32", "int32"): _DIRECTED,
    ("float32", "int64"): _DIRECTED,
    ("float32", "float16"): (*_DIRECTED, "odd"),
    ("float32", "bfloat16"): _DIRECTED,
    ("float32", "float32"): _DIRECTED,
}

# Accepted by the compiler, but absent from the fork's manual: older CANN releases may refuse them.
UNDOCUMENTED_CASTS = frozenset(
    {
        ("bool", "int8"),
        ("bool", "int16"),
        ("bool", "int32"),
        ("bool", "bfloat16"),
        ("int16", "bool"),
        ("int32", "bool"),
        ("float32", "int8"),
    }
)

# Bits that a dtype holds exactly, and the power of two that bounds its finite values.
_PRECISION = dict(zip(DTYPES, (1, 7, 15, 31, 63, 11, 8, 24), strict=True))
_RANGE = dict(zip(DTYPES, (1, 7, 15, 31, 63, 16, 128, 128), strict=True))


@functools.cache
def cast_route(source: str, destination: str) -> tuple[str, ...] | None:
    """The dtypes to cast through, ending with `destination`, by documented casts only.

    No step on the way loses a value that both ends can hold. None if there is no such route.
    """

    def lossless(step: str) -> bool:
        if step not in FLOATS and source in FLOATS and destination not in INTEGERS:
            return False
        return all(
            bits[step] >= min(bits[source], bits[destination]) for bits in (_PRECISION, _RANGE)
        )

    routes: deque[tuple[str, ...]] = deque([(source,)])
    while routes:
        route = routes.popleft()
        if route[-1] == destination:
            return route[1:]
        for start, step in CASTS:
            if start != route[-1] or step in route or (start, step) in UNDOCUMENTED_CASTS:
                continue
            if step == destination or lossless(step):
                routes.append((*route, step))
    return None
