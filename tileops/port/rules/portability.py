"""Which of an operator's kernels an NPU can take, and which of the others it can do without."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from tileops.port.rules import classes
from tileops.port.rules.engine import Adapter
from tileops.port.source import trees
from tileops.port.source.module import Module, Statement, dotted_name
from tileops.port.walk import reachable

# The architecture that tileops.device reports off CUDA.
PORTABLE_ARCH = 80
_HOPPER = 90

# Constructs that no NPU has, hardest to do without first.
_BLOCKERS = (
    ("Hopper instructions", re.compile(r"T\.(wgmma|tma_|mbarrier|alloc_barrier|set_max_nreg)")),
    ("C or PTX code", re.compile(r"T\.(call_(pure_)?extern|import_source|ptx_)")),
    ("warp-level code", re.compile(r"T\.(get_thread_binding|shfl|warp_)")),
)


@dataclass(eq=False)
class Table:
    """An op's dict of kernel classes by key."""

    kernels: dict[str, Statement]
    # For each key that is dropped, the kernel that serves its calls.
    replaced: dict[str, Statement] = field(default_factory=dict)


class Kernels:
    def __init__(self, adapter: Adapter) -> None:
        self._library = adapter.library
        self._tables: dict[Module, dict[tuple[str, ...], Table]] = {}
        self._reached: dict[Statement, list[Statement]] = {}
        self._ranks: dict[Statement, int] = {}

    def is_kernel(self, statement: object) -> bool:
        if not isinstance(statement, Statement) or statement.module.role != "kernel":
            return False
        return any(map(classes.is_kernel_base, self._library.mro(statement)[1:]))

    def archs(self, kernel: Statement) -> list[int]:
        """The architectures that a kernel class lists. None listed means any."""
        base = classes.owner(self._library, kernel, "supported_archs")
        listed = getattr(classes.attribute(self._library, kernel, "supported_archs"), "elts", ())
        return [self._number(arch, base.module) for arch in listed] if base else []

    def oldest_arch(self, kernel: Statement) -> int:
        return max(PORTABLE_ARCH, min(self.archs(kernel), default=PORTABLE_ARCH))

    def is_portable(self, kernel: Statement) -> bool:
        return self.oldest_arch(kernel) == PORTABLE_ARCH

    def blocker(self, kernel: Statement) -> str | None:
        """The hardest construct that the class reaches, and that an NPU does not have."""
        rank = self._rank(kernel)
        return _BLOCKERS[-rank][0] if rank else None

    def tables(self, module: Module) -> dict[tuple[str, ...], Table]:
        """The module's kernel tables, by their keys."""
        if module not in self._tables:
            found = self._tables[module] = {}
            for node in (node for statement in module.statements for node in statement.nodes):
                if isinstance(node, ast.Dict) and (table := self._table(node, module)):
                    found[tuple(table.kernels)] = table
        return self._tables[module]

    def tables_with(self, kernel: Statement) -> list[Table]:
        modules = self._library.modules("op", mentioning=kernel.name)
        tables = (table for module in modules for table in self.tables(module).values())
        return [table for table in tables if kernel in table.kernels.values()]

    def ported_archs(self, kernel: Statement) -> list[int] | None:
        """The list that a class needs after the port for selection to come out right, if any."""
        archs, oldest = self.archs(kernel), self.oldest_arch(kernel)
        if oldest == PORTABLE_ARCH and _HOPPER in archs:
            return None
        tables = self.tables_with(kernel)
        if not tables:  # A base class holds the list for the kernels that inherit it.
            return next(filter(None, map(self.ported_archs, self._heirs(kernel))), None)
        rivals = [rival for table in tables for rival in self._rivals(kernel, table)]
        is_optional = oldest >= _HOPPER or self._preferred_over(kernel)
        if is_optional and self._rank(kernel) and any(self.oldest_arch(r) < oldest for r in rivals):
            return archs  # It gives way to the more portable rival.
        leaves_hopper_to = [rival for rival in rivals if self.oldest_arch(rival) >= _HOPPER]
        if _HOPPER in archs or not leaves_hopper_to or any(table.replaced for table in tables):
            return None
        return sorted({PORTABLE_ARCH, *archs})  # On Hopper both would claim the call.

    def _heirs(self, base: Statement) -> list[Statement]:
        return [
            statement
            for statement in base.module.statements
            if statement is not base
            if classes.owner(self._library, statement, "supported_archs") is base
        ]

    def _table(self, node: ast.Dict, module: Module) -> Table | None:
        keys = [getattr(key, "value", None) for key in node.keys]
        names = [dotted_name(value) for value in node.values]
        if len(keys) < 2 or not all(names) or not all(isinstance(key, str) for key in keys):
            return None
        kernels = [self._library.resolve(module, name or "") for name in names]
        if not all(map(self.is_kernel, kernels)):
            return None
        table = Table(dict(zip(keys, kernels, strict=True)))  # type: ignore[arg-type]
        for key, kernel in table.kernels.items():
            fetched = re.search(rf"""\[["']{re.escape(key)}["']\]""", module.text)
            if not fetched and (cover := self._cover(kernel, table)):
                table.replaced[key] = cover
        self._keep_what_others_name(table)
        return table

    def _keep_what_others_name(self, table: Table) -> None:
        while needed := [
            key
            for key in table.replaced
            for other, kernel in table.kernels.items()
            if other not in table.replaced and key in self._preferred_over(kernel)
        ]:
            for key in set(needed):
                del table.replaced[key]

    def _cover(self, kernel: Statement, table: Table) -> Statement | None:
        """A kernel that the NPU is better off with, and that takes this one's calls."""
        if self._is_general(kernel) or (self.is_portable(kernel) and not self._rank(kernel)):
            return None
        preferred = {table.kernels.get(key) for key in self._preferred_over(kernel)}
        for rival in self._rivals(kernel, table):
            if not self.is_portable(rival) or not (self._is_general(rival) or rival in preferred):
                continue
            if self._refuses_no_more(rival, kernel) and self._rank(rival) <= self._rank(kernel):
                return rival
            # Older GPUs do without such a kernel too, unless it is the one for fp8.
            needs_hopper = not self.is_portable(kernel) and self._rank(kernel) > 1
            if needs_hopper and ("fp8" in rival.name.lower() or "fp8" not in kernel.name.lower()):
                return rival
        return None

    def _rivals(self, kernel: Statement, table: Table) -> list[Statement]:
        """The others that an op weighs against this kernel when it selects for a call."""
        return [
            other
            for other in table.kernels.values()
            if other is not kernel and self._competes(kernel) and self._competes(other)
            if (mine := self._interfaces(kernel)) & (theirs := self._interfaces(other))
            or not mine | theirs
        ]

    def _competes(self, kernel: Statement) -> bool:
        return bool(
            self._is_general(kernel) or self._conditions(kernel) or self._interfaces(kernel)
        )

    def _interfaces(self, kernel: Statement) -> set[Statement]:
        """The abstract bases that say which call record the kernel is built from."""
        bases = self._library.mro(kernel)
        typed = (base for base in bases if classes.own_member(base, "request"))
        return {base for base in typed if len(self._library.mro(base)) > 1}

    def _conditions(self, kernel: Statement) -> set[Statement]:
        """The classes, from this one up, that refuse some calls."""
        return {
            base
            for base in self._library.mro(kernel)
            if not classes.is_kernel_base(base)
            if classes.own_member(base, "refusal") or classes.own_member(base, "applies")
        }

    def _refuses_no_more(self, rival: Statement, kernel: Statement) -> bool:
        conditions = self._conditions(rival)
        inherited = conditions <= self._conditions(kernel) - {rival}
        return not conditions or (inherited and "super().refusal" in kernel.text)

    def _is_general(self, kernel: Statement) -> bool:
        return getattr(classes.attribute(self._library, kernel, "general"), "value", None) is True

    def _preferred_over(self, kernel: Statement) -> set[str]:
        value = classes.attribute(self._library, kernel, "preferred_over") or ast.Pass()
        return {str(node.value) for node in trees.walk(value) if isinstance(node, ast.Constant)}

    def _number(self, node: ast.expr, module: Module) -> int:
        if isinstance(target := self._library.resolve(module, dotted_name(node) or "?"), Statement):
            node = getattr(target.node, "value", node)
        value = getattr(node, "value", None)
        return value if isinstance(value, int) else PORTABLE_ARCH

    def _rank(self, kernel: Statement) -> int:
        """0 for tile-level code, up to the number of blockers for the hardest."""
        if kernel not in self._ranks:
            text = "".join(statement.text for statement in reachable([kernel], self._uses))
            found = (n for n, (_, pattern) in enumerate(_BLOCKERS) if pattern.search(text))
            self._ranks[kernel] = len(_BLOCKERS) - next(found, len(_BLOCKERS))
        return self._ranks[kernel]

    def _uses(self, statement: Statement) -> list[Statement]:
        if statement not in self._reached:
            module = statement.module
            names = {node.id for node in statement.nodes if type(node) is ast.Name}
            known = names & (module.definitions.keys() | module.imports.keys())
            targets = (self._library.resolve(module, name) for name in known)
            self._reached[statement] = [
                target
                for target in targets
                if isinstance(target, Statement) and target.module.role == "kernel"
            ]
        return self._reached[statement]
