"""The IR as text. Equal texts mean equal kernels, so the text can key a cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import nodes as ir

INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "floormod": "%",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "and": "and",
    "or": "or",
}


def show(node: ir.Node) -> str:
    printer = _Printer()
    return "\n".join(printer.lines(node)) if isinstance(node, ir.Stmt) else printer.text(node)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[ir.Node, str] = {}
        self.uses: Counter[str] = Counter()

    def name(self, node: ir.Var | ir.Buffer) -> str:
        if node not in self.names:
            self.uses[node.name] += 1
            count = self.uses[node.name]
            self.names[node] = node.name if count == 1 else f"{node.name}'{count}"
        return self.names[node]

    def listed(self, items: Iterable[Any], attributes: Mapping[str, Any] | None = None) -> str:
        keywords = (f"{key}={self.text(value)}" for key, value in (attributes or {}).items())
        return ", ".join((*map(self.text, items), *keywords))

    def declared(self, node: ir.Var | ir.Buffer) -> str:
        if isinstance(node, ir.Var):
            return f"{self.name(node)}: {node.dtype}"
        return f"{self.name(node)}: {node.scope} {node.dtype}[{self.listed(node.shape)}]"

    def operand(self, node: ir.Expr) -> str:
        nested = isinstance(node, ir.Call) and node.op in INFIX
        return f"({self.text(node)})" if nested else self.text(node)

    def text(self, node: Any) -> str:
        match node:
            case ir.Const(value, dtype):
                return repr(value) if dtype in ("bool", "int32", "float32") else f"{dtype}({value})"
            case ir.Buffer(base=base) if base is not None:
                return f"view({self.text(base)}, {node.dtype}[{self.listed(node.shape)}])"
            case ir.Var() | ir.Buffer():
                return self.name(node)
            case ir.Load(buffer, indices):
                return f"{self.text(buffer)}[{self.listed(indices)}]"
            case ir.Cast(value, dtype):
                return f"{dtype}({self.text(value)})"
            case ir.Call(op, (left, right)) if op in INFIX:
                return f"{self.operand(left)} {INFIX[op]} {self.operand(right)}"
            case ir.Call("reinterpret", args, dtype):
                return f"reinterpret({self.listed(args)}, {dtype})"
            case ir.Call(op, args):
                return f"{op}({self.listed(args)})"
            case ir.Region(buffer, form="whole"):
                return self.text(buffer)
            case ir.Region(buffer, starts, extents):
                axes = (
                    f"{self.text(start)} +: {self.text(extent)}"
                    for start, extent in zip(starts, extents, strict=True)
                )
                return f"{self.text(buffer)}[{', '.join(axes)}]"
            case tuple() | list():
                return f"[{self.listed(node)}]"
        return repr(node)

    def suite(self, header: str, body: ir.Body) -> Iterator[str]:
        yield f"{header}:"
        for statement in body:
            yield from (f"    {line}" for line in self.lines(statement))

    def lines(self, node: ir.Stmt) -> Iterator[str]:
        match node:
            case ir.Let(var, value):
                yield f"{self.name(var)} = {self.text(value)}"
            case ir.Allocate(buffer):
                yield self.declared(buffer)
            case ir.Store(buffer, indices, value):
                yield f"{self.text(ir.Load(buffer, indices))} = {self.text(value)}"
            case ir.TileOp(op, operands, attributes, result=result):
                target = f"{self.declared(result)} = " if result else ""
                yield f"{target}{op}({self.listed(operands, attributes)})"
            case ir.For(var, start, stop, body, kind):
                bounds = self.listed((start, stop))
                yield from self.suite(f"for {self.name(var)} in {kind}({bounds})", body)
            case ir.Parallel(variables, extents, body):
                header = f"for {self.listed(variables)} in parallel({self.listed(extents)})"
                yield from self.suite(header, body)
            case ir.While(condition, body):
                yield from self.suite(f"while {self.text(condition)}", body)
            case ir.Break():
                yield "break"
            case ir.If(condition, then, otherwise):
                yield from self.suite(f"if {self.text(condition)}", then)
                if otherwise:
                    yield from self.suite("else", otherwise)
            case ir.Block(kind, body, attributes):
                yield from self.suite(f"with {kind}({self.listed((), attributes)})", body)
            case ir.Launch(block_vars, grid, body, thread_vars, threads, attributes):
                shape = self.listed(grid, {"threads": threads, **attributes})
                names = self.listed(block_vars + thread_vars)
                yield from self.suite(f"with launch({shape}) as {names}", body)
            case ir.Kernel(name, params, body, dialect):
                signature = ", ".join(map(self.declared, params))
                yield from self.suite(f"{dialect} kernel {name}({signature})", body)
