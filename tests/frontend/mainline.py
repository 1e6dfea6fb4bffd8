"""A pytest plugin that logs what each launch computes, traced by us or by mainline TileLang.

With TRACER=mainline, kernels get TileLang's own `T`, and its TIR is copied node for node into our
IR, with none of our typing or folding. Both tracers' kernels then run in the simulator.
"""

import hashlib
import importlib
import os

import pytest
import torch

import tileops.lang
from tileops import ir
from tileops.frontend import PrimFunc, jit
from tileops.frontend.gpu.tiles import paired
from tileops.lang.routes import Routed

OPERATORS = {
    **{
        name: name.lower()
        for name in ["Add", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Min", "Max"]
    },
    **{name: name.lower() for name in ["EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or"]},
    "Mod": "truncmod",
}
FUNCTIONS = {"if_then_else": "select", "fabs": "abs", "round": "nearbyint"}
SCOPES = {"shared.dyn": "shared", "local.fragment": "fragment", "local.var": "var"}


class Converter:
    def __init__(self):
        self.nodes = {}
        self.blocks, self.threads = {}, []

    def var(self, var):
        return self.nodes.setdefault(hash(var), ir.Var(var.name, str(var.dtype)))

    def buffer(self, buffer):
        scope = SCOPES.get(buffer.scope(), buffer.scope())
        new = ir.Buffer(buffer.name, self.exprs(buffer.shape), str(buffer.dtype), scope)
        return self.nodes.setdefault(hash(buffer), new)

    def exprs(self, nodes):
        return tuple(map(self.expr, nodes))

    def expr(self, node):
        kind, dtype = type(node).__name__, str(node.dtype)
        if kind in ("IntImm", "FloatImm"):
            return ir.const(node.value, dtype)
        if kind in ("Var", "SizeVar"):
            return self.var(node)
        if kind == "BufferLoad":
            return ir.Load(self.buffer(node.buffer), self.exprs(node.indices))
        if kind == "Cast":
            return ir.Cast(self.expr(node.value), dtype)
        if kind == "Not":
            return ir.Call("not", (self.expr(node.a),), dtype)
        if kind == "Select":
            operands = node.condition, node.true_value, node.false_value
            return ir.Call("select", self.exprs(operands), dtype)
        if kind in OPERATORS:
            return ir.Call(OPERATORS[kind], self.exprs((node.a, node.b)), dtype)
        name = node.op.name.rpartition(".")[2]
        if name == "infinity":
            return ir.const(float("inf"), dtype)
        return ir.Call(FUNCTIONS.get(name, name), self.exprs(node.args), dtype)

    def region(self, call):
        load, _, *extents = call.args
        return ir.Region(self.buffer(load.buffer), self.exprs(load.indices), self.exprs(extents))

    def operation(self, call):
        name, args = call.op.name.rpartition(".")[2], list(call.args)
        if name == "tvm_storage_sync":
            return ir.TileOp("sync")
        first = self.region(args[0])
        if name == "fill":
            value = ir.Cast(self.expr(args[1]), first.buffer.dtype)
            return ir.TileOp(name, (first, value), written=(0,))
        second = self.region(args[1])
        if name == "copy":
            return ir.TileOp(name, paired(first, second), written=(1,))
        if name == "reduce":
            attributes = {"kind": args[2].value, "dim": args[3].value, "clear": args[4].value}
            return ir.TileOp(name, (first, second), attributes, (1,))
        assert name == "gemm", name
        attributes = {"transpose_a": args[3].value, "transpose_b": args[4].value}
        attributes["clear"] = self.expr(args[9])
        return ir.TileOp(name, (first, second, self.region(args[2])), attributes, (2,))

    def body(self, node):
        kind = type(node).__name__
        if node is None:
            return ()
        if kind == "SeqStmt":
            return tuple(new for old in node.seq for new in self.body(old))
        if kind == "SBlockRealize":
            return self.block(node.block)
        if kind == "For":
            return self.loop(node)
        if kind == "Bind" and "launch_thread_idx" in str(node.value):
            self.threads.append(self.var(node.var))
            return ()
        if kind == "Bind":
            return (ir.Let(self.var(node.var), self.expr(node.value)),)
        if kind == "IfThenElse":
            arms = self.body(node.then_case), self.body(node.else_case)
            return (ir.If(self.expr(node.condition), *arms),)
        if kind == "BufferStore":
            buffer = self.buffer(node.buffer)
            value = ir.Cast(self.expr(node.value), buffer.dtype)
            return (ir.Store(buffer, self.exprs(node.indices), value),)
        return (self.operation(node.value),) if hasattr(node.value, "op") else ()

    def block(self, block):
        body = (*(ir.Allocate(self.buffer(b)) for b in block.alloc_buffers), *self.body(block.body))
        if "tl.launch_threads" not in block.annotations:
            return body
        counts = tuple(map(int, block.annotations["tl.launch_threads"]))
        blocks, threads = self.blocks, self.threads
        self.blocks, self.threads = {}, []
        return (ir.Launch(tuple(blocks), tuple(blocks.values()), body, tuple(threads), counts),)

    def loop(self, node):
        var, start, extent = self.var(node.loop_var), self.expr(node.min), self.expr(node.extent)
        if node.thread_binding is not None:
            self.blocks[var] = extent
            return self.body(node.body)
        if node.kind == 1:
            return (ir.Parallel((var,), (extent,), self.body(node.body)),)
        return (ir.For(var, start, ir.call("add", start, extent), self.body(node.body)),)

    def kernel(self, function):
        buffers = function.buffer_map
        params = [self.buffer(buffers[p]) if p in buffers else self.var(p) for p in function.params]
        return ir.Kernel("main", tuple(params), self.body(function.body))


def converted(self, *arguments, **keywords):
    return PrimFunc(Converter().kernel(self.func(*arguments, **keywords)))


def logged(kernel, arguments, sizes, launch=Routed.launch):
    launch(kernel, arguments, sizes)
    tensors = (each for each in arguments if isinstance(each, torch.Tensor))
    # One NaN is as good as another.
    values = (tensor.detach().double().nan_to_num(0.123).numpy() for tensor in tensors)
    digest = hashlib.sha256(b"".join(each.tobytes() for each in values)).hexdigest()
    with open(os.environ["LAUNCH_LOG"], "a") as log:
        print(os.environ["PYTEST_CURRENT_TEST"], digest, file=log)


def pytest_configure():
    Routed.launch = logged
    if os.environ["TRACER"] == "mainline":
        tileops.lang.T = importlib.import_module("tilelang.language")
        jit.JitFunction.get_tir = converted


@pytest.fixture(autouse=True)
def _same_inputs():
    torch.manual_seed(0)
