"""How a family of kernel classes uses the thread counts in its config.

A key can leave the config only if every read of it is in sight. So the classes that inherit
from each other are judged together, and a config that escapes them keeps its keys.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeGuard

from tileops.port.rules import classes, defaults
from tileops.port.rules.engine import Adapter
from tileops.port.rules.liveness import Liveness
from tileops.port.source import trees
from tileops.port.source.module import Statement, dotted_name

PER_THREAD = "num_per_thread"

_CONFIGS = ("self.config", "self.default_config")
_THREADS = re.compile(r"(\w+_)?threads(_\w+)?")
_TIED = re.compile(r"\b(assert|if|and) threads [=!]= [a-z]")
_OWN_CONFIG = re.compile(r"\bconfig=(?!config\b|None\b|self\.config\b)")


def is_thread_key(key: object) -> bool:
    return isinstance(key, str) and (key == PER_THREAD or _THREADS.fullmatch(key) is not None)


def thread_access(node: ast.AST | None) -> tuple[str, str] | None:
    """The mapping's name and the key, for `mapping["threads"]` or `mapping.get("threads")`."""
    if isinstance(node, ast.Subscript):
        mapping, key = node.value, classes.constant(node.slice)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        mapping, key = node.func.value, node.func.attr == "get" and classes.constant(node.args[0])
    else:
        return None
    return (dotted_name(mapping) or "", str(key)) if is_thread_key(key) else None


class _Escapes(Exception):
    """Why the keys must stay."""


@dataclass(eq=False)
class _Method:
    owner: Statement
    node: ast.FunctionDef
    # The names under which it holds the config.
    holders: set[str] = field(default_factory=lambda: set(_CONFIGS))


@dataclass(eq=False)
class Family:
    members: list[Statement]
    # Every method that stays, other than `default_config`.
    methods: list[_Method]
    # Each thread key that is read, and how: `["threads"]` or `.get("threads", 256)`.
    reads: dict[str, str] = field(default_factory=dict)
    # For each class with a default config, its counts, if they can all be class attributes.
    pinned: dict[Statement, dict[str, str]] | None = None
    # The counts that are one number in every class and branch, even behind a helper.
    constants: dict[str, int] = field(default_factory=dict)
    # Whether the config is passed on as keyword arguments.
    is_spread: bool = False
    # Whether a kernel is built from the default config, and then launched with the caller's.
    builds_from_default: bool = False
    obstacle: str = ""

    @property
    def counts(self) -> list[str]:
        return [key for key in self.reads if key != PER_THREAD]

    @property
    def providers(self) -> dict[Statement, ast.FunctionDef]:
        """The classes that define `default_config`, each with its definition."""
        found = {owner: classes.own_member(owner, "default_config") for owner in self.members}
        return {owner: node for owner, node in found.items() if isinstance(node, ast.FunctionDef)}

    @property
    def is_adapted(self) -> bool:
        return bool(self.reads) and not self.obstacle

    def holders(self, owner: Statement, method: str) -> set[str]:
        """The names under which a method holds the config."""
        own = (each for each in self.methods if each.owner is owner and each.node.name == method)
        return {name for each in own for name in each.holders}


class Families:
    def __init__(self, adapter: Adapter) -> None:
        self._library, self._liveness = adapter.library, adapter.analysis(Liveness)
        self._families: dict[Statement, Family] = {}

    def of(self, statement: Statement) -> Family:
        if statement not in self._families:
            members = self._relatives(statement)
            methods = [
                _Method(owner, node)
                for owner in members
                for node in self._live_methods(owner)
                if node.name != "default_config"
            ]
            family = Family(members, methods)
            self._families |= dict.fromkeys([statement, *members], family)
            try:
                self._judge(family)
            except _Escapes as reason:
                family.obstacle = str(reason)
        return self._families[statement]

    def _live_methods(self, statement: Statement) -> Iterator[ast.FunctionDef]:
        for node in classes.members(statement):
            if not isinstance(node, ast.FunctionDef):
                continue
            if not self._liveness.is_dead(node.name, statement.module):
                yield node

    def _touches(self, statement: Statement) -> bool:
        if classes.is_kernel_base(statement) or not re.search("config|cfg", statement.text):
            return False
        return any(
            method.name == "default_config" or dotted_name(node) in _CONFIGS or thread_access(node)
            for method in self._live_methods(statement)
            for node in trees.walk(method)
        )

    def _relatives(self, statement: Statement) -> list[Statement]:
        """The topmost classes that touch the config, with everything that inherits from them."""
        found: list[Statement] = []
        seen, pending = set(), [statement]
        while pending:
            if (current := pending.pop()) in seen:
                continue
            seen.add(current)
            if above := [base for base in self._library.mro(current) if self._touches(base)]:
                found.append(current)
                pending += [*above, *classes.subclasses(self._library, current)]
        return sorted(found, key=lambda member: (member.module.name, member.line))

    def _judge(self, family: Family) -> None:
        while any([_follow(method, family) for method in family.methods]):  # noqa: C419
            pass
        for method in family.methods:
            _collect_reads(method, family)
            self._check_contained(method, family)
        if family.is_spread:
            for provider in family.providers.values():
                keys = (
                    key for node in trees.walk(provider) for key in defaults.entries(node) or ()
                )
                for key in filter(is_thread_key, keys):
                    family.reads.setdefault(str(key), f'["{key}"]')
        if not family.reads:
            return
        self._check_defaults(family)
        self._check_callers(family)
        self._check_untied(family)
        family.pinned = _pinned(family)
        if family.is_spread and (family.pinned is None or PER_THREAD in family.reads):
            raise _Escapes("a config that varies is passed as keyword arguments")
        for key in family.counts:
            values = {
                value
                for owner, provider in family.providers.items()
                for value in defaults.numbers(self._library, owner, provider, key)
            }
            if len(values) == 1 and (number := values.pop()) is not None:
                family.constants[key] = number

    def _check_contained(self, method: _Method, family: Family) -> None:
        own_methods, name = {f"self.{each.node.name}" for each in family.methods}, method.node.name
        for node in trees.walk(method.node):
            callee = dotted_name(node.func) or "" if isinstance(node, ast.Call) else ""
            for child in trees.children(node):
                if dotted_name(child) == "self" and self._reads_config(callee, method.owner):
                    raise _Escapes(f"{callee}() reads the config")
                if dotted_name(child) not in method.holders:
                    continue
                if isinstance(node, ast.keyword) and node.arg is None:
                    family.is_spread = True
                elif callee not in own_methods and not _is_harmless(node, child):
                    raise _Escapes(f"{name}() uses the config as a whole")
            access = thread_access(node)
            if access and (access[0] not in method.holders or classes.is_store(node)):
                raise _Escapes(f"{name}() takes {access[1]} from elsewhere")
            if _initialises(node) and not _passes_the_callers_config(node, method.node):
                raise _Escapes(f"{name}() makes a config of its own")

    def _reads_config(self, callee: str, owner: Statement) -> bool:
        target = self._library.resolve(owner.module, callee or "?")
        if not isinstance(target, Statement):
            return False
        return isinstance(target.node, ast.FunctionDef) and "config" in target.text

    def _check_defaults(self, family: Family) -> None:
        bases = (base for member in family.members for base in self._library.mro(member))
        if not any(map(classes.is_kernel_base, bases)):
            raise _Escapes("it is not a kernel class")
        providers = family.providers.values()
        if not providers or not all(provider.decorator_list for provider in providers):
            raise _Escapes("its default config is not a property")
        if PER_THREAD not in family.reads:
            return
        if "threads" not in family.reads:
            raise _Escapes(f"{PER_THREAD} is read without threads")
        if any(re.search(r"""["']block_size["']""", member.text) for member in family.members):
            raise _Escapes("its config has another block_size")

    def _check_untied(self, family: Family) -> None:
        """A count that must follow another key has to be set along with it."""
        for member in family.members:
            for other in member.module.statements:
                is_used = other is member or (other.name and other.name in member.text)
                if is_used and _TIED.search(other.text):
                    raise _Escapes(f"{other.name} ties threads to another key")

    def _check_callers(self, family: Family) -> None:
        named = re.compile("|".join(rf"\b{member.name}\b" for member in family.members))
        for name in self._library.holding("config=", "kernel", "op"):
            source = self._library.raw(name)
            is_named = any(member.name.encode() in source for member in family.members)
            for other in self._library.module(name).statements if is_named else ():
                configures = _OWN_CONFIG.search(other.text) and named.search(other.text)
                if configures and other not in family.members:
                    raise _Escapes(f"{other.name} passes it a config")


def _follow(method: _Method, family: Family) -> bool:
    """Follow the config one step, into a local or a parameter. Returns whether it moved."""
    found: list[tuple[_Method, str]] = []
    for node in trees.walk(method.node):
        if isinstance(node, ast.Assign) and dotted_name(node.value) in method.holders:
            found += [(method, name.id) for name in node.targets if isinstance(name, ast.Name)]
        elif isinstance(node, ast.Call):
            callee, arguments = dotted_name(node.func), list(map(dotted_name, node.args))
            passed = [(callee, n) for n, name in enumerate(arguments) if name in method.holders]
            if callee == "self.program" and arguments:  # It calls the builder with the config.
                passed.append((arguments[0], 0))
            found += [
                (other, other.node.args.args[position + 1].arg)
                for name, position in passed
                for other in family.methods
                if name == f"self.{other.node.name}" and position + 1 < len(other.node.args.args)
            ]
    new = [(holder, name) for holder, name in found if name not in holder.holders]
    for holder, name in new:
        holder.holders.add(name)
    return bool(new)


def _collect_reads(method: _Method, family: Family) -> None:
    for node in trees.walk(method.node):
        mapping, key = thread_access(node) or ("", "")
        if mapping not in method.holders:
            continue
        family.reads.setdefault(key, f'["{key}"]')
        if isinstance(node, ast.Call):
            family.reads[key] = f".get({_fallback_arguments(node, method)})"
        if key == PER_THREAD:
            names = map(dotted_name, trees.walk(method.node))
            family.builds_from_default |= "self.default_config" in names


def _fallback_arguments(read: ast.Call, method: _Method) -> str:
    """The arguments of a `get`, to be evaluated outside the method."""
    used = {node.id for arg in read.args for node in trees.walk(arg) if isinstance(node, ast.Name)}
    if used & classes.local_names(trees.walk(method.node)) - method.holders - {"self"}:
        raise _Escapes(f"{method.node.name}() computes a fallback for a count")
    holders = "|".join(map(re.escape, sorted(method.holders)))
    arguments = ", ".join(map(ast.unparse, read.args))
    return re.sub(rf"(?<![\w.'])({holders})\b", "self._gpu_config", arguments)


def _is_harmless(parent: ast.AST, config: ast.AST) -> bool:
    """Whether this use of the config shows it to no code outside the family."""
    if isinstance(parent, ast.Assign) and classes.is_store(config):
        source = dotted_name(getattr(parent.value, "func", parent.value)) or ""
        return source.startswith("self.")
    if isinstance(parent, ast.Assign):
        return all(isinstance(target, ast.Name) for target in parent.targets)
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.slice, ast.Constant)
    if isinstance(parent, ast.Attribute):
        return parent.attr == "get"
    if isinstance(parent, ast.Compare):
        return isinstance(parent.left, ast.Constant) and not is_thread_key(parent.left.value)
    if isinstance(parent, ast.Dict):
        return not any(is_thread_key(classes.constant(key)) for key in parent.keys)
    return isinstance(parent, ast.FormattedValue)


def _initialises(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "init_config"


def _passes_the_callers_config(call: ast.Call, method: ast.FunctionDef) -> bool:
    given = {ast.unparse(argument) for argument in call.args}
    stored = (dotted_name(node) for node in trees.walk(method) if classes.is_store(node))
    return given <= {"self", "config", "tune", "None", "False"} and "config" not in stored


def _pinned(family: Family) -> dict[Statement, dict[str, str]] | None:
    pinned = {}
    for owner, provider in family.providers.items():
        spellings = defaults.spelled_out(provider, family.reads)
        if spellings is None or any(len(spellings[key]) != 1 for key in family.counts):
            return None
        counts = {key: spellings[key].pop() for key in family.counts}
        used = set(re.findall(r"(?<![\w.])\w+", " ".join(counts.values())))
        if used & classes.local_names(trees.walk(provider)) - {"self"}:
            return None
        pinned[owner] = counts
    return pinned
