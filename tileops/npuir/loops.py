"""What becomes of a `T.Parallel`: the fork vectorises a few forms, and the rest run serially."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from tileops import ir

_VECTOR_CALLS = frozenset(
    {"add", "sub", "mul", "div", "neg", "min", "max", "select", *ir.build.COMPARISONS}
    | {"exp", "log", "sqrt", "rsqrt", "abs", "sigmoid"}
)


def uses(tree: object, variables: Collection[ir.Var]) -> set[ir.Var]:
    """Those of `variables` that occur in `tree`."""
    return {node for node in ir.walk(tree) if isinstance(node, ir.Var) and node in variables}


def is_scalar_code(body: ir.Body) -> bool:
    statements = (node for node in ir.walk(body) if isinstance(node, ir.Stmt))
    return all(isinstance(node, ir.Let | ir.Store | ir.If | ir.For) for node in statements)


def loads(tree: object) -> list[ir.Load]:
    return [node for node in ir.walk(tree) if isinstance(node, ir.Load)]


@dataclass(frozen=True)
class Nest:
    """Perfectly nested loops of one kind."""

    variables: tuple[ir.Var, ...]
    starts: tuple[ir.Expr, ...]
    stops: tuple[ir.Expr, ...]
    body: ir.Body

    @classmethod
    def outermost(cls, loop: ir.For | ir.Parallel) -> Nest:
        if isinstance(loop, ir.For):
            return cls((loop.var,), (loop.start,), (loop.stop,), loop.body)
        return cls(loop.vars, (ir.const(0),) * len(loop.vars), loop.extents, loop.body)

    @classmethod
    def deepening(cls, loop: ir.For | ir.Parallel) -> list[Nest]:
        """`loop` with none, one, ... of its inner loops, and index arithmetic inlined."""
        nests = [cls((), (), (), (loop,))]
        while len(body := nests[-1].body) == 1 and isinstance(body[0], type(loop)):
            outer, inner = nests[-1], cls.outermost(body[0])  # type: ignore[arg-type]
            if uses((inner.starts, inner.stops), outer.variables):
                break
            variables = outer.variables + inner.variables
            bounds = outer.starts + inner.starts, outer.stops + inner.stops
            nests.append(cls(variables, *bounds, _inlined(inner.body)))
        return nests[1:]

    def axis_variable(self, index: ir.Expr) -> ir.Var | None:
        """The loop variable of an index that is one of them plus an invariant."""
        terms = ir.build.linear_terms(index).items()
        match [(term, factor) for term, factor in terms if uses(term, self.variables)]:
            case [(ir.Var() as variable, 1)]:
                return variable
        return None

    @cached_property
    def obstacle(self) -> str | None:
        """Why the fork leaves this nest a scalar loop, or None if it vectorises it."""
        if ir.static_shape(self.stops) is None:
            return "an extent is not constant"
        if len(self.body) != 1 or not isinstance(store := self.body[0], ir.Store):
            return "its body is not one store"
        if not all(isinstance(index, ir.Var | ir.Const) for index in store.indices):
            return "its store has a computed index"
        part = self.scalar_part(store.value)
        return None if part is None else f"`{ir.show(part)}` has no vector form"

    def scalar_part(self, expr: ir.Expr) -> ir.Expr | None:
        """The outermost part of `expr` that varies in the nest and cannot be vectorised."""
        if not uses(expr, self.variables):
            return None
        match expr:
            case ir.Load():
                return None if self._is_contiguous(expr) else expr
            case ir.Cast(value):
                return self.scalar_part(value)
            case ir.Call(op, args, dtype):
                if op not in _VECTOR_CALLS and (op, dtype) not in _WIDE_DIVISIONS:
                    return expr
                return next(filter(None, map(self.scalar_part, args)), None)
        return None

    def _is_contiguous(self, load: ir.Load) -> bool:
        for axis, index in enumerate(load.indices):
            variable = self.axis_variable(index)
            if variable is None and uses(index, self.variables):
                return False
            later = load.buffer.shape[axis + 1 :]
            if variable is self.variables[-1] and any(ir.as_int(size) != 1 for size in later):
                return False
        return True

    @cached_property
    def is_independent(self) -> bool:
        """Whether running each statement for all iterations at once equals running in order."""
        if not is_scalar_code(self.body):
            return False
        stores = [node for node in ir.walk(self.body) if isinstance(node, ir.Store)]
        repeats = any(isinstance(node, ir.For) for node in ir.walk(self.body))
        inner = {node.var for node in ir.walk(self.body) if isinstance(node, ir.For | ir.Let)}
        read = loads(self.body)
        for store in stores:
            reads = [load for load in read if load.buffer is store.buffer]
            accesses: list[ir.Load | ir.Store] = [
                *reads,
                *(other for other in stores if other.buffer is store.buffer),
            ]
            if len(accesses) == 1 and not repeats:
                continue  # Where iterations collide, the last one wins in NumPy too.
            owned = {
                self.axis_variable(index)
                for axis, index in enumerate(store.indices)
                if not uses(index, inner) and not loads(index)
                if all(access.indices[axis] == index for access in accesses)
            }
            if not owned >= set(self.variables):
                return False
        return True


_WIDE_DIVISIONS = {("floordiv", "int64"), ("floormod", "int64")}


def _inlined(body: ir.Body) -> ir.Body:
    values: dict[ir.Var, ir.Expr] = {}
    kept = []
    for original in body:
        statement = ir.substitute(original, values) if values else original
        match statement:
            case ir.Let(var, value) if ir.dtypes.is_integer(var.dtype) and not loads(value):
                values[var] = value
            case _:
                kept.append(statement)
    return tuple(kept)
