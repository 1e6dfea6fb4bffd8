"""An npuir kernel as the MLIR that the fork's code generator writes for it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tileops import ir
from tileops.hivm.builder import Builder, Memref, Value, listed, typed
from tileops.hivm.compiler import Module
from tileops.hivm.expand import SCRATCH, expand
from tileops.hivm.operations import render_operation
from tileops.hivm.tiles import Tiles
from tileops.npuir.checks.liveness import tiles_read
from tileops.npuir.grids import block_body, launch_of
from tileops.npuir.mode import Mode
from tileops.npuir.units import Unit, labelled_unit, unit_of

_MODULE = (
    "module attributes {{hivm.module_core_type = #hivm.module_core_type<{}>, memref.memref_as_ptr}}"
)
_RUNTIME_PARAMETERS = (
    "%ffts: i64 {hacc.arg_type = #hacc.arg_type<ffts_base_address>}",
    "%lock: memref<?xi8> {hacc.arg_type = #hacc.arg_type<sync_block_lock>}",
    "%workspace: memref<?xi8> {hacc.arg_type = #hacc.arg_type<workspace>}",
)
_GRID_PARAMETERS = tuple(f"%grid{number}: i32" for number in range(6))
_ATTRIBUTES = (
    "SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, hacc.entry, "
    "hacc.function_kind = #hacc.function_kind<DEVICE>"
)
_SCOPES = {"Cube": Unit.CUBE, "Vector": Unit.VECTOR}


def render(kernel: ir.Kernel, mode: Mode) -> Module:
    """Raises `Refused` where the fork's generator would fail, and for what is not rendered."""
    expert, unit = mode is Mode.EXPERT, labelled_unit(kernel, mode)
    builder, expanded = Builder(kernel.location), expand(kernel, mode)
    # In Developer mode the compiler splits a mixed kernel. In Expert mode it is two functions.
    with builder.region(_MODULE.format(unit.value)):
        for core in _SCOPES.values() if expert and unit is Unit.MIXED else (unit,):
            part = _part_for(core, expanded) if core is not unit else expanded
            _Renderer(builder, expert, part, core).function(unit)
    doubled = launch_of(kernel).attributes.get("multi_buffer", True)
    text = "\n".join(builder.lines) + "\n"
    return Module(text, expert, kernel.location, builder.origins, doubled)


def _part_for(core: Unit, kernel: ir.Kernel) -> ir.Kernel:
    """What one kind of core runs of a kernel with scopes."""

    def own(node: ir.Node) -> ir.Body | None:
        match node:
            case ir.Block("core", _, {"name": name}) if _SCOPES[name] is not core:
                return ()
        return None

    part = ir.rewrite(kernel, own)
    for statement in ir.walk(part):
        if isinstance(statement, ir.TileOp | ir.Store):
            tiles = (
                n for n in ir.walk(statement) if isinstance(n, ir.Buffer) and n.scope != "global"
            )
            for tile in (tile for tile in tiles if unit_of(tile) is not core):
                message = f"the {core.name.lower()} core cannot reach `{tile.name}`."
                Builder(statement.location).refuse(message)
    return part


def _allocation_sites(kernel: ir.Kernel) -> dict[ir.Stmt, list[ir.Buffer]]:
    """The fork moves each allocation into the innermost loop that holds all the buffer's uses."""
    enclosing: dict[ir.Buffer, Sequence[ir.Stmt]] = {}

    def visit(statement: ir.Stmt, loops: Sequence[ir.Stmt]) -> None:
        if isinstance(statement, ir.Allocate):
            return
        inner = (*loops, statement) if isinstance(statement, ir.For) else loops
        for name, child in vars(statement).items():
            if name in ir.SUITES:
                for nested in child:
                    visit(nested, inner)
                continue
            for node in ir.walk(child):
                if isinstance(node, ir.Buffer) and node not in kernel.params:
                    enclosing[node] = [loop for loop in enclosing.get(node, loops) if loop in loops]

    visit(kernel, (kernel,))
    sites = defaultdict(list)
    for node in ir.walk(kernel):
        if (
            isinstance(node, ir.Allocate)
            and node.buffer in enclosing
            and node.buffer.scope != SCRATCH
        ):
            sites[enclosing[node.buffer][-1]].append(node.buffer)
    return sites


def _used_after(
    kernel: ir.Kernel, sites: Mapping[ir.Stmt, list[ir.Buffer]]
) -> dict[ir.Stmt, frozenset[ir.Buffer]]:
    """The tensors that a later operation takes, even if only as the place for its result."""

    @functools.cache
    def flow_of(statement: ir.Stmt) -> ir.Flow[ir.Stmt, ir.Buffer]:
        match statement:
            case ir.Allocate(buffer):
                return ir.Flow(replaces=frozenset([buffer]))
            case ir.For(_, start, stop, body):
                fresh = map(ir.Allocate, sites.get(statement, ()))
                return ir.Flow(
                    tiles_read((start, stop)), bodies=((*fresh, *body), ()), repeats=True
                )
            case ir.If(condition, then, otherwise):
                return ir.Flow(tiles_read(condition), bodies=(then, otherwise))
            case ir.Launch():
                return ir.Flow(bodies=(statement.body,), repeats=len(statement.grid) > 1)
            case ir.Block(body=body):
                return ir.Flow(bodies=(body,))
        return ir.Flow(frozenset(n for n in ir.walk(statement) if isinstance(n, ir.Buffer)))

    return ir.live_after(kernel.body, flow_of)


class _Renderer:
    def __init__(self, builder: Builder, expert: bool, kernel: ir.Kernel, core: Unit) -> None:
        self.builder = builder
        self.kernel = kernel
        self.tiles = Tiles(builder, expert, core)
        self.scalars = self.tiles.scalars
        self.sites = _allocation_sites(kernel)
        self.used_after = _used_after(kernel, self.sites)
        self.pipe = "PIPE_S"

    def function(self, unit: Unit) -> None:
        builder, core = self.builder, self.tiles.core
        passed = dict.fromkeys((*self.kernel.params, *ir.unknowns(self.kernel)))
        arguments = {param: self.parameter(param) for param in passed}
        declared = (f"{value}: {value.type}" for value in arguments.values())
        signature = listed((*_RUNTIME_PARAMETERS, *declared, *_GRID_PARAMETERS))
        name = "main" if core is unit else f"main_mix_{core.value.lower()}"
        attributes = [_ATTRIBUTES, f"hivm.func_core_type = #hivm.func_core_type<{core.value}>"]
        attributes += ["hivm.part_of_mix"] * (unit is Unit.MIXED)
        attributes += [f'mix_mode = "{unit.value.lower()}"']
        header = f"func.func @{name}({signature}) attributes {{{listed(attributes)}}}"
        with builder.region(header):
            builder.emit("hivm.hir.set_ffts_base_addr %ffts")
            self.scalars.variables = {p: v for p, v in arguments.items() if isinstance(p, ir.Var)}
            for param, pointer in arguments.items():
                if isinstance(param, ir.Buffer):
                    self.tiles.bind_parameter(param, pointer)
            self.scope(self.kernel, self.kernel.body)
            builder.emit("return")

    def parameter(self, param: ir.Buffer | ir.Var) -> Value:
        element = self.builder.element(param.dtype)
        is_tensor = isinstance(param, ir.Buffer)
        return self.builder.fresh(Memref((None,), element, "gm") if is_tensor else element)

    def scope(self, owner: ir.Stmt, body: ir.Body) -> None:
        for buffer in self.sites.get(owner, ()):
            self.tiles.allocate(buffer)
        self.body(body)

    def body(self, body: ir.Body) -> None:
        for statement in body:
            self.builder.location = statement.location
            self.statement(statement)

    def statement(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Let(var, value):
                self.scalars.variables[var] = self.scalars.value(value)
            case ir.Store():
                self.tiles.store(statement)
            case ir.TileOp():
                render_operation(self.tiles, statement, self.pipe)
            case ir.For():
                self.loop(statement)
            case ir.If():
                self.branch(statement)
            case ir.Launch():
                self.launch(statement)
            case ir.Block(kind, body, {"name": name}):
                self.pipe = name if kind == "pipe" else self.pipe
                self.body(body)
            case ir.Allocate(buffer) if buffer.scope == SCRATCH:
                self.tiles.allocate(buffer)
            case _:
                assert isinstance(statement, ir.Allocate), statement

    def launch(self, launch: ir.Launch) -> None:
        block = launch.block_vars[0]
        queries = {block: "get_block_idx", **dict.fromkeys(launch.thread_vars, "get_sub_block_idx")}
        used = set(ir.walk(launch.body))
        for var, query in queries.items():
            if var in used:
                wide = self.builder.define(f"hivm.hir.{query} -> i64", "i64")
                text = f"arith.trunci {wide} : i64 to i32"
                self.scalars.variables[var] = self.builder.define(text, "i32")
        self.body(block_body(launch))

    def carried(self, statement: ir.Stmt) -> list[ir.Buffer]:
        """The tensors from outside that a loop or a branch gives new values."""
        written = ir.written_buffers(statement)
        return [b for b, value in self.tiles.values.items() if value.is_tensor and b in written]

    def loop(self, loop: ir.For) -> None:
        kind = self.builder.element(loop.var.dtype)
        start, stop = (
            self.scalars.value(ir.cast(e, loop.var.dtype)) for e in (loop.start, loop.stop)
        )
        if ir.as_int(ir.build.difference(loop.stop, loop.start)) == 1:
            self.scalars.variables[loop.var] = start
            self.scope(loop, loop.body)
            return
        step = self.scalars.constant(1, kind)
        counter = self.scalars.variables[loop.var] = self.builder.fresh(kind)
        outside, carried = dict(self.tiles.values), self.carried(loop)
        inside = {buffer: self.builder.fresh(outside[buffer].type) for buffer in carried}
        header = f"scf.for {counter} = {start} to {stop} step {step}"
        if carried:
            header += f" iter_args({listed(f'{inside[b]} = {outside[b]}' for b in carried)})"
        header, results = self.with_results(header, carried)
        with self.builder.region(f"{header} : {kind}"):
            self.tiles.values.update(inside)
            self.scope(loop, loop.body)
            self.leave(carried)
        self.tiles.values = outside | results

    def branch(self, branch: ir.If) -> None:
        # The fork canonicalises its module, which drops a branch's unused results.
        carried = [each for each in self.carried(branch) if each in self.used_after[branch]]
        outside = dict(self.tiles.values)
        header, results = self.with_results(
            f"scf.if {self.scalars.value(branch.condition)}", carried
        )
        arms = [(header, branch.then), ("else", branch.otherwise)]
        for opening, body in arms[: 2 if carried or branch.otherwise else 1]:
            with self.builder.region(opening):
                self.tiles.values = dict(outside)
                self.body(body)
                self.leave(carried)
        self.tiles.values = outside | results

    def with_results(
        self, header: str, carried: list[ir.Buffer]
    ) -> tuple[str, dict[ir.Buffer, Value]]:
        results = {buffer: self.builder.fresh(self.tiles.values[buffer].type) for buffer in carried}
        if results:
            types = listed(result.type for result in results.values())
            header = f"{listed(results.values())} = {header} -> ({types})"
        return header, results

    def leave(self, carried: list[ir.Buffer]) -> None:
        if carried:
            self.builder.emit(f"scf.yield {typed(*(self.tiles.values[b] for b in carried))}")
