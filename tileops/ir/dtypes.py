"""Scalar types. The IR spells a dtype as its canonical name, such as "float32"."""

from __future__ import annotations

FLOATS = {
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "float16": 16,
    "bfloat16": 16,
    "float32": 32,
    "float64": 64,
}
SIGNED = {f"int{width}": width for width in (8, 16, 32, 64)}
UNSIGNED = {f"uint{width}": width for width in (8, 16, 32, 64)}
BITS = {"bool": 8, **SIGNED, **UNSIGNED, **FLOATS}

ALIASES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "short": "int16",
    "uint1": "bool",
    "float8_e4m3": "float8_e4m3fn",
}


def canonical(dtype: object) -> str:
    """The IR's name for a dtype given as a string, a torch dtype or a Python type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = ALIASES.get(name, name)
    if name not in BITS:
        raise ValueError(f"unsupported dtype {name}")
    return name


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in SIGNED or dtype in UNSIGNED


def item_bytes(dtype: str) -> int:
    return BITS[dtype] // 8


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value."""
    width = BITS[dtype]
    return (0, 2**width - 1) if dtype in UNSIGNED else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)


def wrap(value: int, dtype: str) -> int:
    """`value` after two's-complement overflow."""
    least, _ = integer_range(dtype)
    return (value - least) % 2 ** BITS[dtype] + least


def promote(left: str, right: str) -> str:
    """The type in which TVM computes a binary operation."""
    return max((left, right), key=_rank)


def _rank(dtype: str) -> tuple[int, ...]:
    # Any float beats any integer, then the wider type wins; the rest breaks ties.
    return is_float(dtype), dtype != "bool", BITS[dtype], dtype in UNSIGNED or dtype == "float16"
