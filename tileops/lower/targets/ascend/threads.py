"""A GPU kernel's own statements, as the text of a region's threads."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, prod

from tileops import ir
from tileops.ascend.table import EXTERNAL, SHUFFLES
from tileops.ir.printer import INFIX
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.targets.scalars import Names, indented, literal

from .arithmetic import called
from .sweeps import MOST_INLINED

# Those that TileLang can write for this chip. Halves are widened for them.
_OF_FLOATS = (
    *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "atan", "atan2", "tanh", "pow", "min", "max", "abs"),
    *EXTERNAL,
    *ir.build.ROUNDING,
    *ir.build.PREDICATES,
)
_CALLED = {
    **{name: name for name in (*_OF_FLOATS, "truncdiv", "truncmod", "bitwise_not")},
    **{"select": "if_then_else", "not": "Not"},
}
# The operands that an operator takes without parentheses.
_PRODUCTS = ("mul", "div", "floordiv", "floormod")
_TIGHTER = {
    **dict.fromkeys(("add", "sub"), _PRODUCTS),
    **dict.fromkeys(ir.build.COMPARISONS, ("add", "sub", *_PRODUCTS)),
}
_PRIVATE = {"local": "local", "var": "local", "fragment": "fragment"}
# Only some dtypes have vectors.
_ONE_BY_ONE = "coalesced_width=1"
_WORDS = ("int32", "uint32", "float32")


class Unwrappable(Exception):
    """The kernel has something that a region lacks."""


def require(condition: object) -> None:
    if not condition:
        raise Unwrappable


def legal(node: ir.Node) -> ir.Node | None:
    if isinstance(node, ir.Load | ir.Store) and node.buffer.scope == "local":
        return replace(node, indices=ir.rewrite(node.indices, _without_remainder))
    if not isinstance(node, ir.Call):
        return None
    dtype = node.args[0].dtype
    if node.op == "popcount":
        return ir.cast(_ones(node.args[0]), node.dtype)
    if node.op in _OF_FLOATS and ir.dtypes.is_float(dtype) and dtype != "float32":
        wide = ir.call(node.op, *(ir.cast(each, "float32") for each in node.args))
        return ir.cast(wide, node.dtype)
    return None


def _without_remainder(node: ir.Node) -> ir.Expr | None:
    """TileLang crashes on `ring[(i + j) % 4]` in a thread's own array."""
    match node:
        case ir.Call("floormod", (ir.Call("add" | "sub") as place, length)):
            return ir.call("sub", place, ir.call("mul", ir.call("floordiv", place, length), length))
    return None


def _ones(word: ir.Expr) -> ir.Expr:
    """Counted in fields that double in width, until a remainder can add those up."""
    width = ir.dtypes.BITS[word.dtype]
    count = ir.cast(word, f"uint{width}")
    for field in (1, 2, 4):
        mask = (2**width - 1) // (2**field + 1)
        halves = (count, ir.call("shift_right", count, field))
        count = ir.call("add", *(ir.call("bitwise_and", each, mask) for each in halves))
    return ir.call("truncmod", count, ir.const(255, count.dtype))


class Threads:
    """It raises `Unwrappable`. The body that it is given must be `legal`."""

    def __init__(self, body: ir.Body, sizes: Mapping[ir.Var, int]) -> None:
        self.sizes, self.names = sizes, Names()
        self.buffers = [*dict.fromkeys(n for n in ir.walk(body) if isinstance(n, ir.Buffer))]
        # How large each name's value is, once TileLang has inlined the others.
        self.inlined: dict[ir.Var, int] = {}

    def static(self, shape: Sequence[ir.Expr]) -> tuple[int, ...]:
        found = ir.sized(shape, self.sizes)
        if found is None or not 0 < prod(found) < 2**31:
            raise Unwrappable
        return found

    def allocation(self, buffer: ir.Buffer, scope: str) -> Iterator[str]:
        require(buffer.dtype in STORAGE)
        shape = self.static(buffer.shape)
        yield f'{self.text(buffer)} = T.alloc_{scope}({shape}, "{buffer.dtype}")'
        yield from self.views(buffer)

    def views(self, buffer: ir.Buffer) -> Iterator[str]:
        def size(each: ir.Buffer) -> int:
            return prod(self.static(each.shape)) * ir.dtypes.item_bytes(each.dtype)

        for view in (each for each in self.buffers if each.base and ir.owner(each) is buffer):
            require(size(view) == size(buffer) and view.dtype in STORAGE)
            form = f'{self.static(view.shape)}, "{view.dtype}"'
            yield f"{self.text(view)} = T.view({self.text(buffer)}, {form})"

    def block(self, body: Iterable[ir.Stmt]) -> Iterator[str]:
        for statement in body:
            yield from self.statement(statement)

    def suite(self, heading: str, body: Iterable[ir.Stmt]) -> list[str]:
        return [f"{heading}:", *indented([*self.block(body)] or ["T.evaluate(0)"])]

    def statement(self, statement: ir.Stmt) -> Iterable[str]:
        match statement:
            case ir.Let(var, value):
                return self.named(var, value)
            case ir.Allocate(ir.Buffer(scope="shared")):
                return []
            case ir.Allocate(buffer) if buffer.scope in _PRIVATE:
                return self.allocation(buffer, _PRIVATE[buffer.scope])
            case ir.Store(buffer, at, value):
                return [f"{self.text(ir.Load(buffer, at))} = {self.text(value)}"]
            case ir.TileOp(result=result):
                named = f"{self.text(result)} = " if result else ""
                return [named + self.operation(statement)]
            case ir.For(var, start, stop, body, kind):
                is_unrolled = kind in ("unrolled", "vectorized") and ir.static_shape((start, stop))
                limits = self.listed((stop,) if ir.as_int(start) == 0 else (start, stop))
                loop = f"T.{'unroll' if is_unrolled else 'serial'}({limits})"
                return self.suite(f"for {self.text(var)} in {loop}", body)
            case ir.Parallel(variables, extents, body):
                loop = f"T.Parallel({self.listed(extents)}, {_ONE_BY_ONE})"
                return self.suite(f"for {self.listed(variables)} in {loop}", body)
            case ir.While(condition, body):
                return self.suite(f"while {self.text(condition)}", body)
            case ir.Break():
                return ["T.loop_break()"]
            case ir.If(condition, then, otherwise):
                rest = self.suite("else", otherwise) if otherwise else []
                return [*self.suite(f"if {self.text(condition)}", then), *rest]
        raise Unwrappable

    def named(self, var: ir.Var, value: ir.Expr) -> Iterator[str]:
        size = sum(self.inlined.get(n, 1) if isinstance(n, ir.Var) else 1 for n in ir.walk(value))
        if size > MOST_INLINED.get(var.dtype, inf):
            yield f'{self.text(var)} = T.alloc_var("{var.dtype}")'
        else:
            self.inlined[var] = size
        yield f"{self.text(var)} = {self.typed(value)}"

    def operation(self, operation: ir.TileOp) -> str:
        kind = operation.attributes.get("kind", "")
        match operation.op, operation.operands:
            case "sync", ():
                return "T.sync_threads()"
            case "fill", (ir.Region(buffer, form="whole"), ir.Expr() as value):
                return f"T.fill({self.text(buffer)}, {self.typed(value)})"
            case "copy", (ir.Region() as source, ir.Region() as target):
                return f"T.copy({self.text(source)}, {self.text(target)}, {_ONE_BY_ONE})"
            case "ballot", (ir.Expr() as vote,):
                return f"T.ballot({self.typed(vote)})"
            case "shuffle", (ir.Expr() as value, ir.Expr() as lane) if value.dtype in _WORDS:
                operands = f"{self.typed(value)}, {self.text(ir.cast(lane, 'int32'))}"
                width = operation.attributes["width"]
                return f'T.call_extern("{value.dtype}", "{SHUFFLES[kind]}", {operands}, {width})'
            case "atomic", (ir.Region(buffer, at, form="point"), ir.Expr() as value):
                require(buffer.dtype in _WORDS and buffer.scope in ("global", "shared"))
                option = ", return_prev=True" * bool(operation.result)
                element = self.text(ir.Load(buffer, at))
                return f"T.atomic_{kind}({element}, {self.text(value)}{option})"
        raise Unwrappable

    def listed(self, expressions: Iterable[ir.Expr]) -> str:
        return ", ".join(map(self.text, expressions))

    def typed(self, value: ir.Expr) -> str:
        """Where Python would otherwise be left with a number of its own."""
        is_plain = isinstance(value, ir.Const) and value.dtype in ("int32", "bool")
        return f'T.cast({self.text(value)}, "{value.dtype}")' if is_plain else self.text(value)

    def operand(self, value: ir.Expr, tighter: Container[str] = ()) -> str:
        op = value.op if isinstance(value, ir.Call) else ""
        is_loose = op in (*INFIX, "neg") and op not in tighter
        return f"({self.text(value)})" if is_loose else self.text(value)

    def text(self, node: ir.Node) -> str:
        require(not isinstance(node, ir.Expr) or node.dtype in STORAGE)
        match node:
            case ir.Const(value, dtype):
                return str(value) if dtype in ("int32", "bool") else literal(value, dtype)
            case ir.Var(name) | ir.Buffer(name):
                return self.names(node, name)
            case ir.Load(buffer, at):
                return f"{self.text(buffer)}[{self.listed(at)}]"
            case ir.Region(buffer, form="whole"):
                return self.text(buffer)
            case ir.Region(buffer, starts, extents):
                axes = zip(starts, extents, strict=True)
                spans = (f"{self.text(at)} : {self.text(ir.call('add', at, n))}" for at, n in axes)
                return f"{self.text(buffer)}[{', '.join(spans)}]"
            case ir.Cast(value, dtype) | ir.Call("reinterpret", (value,), dtype):
                function = "cast" if isinstance(node, ir.Cast) else "reinterpret"
                return f'T.{function}({self.typed(value)}, "{dtype}")'
            case ir.Call("neg", (value,)):
                return f"-{self.operand(value)}"
            case ir.Call(op, (left, right)) if op in INFIX:
                sides = (self.operand(each, _TIGHTER.get(op, ())) for each in (left, right))
                return f" {INFIX[op]} ".join(sides)
            case ir.Call(op, operands) if op in _CALLED:
                return called(_CALLED[op], self.listed(operands))
        raise Unwrappable
