"""Which class members exist only for autotuning.

Members are matched by name across the library, so one that shares its name with a member in
use is kept. That errs on the safe side.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict

from tileops.port.rules.engine import Adapter
from tileops.port.source.module import Module

# The switch itself, and the flags that remember it.
_SWITCH = re.compile(r"_*tune(_pending|_requested|_warned)?", re.IGNORECASE)
# The autotuner's entry points and state. Capitals are constants, which heuristics may share.
_ENTRY = re.compile(r"autotun|(^|_)tune(_|$)")

# In place of a member's name: the use is in a branch that only runs when tuning.
_TUNING_BRANCH = "tune"


def is_switch(name: str) -> bool:
    return _SWITCH.fullmatch(name) is not None


def is_tuning(name: str) -> bool:
    return _ENTRY.search(name) is not None


class Liveness:
    def __init__(self, adapter: Adapter) -> None:
        self._library = adapter.library
        self._uses: dict[Module, dict[str, set[str]]] = {}
        self._dead: dict[str, bool] = {}

    def is_dead(self, name: str, near: Module) -> bool:
        """Whether autotuning uses the member, and nothing else does."""
        if is_tuning(name):
            return True
        if name.startswith(("__", "test")) or not name:
            return False
        if name not in self._dead:
            self._dead[name] = False  # Members that call each other stay.
            self._dead[name] = self._only_tuning_uses(name, near)
        return self._dead[name]

    def has_live_use(self, name: str, module: Module) -> bool:
        users = self._users(module).get(name, set()) - {name}  # An override calls super().
        return any(not self.is_dead(user, module) for user in users)

    def _only_tuning_uses(self, name: str, near: Module) -> bool:
        if self.has_live_use(name, near):  # The usual case, settled without a search.
            return False
        used = False
        for module in self._library.modules(mentioning=name):
            if self.has_live_use(name, module):
                return False
            used |= bool(self._users(module).get(name, set()) - {name})
        return used

    def _users(self, module: Module) -> dict[str, set[str]]:
        """For each member that a module reads, the functions and members that read it."""
        if module not in self._uses:
            uses = self._uses[module] = defaultdict(set)
            for node in module.tree.body:
                in_class = isinstance(node, ast.ClassDef)
                for member in node.body if isinstance(node, ast.ClassDef) else [node]:
                    user = member.name if isinstance(member, ast.FunctionDef) else ""
                    live = not in_class and not is_tuning(user)
                    _collect(member, "" if live else user, uses)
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
        elif type(node) is ast.Name and type(node.ctx) is ast.Load and not user:
            uses[node.id].add(user)  # A class body reads its own members by bare name.
        elif type(node) is ast.Constant and isinstance(node.value, str):
            uses[node.value].add(user)  # As getattr() would.
        pending += ast.iter_child_nodes(node)


def _needs_switch(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(map(_needs_switch, test.values))
    return is_switch(getattr(test, "attr", None) or getattr(test, "id", ""))
