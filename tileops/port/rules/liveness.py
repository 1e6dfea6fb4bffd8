"""Which members and globals exist only for autotuning.

They are matched by name across the library, so one that shares its name with a member in
use is kept. That errs on the safe side.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from tileops.port.rules.engine import Adapter
from tileops.port.source import trees
from tileops.port.source.module import Module, bound_names

# The switch itself, and the flags that remember it.
_SWITCH = re.compile(r"_*tune(_pending|_requested|_warned)?", re.IGNORECASE)
# The autotuner's entry points and state. Capitals are constants, which heuristics may share.
_ENTRY = re.compile(r"autotun|(^|_)tune(_|$)|supply_prog$")
_TUNER = re.compile(rb"(?m)^( *)def \w*(?:tun|candidates)\w*\(.*\n(?:\1[ )].*\n|\s*\n)*")

# In place of a member's name: the use is in a branch that only runs when tuning.
_TUNING_BRANCH = "tune"
_ALWAYS_LIVE = ("", "__init__", "forward")


def is_switch(name: str) -> bool:
    return _SWITCH.fullmatch(name) is not None


def is_tuning(name: str) -> bool:
    return _ENTRY.search(name) is not None


class Liveness:
    def __init__(self, adapter: Adapter) -> None:
        self._library = adapter.library
        self._uses: dict[Module, dict[str, set[str]]] = {}
        self._dead: dict[tuple[str, Module], bool] = {}

    def is_dead(self, name: str, module: Module) -> bool:
        """Whether autotuning uses this member of `module`, and nothing else does."""
        if is_tuning(name):
            return True
        if name.startswith(("__", "test")) or name in _ALWAYS_LIVE:
            return False
        if (name, module) not in self._dead:
            self._dead[name, module] = False  # Members that call each other stay.
            self._dead[name, module] = self._only_tuning_uses(name, module)
        return self._dead[name, module]

    def is_unneeded(self, name: str, module: Module) -> bool:
        """Like `is_dead` for a global, whose name alone never condemns it."""
        if not is_tuning(name.lower()):
            return self.is_dead(name, module)
        modules = (other for other in self._mentioning(name) if other.role not in ("test", "bench"))
        return not any(self._has_live_use(name, other) for other in modules)

    def _only_tuning_uses(self, name: str, module: Module) -> bool:
        # These two settle nearly every name, and spare parsing the rest of the library.
        if self._has_live_use(name, module):
            return False
        if not self._others(name, module) and name.encode() not in self._tuners_words:
            return False
        used = False
        for other in self._mentioning(name):
            if self._has_live_use(name, other):
                return False
            used |= bool(self._others(name, other))
        return used

    def _has_live_use(self, name: str, module: Module) -> bool:
        users = sorted(
            self._others(name, module), key=lambda user: (user not in _ALWAYS_LIVE, user)
        )
        return not all(self.is_dead(user, module) for user in users)

    def _others(self, name: str, module: Module) -> set[str]:
        return self._users(module).get(name, set()) - {name}  # An override calls super().

    def _mentioning(self, name: str) -> Iterator[Module]:
        library, whole = self._library, re.compile(name.encode() + rb"\b")
        names = (module for module in library.holding(name) if whole.search(library.raw(module)))
        return map(library.module, names)

    @cached_property
    def _tuners_words(self) -> set[bytes]:
        """Every word in a function that is named for tuning, or for its candidates."""
        sources = (self._library.raw(name) for name in self._library.files)
        bodies = (
            body[0] for source in sources if b"tun" in source for body in _TUNER.finditer(source)
        )
        return set(re.findall(rb"\w+", b" ".join(bodies)))

    def _users(self, module: Module) -> dict[str, set[str]]:
        """For each member that a module reads, the functions and members that read it."""
        if module not in self._uses:
            uses = self._uses[module] = defaultdict(set)
            for node in module.tree.body:
                if isinstance(node, ast.ClassDef):
                    for heading in (*node.bases, *node.decorator_list):
                        _collect(heading, node.name, uses)
                for part in node.body if isinstance(node, ast.ClassDef) else [node]:
                    names = bound_names(part)
                    if names != ("__all__",):
                        _collect(part, names[0] if len(names) == 1 else "", uses)
        return self._uses[module]


def _collect(root: ast.AST, user: str, uses: dict[str, set[str]]) -> None:
    pending = [root]
    while pending:
        node = pending.pop()
        if type(node) is ast.If and _needs_switch(node.test):
            for inner in (node.test, *node.body):
                _collect(inner, _TUNING_BRANCH, uses)
            pending += node.orelse
            continue
        if type(node) is ast.Attribute and type(node.ctx) is ast.Load:
            uses[node.attr].add(user)
        elif type(node) is ast.Name and type(node.ctx) is ast.Load:
            uses[node.id].add(user)
        elif type(node) is ast.Assign and (kept := _private_attribute(node)) not in ("", user):
            _collect(node, kept, uses)
            continue
        elif type(node) is ast.alias and node.asname:
            uses[node.name].add(node.asname)
        elif type(node) is ast.Constant and isinstance(node.value, str):
            uses[node.value].add(user)  # As getattr() would.
        pending += trees.children(node)


def _private_attribute(assignment: ast.Assign) -> str:
    """What is computed for `self._name` is needed only if that attribute is."""
    name = getattr(assignment.targets[0], "attr", "") if len(assignment.targets) == 1 else ""
    return name if name.startswith("_") else ""


def _needs_switch(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(map(_needs_switch, test.values))
    return is_switch(getattr(test, "attr", None) or getattr(test, "id", ""))
