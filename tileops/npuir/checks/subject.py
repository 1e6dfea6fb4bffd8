"""A kernel under inspection, with the analyses that several checks share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tileops import ir
from tileops.diagnostics import Code, Diagnostic, Severity
from tileops.npuir.checks.liveness import live_after
from tileops.npuir.findings import finding
from tileops.npuir.grids import launch_of
from tileops.npuir.loops import Nest, uses
from tileops.npuir.mode import Mode
from tileops.npuir.schema import Form
from tileops.npuir.table import OPERATIONS
from tileops.npuir.targets import TargetSoc

VECTOR_FORMS = (Form.ELEMENTWISE, Form.FILL, Form.REDUCTION, Form.LAYOUT)


@dataclass(frozen=True)
class Site:
    """A statement, and those around it from the outermost inwards."""

    statement: ir.Stmt
    around: tuple[ir.Stmt, ...]

    @property
    def loops(self) -> list[ir.For]:
        return [outer for outer in self.around if isinstance(outer, ir.For)]


@dataclass(frozen=True)
class Subject:
    kernel: ir.Kernel
    mode: Mode
    target: TargetSoc
    outputs: tuple[int, ...]

    @property
    def is_developer(self) -> bool:
        return self.mode is Mode.DEVELOPER

    @cached_property
    def launch(self) -> ir.Launch:
        return launch_of(self.kernel)

    @cached_property
    def sites(self) -> list[Site]:
        def visit(statement: ir.Stmt, around: tuple[ir.Stmt, ...]) -> Iterator[Site]:
            yield Site(statement, around)
            for name in ir.SUITES:
                for inner in getattr(statement, name, ()):
                    yield from visit(inner, (*around, statement))

        return list(visit(self.kernel, ()))

    def operations(self, *names: str) -> Iterator[tuple[ir.TileOp, Site]]:
        """The tile operations of these names, or all those of the table."""
        for site in self.sites:
            op = site.statement
            if isinstance(op, ir.TileOp) and op.op in (names or OPERATIONS):
                yield op, site

    @cached_property
    def nests(self) -> list[tuple[Nest, Site]]:
        """Each outermost `T.Parallel`."""
        return [
            (Nest.deepening(site.statement)[-1], site)
            for site in self.sites
            if isinstance(site.statement, ir.Parallel)
            and not isinstance(site.around[-1], ir.Parallel)
        ]

    @cached_property
    def live_after(self) -> dict[ir.Stmt, frozenset[ir.Buffer]]:
        return live_after(self.kernel, self.mode)

    @cached_property
    def _lets(self) -> dict[ir.Var, ir.Expr]:
        lets = (site.statement for site in self.sites)
        return {let.var: let.value for let in lets if isinstance(let, ir.Let)}

    def sources(self, tree: object) -> set[ir.Var]:
        """The variables that `tree` depends on, directly or through named values."""
        found: set[ir.Var] = set()
        pending = [tree]
        while pending:
            fresh = {node for node in ir.walk(pending.pop()) if isinstance(node, ir.Var)} - found
            found |= fresh
            pending += [self._lets[var] for var in fresh if var in self._lets]
        return found

    def resolved(self, expr: ir.Expr) -> ir.Expr:
        """`expr` with each named value replaced by what it stands for."""
        named = uses(expr, self._lets)
        return ir.substitute(expr, {var: self.resolved(self._lets[var]) for var in named})

    def gemm_operands(self, *positions: int) -> set[ir.Buffer]:
        return {regions(op)[at].buffer for op, _ in self.operations("gemm") for at in positions}


Check = Callable[[Subject], Iterable[Diagnostic]]


def at(code: Code, where: ir.Stmt, message: str, severity: Severity | None = None) -> Diagnostic:
    return finding(code, message, where.location, severity)


def passes(loop: ir.For) -> int | None:
    """How often a loop's body runs, if that is a constant."""
    return ir.as_int(ir.build.difference(loop.stop, loop.start))


def regions(op: ir.TileOp) -> list[ir.Region]:
    return [operand for operand in op.operands if isinstance(operand, ir.Region)]


def is_global(region: ir.Region) -> bool:
    return region.buffer.scope == "global"


def is_vector_code(node: ir.Node) -> bool:
    if isinstance(node, ir.TileOp) and node.op in OPERATIONS:
        return OPERATIONS[node.op].form in VECTOR_FORMS
    return isinstance(node, ir.Parallel)
