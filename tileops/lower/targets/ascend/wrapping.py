"""A GPU kernel as it is written, with each block as one region of threads.

This keeps the GPU's loads where a DMA would be faster, so it is only for kernels that have no form
in whole tiles. Their shuffles and atomic updates are the chip's own.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from math import inf, prod

from tileops import ir
from tileops.ascend.table import EXTERNAL, MOST_THREADS, SHUFFLES
from tileops.ir.printer import INFIX
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Kernel, Lowered, Parameter
from tileops.lower.targets.scalars import Names, indented, literal

from .arithmetic import called
from .divergence import has_divergent_barrier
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


class _Unwrappable(Exception):
    """The kernel has something that a region lacks."""


def wrapped(kernel: ir.Kernel, sizes: Mapping[str, int], cores: int, room: int) -> Lowered | None:
    """On at most so many `cores`, if its shared buffers fit in `room` bytes."""
    try:
        return _Wrapper(kernel, sizes).lowered(cores, room)
    except _Unwrappable:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unwrappable


def _digits(number: ir.Expr, names: Sequence[ir.Var], extents: Sequence[int]) -> list[ir.Let]:
    """The first is the fastest."""
    lets: list[ir.Let] = []
    for at, (name, extent) in enumerate(zip(names, extents, strict=True)):
        rest = ir.call("floordiv", number, prod(extents[:at]))
        is_last = prod(extents[at + 1 :]) == 1 and extent > 1
        lets.append(ir.Let(name, rest if is_last else ir.call("floormod", rest, extent)))
    return lets


def _legal(node: ir.Node) -> ir.Expr | None:
    if not isinstance(node, ir.Call):
        return None
    dtype = node.args[0].dtype
    if node.op == "popcount":
        return ir.cast(_ones(node.args[0]), node.dtype)
    if node.op in _OF_FLOATS and ir.dtypes.is_float(dtype) and dtype != "float32":
        wide = ir.call(node.op, *(ir.cast(each, "float32") for each in node.args))
        return ir.cast(wide, node.dtype)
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


class _Wrapper:
    def __init__(self, kernel: ir.Kernel, sizes: Mapping[str, int]) -> None:
        self.kernel, self.names = kernel, Names()
        self.inlined: dict[ir.Var, int] = {}
        free = (each for each in ir.unknowns(kernel) if each not in kernel.params)
        self.sizes = {var: sizes[var.name] for var in free if var.name in sizes}
        known = {var: ir.const(size, var.dtype) for var, size in self.sizes.items()}
        self.body = ir.rewrite(ir.substitute(kernel.body, known), _legal)
        self.buffers = [*dict.fromkeys(n for n in ir.walk(self.body) if isinstance(n, ir.Buffer))]

    def lowered(self, cores: int, room: int) -> Lowered:
        *lets, launch = self.body or (None,)
        if not isinstance(launch, ir.Launch) or not all(isinstance(n, ir.Let) for n in lets):
            raise _Unwrappable
        grid = self.static(launch.grid)
        allocated = (node.buffer for node in ir.walk(launch) if isinstance(node, ir.Allocate))
        shared = [each for each in allocated if each.scope == "shared"]
        needed = sum(prod(self.static(b.shape)) * ir.dtypes.item_bytes(b.dtype) for b in shared)
        _require(needed <= room and prod(launch.threads) <= MOST_THREADS)
        _require(not has_divergent_barrier(launch))
        parameters = tuple(map(self.parameter, self.kernel.params))
        factory = self.names("factory", f"{self.kernel.name.strip('_')}_ascend")
        cores = min(cores, prod(grid))
        core = ir.Var("cid")
        tensors = (each for each in self.kernel.params if isinstance(each, ir.Buffer))
        work = [
            *(line for each in tensors for line in self.views(each)),
            *(line for each in shared for line in self.allocation(each, "shared")),
            *self.blocks(launch, lets, core, cores),
        ]
        main = [
            "def main(",
            *indented(map(_declaration, parameters)),
            "):",
            *indented([f"with T.Kernel({cores}) as {self.text(core)}:", *indented(work)]),
        ]
        lines = [
            '"""A GPU kernel, wrapped in a region by tileops-port, for fixed shapes and dtypes."""',
            *("", "import tilelang", "import tilelang.ascend.language as T", "", ""),
            '@tilelang.jit(target="ascend")',
            f"def {factory}():",
            *indented(["@T.prim_func", *main, "", "return main"]),
        ]
        kernels = (Kernel(factory, "vector", cores, needed, (), launches=1),)
        return Lowered("\n".join(lines) + "\n", factory, parameters, kernels, 0, "Developer", ())

    def blocks(
        self, launch: ir.Launch, lets: Iterable[ir.Stmt | None], core: ir.Var, cores: int
    ) -> Iterator[str]:
        """Each core takes every `cores`-th."""
        grid, step, thread = self.static(launch.grid), ir.Var("step"), ir.Var("thread")
        steps = -(-prod(grid) // cores)
        block = ir.call("add", ir.call("mul", step, cores), core) if steps > 1 else core
        indices = [
            *_digits(block, launch.block_vars, grid),
            *_digits(thread, launch.thread_vars, launch.threads),
        ]
        used = {node for node in ir.walk(launch.body) if isinstance(node, ir.Var)}
        body = (*filter(None, lets), *(each for each in indices if each.var in used), *launch.body)
        lines = [
            f"with T.SimtVF(threads={prod(launch.threads)}):",
            *indented([f"{self.text(thread)} = T.get_thread_binding()", *self.block(body)]),
        ]
        if prod(grid) % cores:
            lines = [f"if {self.text(ir.call('lt', block, prod(grid)))}:", *indented(lines)]
        if steps > 1:
            lines = [f"for {self.text(step)} in T.serial({steps}):", *indented(lines)]
        yield from lines

    def static(self, shape: Sequence[ir.Expr]) -> tuple[int, ...]:
        found = ir.sized(shape, self.sizes)
        if found is None or not 0 < prod(found) < 2**31:
            raise _Unwrappable
        return found

    def parameter(self, declared: ir.Buffer | ir.Var) -> Parameter:
        _require(declared.dtype in STORAGE)
        shape = self.static(declared.shape) if isinstance(declared, ir.Buffer) else None
        _require(shape != ())
        return Parameter(self.text(declared), shape, declared.dtype)

    def allocation(self, buffer: ir.Buffer, scope: str) -> Iterator[str]:
        _require(buffer.dtype in STORAGE)
        shape = self.static(buffer.shape)
        yield f'{self.text(buffer)} = T.alloc_{scope}({shape}, "{buffer.dtype}")'
        yield from self.views(buffer)

    def views(self, buffer: ir.Buffer) -> Iterator[str]:
        def size(each: ir.Buffer) -> int:
            return prod(self.static(each.shape)) * ir.dtypes.item_bytes(each.dtype)

        for view in (each for each in self.buffers if each.base and ir.owner(each) is buffer):
            _require(size(view) == size(buffer) and view.dtype in STORAGE)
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
                return [f"{self.text(result)} = " * bool(result) + self.operation(statement)]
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
        raise _Unwrappable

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
                _require(buffer.dtype in _WORDS and buffer.scope in ("global", "shared"))
                option = ", return_prev=True" * bool(operation.result)
                element = self.text(ir.Load(buffer, at))
                return f"T.atomic_{kind}({element}, {self.text(value)}{option})"
        raise _Unwrappable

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

    def text(self, node: ir.Node | None) -> str:
        _require(not isinstance(node, ir.Expr) or node.dtype in STORAGE)
        match node:
            case None:
                return ""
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
        raise _Unwrappable


def _declaration(parameter: Parameter) -> str:
    if parameter.shape is None:
        return f"{parameter.name}: T.{parameter.dtype},"
    return f'{parameter.name}: T.Tensor({parameter.shape}, "{parameter.dtype}"),'
