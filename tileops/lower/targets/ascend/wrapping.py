"""A GPU kernel as it is written, with each block as one region of threads.

This keeps the GPU's loads where a DMA would be faster, so it is only for kernels that have no form
in whole tiles. Their shuffles and atomic updates are the chip's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod

from tileops import ir
from tileops.ascend.table import MOST_THREADS
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Kernel, Lowered, Parameter
from tileops.lower.targets import outline
from tileops.lower.targets.scalars import indented

from .divergence import has_divergent_barrier
from .kernel import DECORATOR, LANGUAGE
from .threads import Threads, Unwrappable, legal, require


def wrapped(kernel: ir.Kernel, sizes: Mapping[str, int], cores: int, room: int) -> Lowered | None:
    """On at most so many `cores`, if its shared buffers fit in `room` bytes."""
    try:
        return _Wrapper(kernel, sizes).lowered(cores, room)
    except Unwrappable:
        return None


def _digits(number: ir.Expr, names: Sequence[ir.Var], extents: Sequence[int]) -> list[ir.Let]:
    """The first is the fastest."""
    lets: list[ir.Let] = []
    for at, (name, extent) in enumerate(zip(names, extents, strict=True)):
        rest = ir.call("floordiv", number, prod(extents[:at]))
        is_last = prod(extents[at + 1 :]) == 1 and extent > 1
        lets.append(ir.Let(name, rest if is_last else ir.call("floormod", rest, extent)))
    return lets


def _may_wait_for_a_block(launch: ir.Launch) -> bool:
    """Blocks take turns on a core, so such a loop might never end."""
    outputs = {each for each in ir.written_buffers(launch) if each.scope == "global"}
    loops = (node for node in ir.walk(launch) if isinstance(node, ir.While))
    return any(not outputs.isdisjoint(_deciding(loop)) for loop in loops)


def _deciding(loop: ir.While) -> set[ir.Node]:
    """The names and buffers that its tests rest on."""

    def named(tree: object) -> set[ir.Node]:
        nodes = (each for each in ir.walk(tree) if isinstance(each, ir.Var | ir.Buffer))
        return {ir.owner(each) if isinstance(each, ir.Buffer) else each for each in nodes}

    nodes = [*ir.walk(loop)]
    found = named([each.condition for each in nodes if isinstance(each, ir.If | ir.While)])
    steps = [each for each in nodes if isinstance(each, ir.Let | ir.Store | ir.TileOp)]
    while True:
        known = len(found)
        for step in steps:
            sets = {*ir.written_buffers(step), *(vars(step).get(k) for k in ("var", "result"))}
            found |= named(step) if sets & found else set()
        if len(found) == known:
            return found


class _Wrapper(Threads):
    def __init__(self, kernel: ir.Kernel, sizes: Mapping[str, int]) -> None:
        free = (each for each in ir.unknowns(kernel) if each not in kernel.params)
        given = {var: sizes[var.name] for var in free if var.name in sizes}
        known = {var: ir.const(size, var.dtype) for var, size in given.items()}
        self.kernel, self.body = kernel, ir.rewrite(ir.substitute(kernel.body, known), legal)
        super().__init__(self.body, given)

    def lowered(self, cores: int, room: int) -> Lowered:
        require(self.body)
        *lets, launch = self.body
        if not isinstance(launch, ir.Launch) or not all(isinstance(n, ir.Let) for n in lets):
            raise Unwrappable
        grid = self.static(launch.grid)
        allocated = (node.buffer for node in ir.walk(launch) if isinstance(node, ir.Allocate))
        shared = [each for each in allocated if each.scope == "shared"]
        needed = sum(prod(self.static(b.shape)) * ir.dtypes.item_bytes(b.dtype) for b in shared)
        require(needed <= room and prod(launch.threads) <= MOST_THREADS)
        require(not has_divergent_barrier(launch) and not _may_wait_for_a_block(launch))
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
        declared = (outline.parameter(each.name, each.dtype, each.shape) for each in parameters)
        main = outline.prim_func(declared, f"with T.Kernel({cores}) as {self.text(core)}:", work)
        title = "A GPU kernel, wrapped in a region by tileops-port, for fixed shapes and dtypes."
        text = outline.module(title, LANGUAGE, (), outline.jit_function(DECORATOR, factory, main))
        kernels = (Kernel(factory, "vector", cores, needed, (), launches=1),)
        return Lowered(text, factory, parameters, kernels, 0, "Developer", ())

    def blocks(
        self, launch: ir.Launch, lets: Sequence[ir.Stmt], core: ir.Var, cores: int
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
        body = (*lets, *(each for each in indices if each.var in used), *launch.body)
        lines = [
            f"with T.SimtVF(threads={prod(launch.threads)}):",
            *indented([f"{self.text(thread)} = T.get_thread_binding()", *self.block(body)]),
        ]
        if prod(grid) % cores:
            lines = [f"if {self.text(ir.call('lt', block, prod(grid)))}:", *indented(lines)]
        if steps > 1:
            lines = [f"for {self.text(step)} in T.serial({steps}):", *indented(lines)]
        yield from lines

    def parameter(self, declared: ir.Buffer | ir.Var) -> Parameter:
        require(declared.dtype in STORAGE)
        shape = self.static(declared.shape) if isinstance(declared, ir.Buffer) else None
        require(shape != ())
        return Parameter(self.text(declared), shape, declared.dtype)
