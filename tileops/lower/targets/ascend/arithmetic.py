"""A thread's arithmetic, in forms that mean the same after TileLang has simplified them.

TileLang treats floats as real numbers: it turns `not a <= b` into `b < a` and `a + b - a` into `b`,
and drops a sum with zero or a product with it. Its PTO back end has no rounding functions, no
bitwise not, and no function of a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tileops.ascend.table import EXTERNAL, FUNCTIONS
from tileops.ir import dtypes
from tileops.lower.passes.functions import Number
from tileops.lower.targets.scalars import ATOM, CONDITION, PRODUCT, SUM, Scalars, literal
from tileops.lower.terms.algebra import FLOATS, apply, cast, constant, either, every, negate, select
from tileops.lower.terms.nodes import Apply, Cast, Const, Reinterpret, Term
from tileops.lower.tiles.nodes import Element

# From here on every float32 is whole.
_WHOLE, _BITS_OF_WHOLE = 2.0**23, 0x4B000000
_OPPOSITE = {"lt": "le", "le": "lt"}
_CALLED = ("exp", "log", "sqrt", "abs", "isnan", *FUNCTIONS)
_INFIX = {
    "sub": ("-", SUM),
    "div": ("/", PRODUCT),
    "le": ("<=", CONDITION),
    "eq": ("==", CONDITION),
    "bitwise_and": ("&", CONDITION),
    "bitwise_or": ("|", CONDITION),
    "bitwise_xor": ("^", CONDITION),
    "shift_left": ("<<", CONDITION),
    "shift_right": (">>", CONDITION),
}


def legal(term: Term) -> Term | None:
    """A rule, for terms whose operands are legal."""
    match term:
        case Apply("not", (condition,)):
            return _negated(condition)
        case Apply("bitwise_not", (value,)):
            return Apply("bitwise_xor", (value, constant(-1, value.dtype)), value.dtype)
        case Apply("lt" | "le" | "eq" as op, operands) if any(map(_is_least, operands)):
            return _with_least(op, *operands)
        case Apply(op, operands) if dtypes.is_float(term.dtype) and op in _OF_FLOATS:
            return _OF_FLOATS[op](op, *operands)
    return None


def _negated(condition: Term) -> Term:
    match condition:
        case Apply("and", parts):
            return either(*map(_negated, parts))
        case Apply("or", parts):
            return every(*map(_negated, parts))
        case Apply("lt" | "le" as op, (left, right)) if dtypes.is_float(left.dtype):
            nans = [_is_nan(each) for each in (left, right) if not isinstance(each, Const)]
            is_always = op == "le" and right is constant(math.inf, right.dtype)
            return either(*nans, *([] if is_always else [apply(_OPPOSITE[op], right, left)]))
    return negate(condition)


def _is_least(term: Term) -> bool:
    is_word = isinstance(term, Const) and term.dtype in ("int32", "int64")
    return is_word and term is constant(dtypes.integer_range(term.dtype)[0], term.dtype)


def _with_least(op: str, left: Term, right: Term) -> Term:
    """TileLang compares by subtracting, and fails where it must negate this integer."""
    if op == ("le" if _is_least(left) else "lt"):
        return constant(op == "le", "bool")
    is_equal = Number(Apply("bitwise_xor", (left, right), left.dtype)).equals(0)
    return negate(is_equal) if op == "lt" else is_equal


def _is_nan(value: Term) -> Term:
    return Apply("isnan", (cast(value, "float32"),), "bool")


def _extreme(op: str, left: Term, right: Term) -> Term:
    """It keeps a NaN, as the passes expect."""
    left, right = (right, left) if isinstance(left, Const) else (left, right)
    loses = apply("lt", *((left, right) if op == "max" else (right, left)))
    return select(loses if isinstance(right, Const) else either(loses, _is_nan(right)), right, left)


def _with_zero(op: str, *operands: Term) -> Term | None:
    zero = constant(0, operands[0].dtype)
    if zero not in operands:
        return None
    x = Number(operands[operands[0] is zero])
    if op == "add":
        return select(x.equals(0), zero, x.term)
    return select(abs(x) < math.inf, select(x < 0, x.of(-0.0), zero), x.of(math.nan))


def _uncancelled(_op: str, left: Term, right: Term) -> Term | None:
    pairs = (left, right), (right, left)
    cancels = left is right or any(one.op == "add" and other in one.args for one, other in pairs)
    return Apply("add", (left, (-Number(right)).term), left.dtype) if cancels else None


def _folded(op: str, value: Term) -> Term | None:
    if not isinstance(value, Const):
        return None
    with np.errstate(all="ignore"):
        return constant(float(getattr(np, op)(value.value)), value.dtype)


def _of_bits(op: str, *operands: Term) -> Term:
    dtype = operands[0].dtype
    bits = f"int{dtypes.BITS[dtype]}"

    def whole(term: Term) -> Term:
        if isinstance(term, Const):  # TileLang need not keep the sign of a zero.
            return constant(int(np.array(term.value, FLOATS[dtype]).view(bits)), bits)
        return term.value if isinstance(term, Reinterpret) else Reinterpret(term, bits)

    return Reinterpret(Apply(op, tuple(map(whole, operands)), bits), dtype)


def _rounded(op: str, value: Term) -> Term:
    """Of the magnitude, through an integer. Zeros, whole numbers and NaN stay as they are."""
    x = Number(value)
    size = abs(x)
    whole = Number(Cast(Cast(size.term, "int32"), value.dtype))
    rest = size - whole
    grows: dict[str, Term] = {
        "trunc": constant(False, "bool"),
        "floor": every(x < 0, rest > 0),
        "ceil": every(x > 0, rest > 0),
        "round": apply("le", x.of(0.5), rest.term),
    }
    result = whole.unless(grows[op], whole + 1)
    return select(every(size > 0, size < _WHOLE), result.unless(x < 0, -result).term, value)


def _nearest(_op: str, value: Term) -> Term:
    """A sum rounds it, and TileLang cannot cancel what is read as bits."""
    size = abs(Number(value))
    whole = Number(Reinterpret((size + _WHOLE).term, "int32")) - _BITS_OF_WHOLE
    sign = Number(Reinterpret(value, "int32")) & -(2**31)
    bits = apply("bitwise_or", Reinterpret(Cast(whole.term, "float32"), "int32"), sign.term)
    return select(size < _WHOLE, Reinterpret(bits, "float32"), value)


_RULES: Sequence[tuple[Sequence[str], Callable[..., Term | None]]] = (
    (("max", "min"), _extreme),
    (("add", "mul"), _with_zero),
    (("sub",), _uncancelled),
    (("exp", "log", "sqrt"), _folded),
    (("bitwise_and", "bitwise_or", "bitwise_xor"), _of_bits),
    (("trunc", "floor", "ceil", "round"), _rounded),
    (("nearbyint",), _nearest),
)
_OF_FLOATS = {op: rule for ops, rule in _RULES for op in ops}


def called(function: str, operands: str) -> str:
    if function in EXTERNAL:
        return f'T.call_pure_extern("float32", "{EXTERNAL[function]}", {operands})'
    return f"T.{function}({operands})"


class Arithmetic(Scalars):
    def expression(self, term: Term) -> tuple[str, int]:
        match term:
            case Const(value, "float16" | "bfloat16" as dtype) if math.isinf(value):
                # PTODSL would be left with a Python float.
                return f'T.cast({literal(value, "float32")}, "{dtype}")', ATOM
            case Element(tile, ()):
                return self.tile(tile), ATOM
            case Reinterpret(value, dtype):
                return f'T.reinterpret({self.scalar(value)}, "{dtype}")', ATOM
            case Apply("div", operands) if dtypes.is_integer(term.dtype):
                return f"T.truncdiv({self.listed(operands)})", ATOM
            case Apply(op, (left, right)) if op in _INFIX:
                symbol, binds = _INFIX[op]
                sides = (self.scalar(each, max(binds, SUM) + 1) for each in (left, right))
                return f" {symbol} ".join(sides), binds
            case Apply(op, operands) if op in _CALLED:
                return called(op, self.listed(operands)), ATOM
        return super().expression(term)
