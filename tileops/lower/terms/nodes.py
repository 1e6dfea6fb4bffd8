"""Pure expressions, shared as a graph. Equal terms are the same object.

A class makes its term exactly as given. `algebra` and `indices` have constructors that simplify.
"""

from __future__ import annotations

import gc
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from math import inf, prod
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar

from tileops.ir import dtypes

if TYPE_CHECKING:
    from dataclasses import dataclass as node
else:
    node = dataclass(eq=False, repr=False)

# Integers that address memory or count iterations. They never overflow, so they obey algebra.
INDEX = "index"
MOST_TERMS = 40_000

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Kind = TypeVar("Kind", bound="Term")

_BITS = (1 << place for place in itertools.count(1))


class TooManyTerms(Exception):
    """Forwarding every buffer has made the kernel's expressions grow past all use."""


@dataclass(frozen=True)
class Tensor:
    """An array in global memory. A parameter has no `serial`, and scratch has one of its own.

    Along an axis that is `varying`, it ends at that size, and `shape` has the most that can be.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    serial: int = 0
    varying: tuple[tuple[int, Size], ...] = field(default=(), repr=False)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * dtypes.item_bytes(self.dtype)


class Term:
    dtype: str
    # The operator of an `Apply`. Empty for any other term.
    op: str
    # The terms among its fields, in order.
    args: tuple[Term, ...]
    free: frozenset[Var]
    # An order that is the same in every process, so that the emitted text is too.
    rank: int
    # The source's name for this value, if it had one.
    label: str | None
    bounds: tuple[int, int] | None
    _fields: tuple[Any, ...]
    # The bits of its own classes and of all that it holds, so that `find` can pass it by.
    _kinds: int
    _bit: ClassVar[int] = 1
    _bits: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        cls._bit = next(_BITS)
        cls._bits |= cls._bit

    def __new__(cls: type[Kind], *fields: Any) -> Kind:
        space, key = _WORKSPACE.get(), (cls, *fields)
        space.effort -= 1
        if space.effort < 0:
            raise TooManyTerms
        if (term := space.terms.get(key)) is None:
            if len(space.terms) >= space.limit:
                raise TooManyTerms
            term = space.terms[key] = _new(cls, fields)
        return term

    def having(self: Kind, args: Sequence[Term]) -> Kind:
        """The same kind of term, of other operands."""
        rest = iter(args)

        def replaced(value: Any) -> Any:
            if _holds_terms(value):
                return tuple(next(rest) for _ in value)
            return next(rest) if isinstance(value, Term) else value

        return type(self)(*map(replaced, self._fields))

    def _free(self) -> frozenset[Var]:
        return free_in(*self.args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._fields))})"


@node
class Const(Term):
    value: Any
    dtype: str = INDEX

    def __new__(cls, value: Any, dtype: str = INDEX) -> Const:
        # By repr, so that 0.0 differs from -0.0 and a NaN equals itself.
        key = (repr(value), dtype)
        return _CONSTANTS.get(key) or _CONSTANTS.setdefault(key, _new(cls, (value, dtype)))

    def __repr__(self) -> str:
        return repr(self.value)


@node
class Var(Term):
    """An index in [0, extent), or the state of a fold."""

    name: str
    identity: str
    extent: int
    dtype: str

    def _free(self) -> frozenset[Var]:
        return frozenset((self,))

    def __repr__(self) -> str:
        return f"{self.name}{self.identity}<{self.extent}"


@node
class Scalar(Term):
    """An argument of the kernel."""

    name: str
    dtype: str


@node
class Size(Scalar):
    """A count of rows that each call passes, from 1 to `capacity`."""

    capacity: int

    @property
    def index(self) -> Term:
        return Cast(self, INDEX)


@node
class Counter(Term):
    """How often a loop of the host has run. One launch sees one value in [0, extent)."""

    name: str
    identity: str
    extent: int
    dtype = INDEX


@node
class Undefined(Term):
    """What shared memory holds before it is written."""

    dtype: str


@node
class Sum(Term):
    atoms: tuple[Term, ...]
    factors: tuple[int, ...]
    constant: int
    dtype = INDEX


@node
class Division(Term):
    """Of an index, rounding down."""

    dividend: Term
    divisor: int
    dtype = INDEX


class Quotient(Division):
    pass


class Remainder(Division):
    pass


@node
class Negative(Term):
    """`index < 0`, the only comparison of indices."""

    index: Term
    dtype = "bool"


@node
class Load(Term):
    """The element `at` these coordinates of the tensor in this shape. Arbitrary out of range."""

    tensor: Tensor
    shape: tuple[int, ...]
    at: tuple[Term, ...]
    dtype: str


@node
class Apply(Term):
    """One of the scalar operators of `tileops.ir`."""

    op: str = field()
    operands: tuple[Term, ...] = field()
    dtype: str = field()


@node
class Product(Term):
    """One term of a matrix product. The sum around it is work for the cube unit."""

    left: Term
    right: Term
    dtype: str


@node
class Cast(Term):
    value: Term
    dtype: str


@node
class Reinterpret(Term):
    """The bits of a float as an integer, or the reverse."""

    value: Term
    dtype: str


@node
class Rounded(Term):
    """A half that ends a chain of arithmetic."""

    value: Term
    dtype: str


@node
class Select(Term):
    condition: Term
    chosen: Term
    otherwise: Term
    dtype: str


@node
class Binder(Term):
    """A loop over `var < count`."""

    var: Var
    count: Term

    @property
    def bound(self) -> tuple[Var, ...]:
        return (self.var,)

    @property
    def inside(self) -> tuple[Term, ...]:
        return self.args[2:]

    @property
    def is_whole(self) -> bool:
        """Whether it runs for all of its variable's extent, wherever it stands."""
        return isinstance(self.count, Const)

    def _free(self) -> frozenset[Var]:
        return free_in(*self.inside).difference(self.bound) | self.count.free


@node
class Reduce(Binder):
    """`by` is an associative operator, or "chain", which multiplies in order."""

    body: Term
    by: str
    dtype: str


@node
class Fold(Binder):
    """A recurrence. Its value is the tuple of its final states."""

    states: tuple[Var, ...]
    initial: tuple[Term, ...]
    updates: tuple[Term, ...]
    dtype = "tuple"

    @property
    def bound(self) -> tuple[Var, ...]:
        return (self.var, *self.states)


@node
class Results(Term):
    """Stands for a fold whose final states are known."""

    values: tuple[Term, ...]
    dtype = "tuple"


@node
class Result(Term):
    fold: Fold
    position: int
    dtype: str


@node
class Pair(Term):
    """What "argmax" and "argmin" combine."""

    value: Term
    index: Term
    dtype = "pair"


@node
class Best(Term):
    """The value (0) or the index (1) of a pair."""

    pair: Term
    position: int
    dtype: str


@dataclass
class _Workspace:
    effort: float
    terms: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    results: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    limit: int = MOST_TERMS
    serials: Iterator[int] = field(default_factory=lambda: itertools.count(1))


_CONSTANTS: dict[tuple[str, str], Const] = {}
_WORKSPACE: ContextVar[_Workspace] = ContextVar("workspace")


def free_in(*terms: Term) -> frozenset[Var]:
    free: frozenset[Var] = frozenset()
    for term in terms:
        if not term.free <= free:
            free = free | term.free if free else term.free
    return free


def _holds_terms(value: Any) -> bool:
    return type(value) is tuple and all(isinstance(each, Term) for each in value)


def _new(kind: type[Kind], fields: tuple[Any, ...]) -> Kind:
    term = object.__new__(kind)
    term.op, term.label, term.bounds, term._fields = "", None, None, fields
    term.__init__(*fields)  # type: ignore[misc]
    args, plain = [], [kind.__name__]
    for value in fields:
        if isinstance(value, Term):
            args.append(value)
        elif _holds_terms(value):
            args += value
        else:
            plain.append(value)
    term.args, term._kinds = tuple(args), kind._bits
    for arg in args:
        term._kinds |= arg._kinds
    term.rank = hash((zlib.crc32(repr(plain).encode()), *[arg.rank for arg in args]))
    term.free = term._free()
    return term


@contextmanager
def workspace(effort: float = inf) -> Iterator[None]:
    """The lifetime of one kernel's terms, in which they may be asked for `effort` times."""
    token, thresholds = _WORKSPACE.set(_Workspace(effort)), gc.get_threshold()
    # No term dies before the end, and looking for dead ones would take a third of the time.
    gc.set_threshold(thresholds[0], 2**30)
    try:
        yield
    finally:
        _WORKSPACE.reset(token)
        gc.set_threshold(*thresholds)


def remembered(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """A function of terms, computed once for the lifetime of those terms."""

    @wraps(function)
    def lookup(*arguments: Arguments.args, **_: Arguments.kwargs) -> Value:
        space, key = _WORKSPACE.get(), (function, *arguments)
        space.effort -= 1
        if (result := space.results.get(key)) is None:
            result = space.results[key] = function(*arguments, **_)
        return result

    return lookup


@contextmanager
def effortless() -> Iterator[None]:
    """For work that has a bound of its own."""
    space = _WORKSPACE.get()
    left, space.effort = space.effort, inf
    yield
    space.effort = left


def renew_allowance() -> None:
    """Each stage of a sequence may make as many terms as a kernel of one launch."""
    space = _WORKSPACE.get()
    space.limit = len(space.terms) + MOST_TERMS


TRUE, FALSE = Const(True, "bool"), Const(False, "bool")
ZERO, ONE = Const(0), Const(1)
# The score that attention gives to what it must not see.
MASKED = Const(-inf, "float32")


def variable(name: str, identity: str, extent: int, dtype: str = INDEX) -> Var:
    return Var(name, identity, extent, dtype)


def derived(var: Var, extent: int, suffix: str = "") -> Var:
    """A variable that replaces `var`, or the part of it that `suffix` names."""
    return variable(var.name, var.identity + suffix, extent)


def age(var: Var) -> tuple[int, str]:
    """A key that sorts variables as they were made: blocks, then loops, then lanes."""
    return var.identity.find("."), var.identity


def scratch(name: str, shape: Sequence[int], dtype: str) -> Tensor:
    """A new tensor, for what one launch leaves to another."""
    return Tensor(
        name, tuple(shape), "int32" if dtype == INDEX else dtype, next(_WORKSPACE.get().serials)
    )


def walk(*roots: Term) -> list[Term]:
    """Every distinct term under the roots, operands first."""
    return find(Term, *roots)


def find(kind: type[Kind], *roots: Term) -> list[Kind]:
    """Those of `walk` that are of one kind."""
    seen: dict[Term, None] = {}
    bit = kind._bit

    def visit(terms: Sequence[Term]) -> None:
        for term in terms:
            if term._kinds & bit and term not in seen:
                visit(term.args)
                seen[term] = None

    visit(roots)
    return [term for term in seen if isinstance(term, kind)]
