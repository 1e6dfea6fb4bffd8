"""A thread count that is a constant of the kernel class leaves the custom op's signature too."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass

import libcst as cst

from tileops.port.rules import classes, syntax
from tileops.port.rules.configs import CONFIGS, Families, is_thread_key
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.rewriting import REMOVE, Result, rewrite
from tileops.port.rules.threads import C6, K9, private_name
from tileops.port.source.module import Module, Statement, dotted_name


@dataclass(frozen=True)
class Count:
    """A parameter of a custom op, and the class attribute that takes its place."""

    name: str
    position: int
    attribute: str


class Wrappers:
    def __init__(self, adapter: Adapter) -> None:
        self._library, self._families = adapter.library, adapter.analysis(Families)
        self._modules: dict[Module, dict[str, list[Count]]] = {}

    def of(self, module: Module) -> dict[str, list[Count]]:
        """The module's custom ops that take thread counts, each with those that it can lose."""
        if module not in self._modules:
            self._modules[module] = {
                statement.name: self._counts(statement, parameters)
                for statement in (module.statements if "custom_op" in module.text else ())
                if _decorated(statement, "custom_op")
                if any(map(is_thread_key, parameters := _parameters(statement)))
            }
        return self._modules[module]

    def _counts(self, wrapper: Statement, parameters: list[str]) -> list[Count]:
        module, name = wrapper.module, wrapper.name
        if any(
            other is not module and name in other.imports
            for other in self._library.modules(mentioning=name)
        ):
            return []
        users = [
            other for other in module.statements if name in other.text and other is not wrapper
        ]
        fakes = [user for user in users if _decorated(user, f"{name}.register_fake")]
        calls = []
        for user in (user for user in users if user not in fakes):
            nodes = list(ast.walk(user.node))
            own = [n for n in nodes if isinstance(n, ast.Call) and dotted_name(n.func) == name]
            if len(own) != sum(isinstance(n, ast.Name) and n.id == name for n in nodes):
                return []
            calls += [(user, call) for call in own]
        counts = []
        for position, parameter in enumerate(parameters):
            if is_thread_key(parameter) and all(_can_lose(fake, position) for fake in fakes):
                values = {self._constant(user, call, position, parameter) for user, call in calls}
                if len(values) == 1 and (attribute := values.pop()):
                    counts.append(Count(parameter, position, attribute))
        return counts

    def _constant(self, user: Statement, call: ast.Call, position: int, name: str) -> str | None:
        """The class attribute that this call passes, if that is the same for every instance."""
        if any(isinstance(argument, ast.Starred) for argument in call.args[: position + 1]):
            return None
        named = (entry.value for entry in call.keywords if entry.arg == name)
        value = call.args[position] if position < len(call.args) else next(named, None)
        if isinstance(value, ast.Name):
            value = _only_value(user, call, value.id)
        family = self._families.of(user)
        if not family.is_adapted or not classes.owner(self._library, user, "default_config"):
            return None
        aliases = {alias for names in family.aliases.values() for alias in names}
        if isinstance(value, ast.Call) and getattr(value.func, "attr", "") == "get":
            mapping, key = value.func.value, value.args[0]  # type: ignore[attr-defined]
        elif isinstance(value, ast.Subscript):
            mapping, key = value.value, value.slice
        else:
            return None
        key = getattr(key, "value", None)
        if dotted_name(mapping) not in {*CONFIGS, *aliases} or key not in family.constants:
            return None
        return f"{user.name}.{private_name(key)}"


def _decorated(statement: Statement, ending: str) -> bool:
    decorators = (
        getattr(node, "func", node) for node in getattr(statement.node, "decorator_list", ())
    )
    return any((dotted_name(node) or "").endswith(ending) for node in decorators)


def _parameters(function: Statement) -> list[str]:
    return [argument.arg for argument in function.node.args.args]  # type: ignore[attr-defined]


def _can_lose(fake: Statement, position: int) -> bool:
    """A fake takes the op's arguments by position. It must ignore this one, or not index them."""
    parameters = _parameters(fake)
    used = (line for line in fake.node.body if not _discards(line))  # type: ignore[attr-defined]
    names = {node.id for line in used for node in ast.walk(line) if isinstance(node, ast.Name)}
    if position < len(parameters):
        return is_thread_key(parameters[position].lstrip("_")) and parameters[position] not in names
    return getattr(fake.node.args.vararg, "arg", None) not in names  # type: ignore[attr-defined]


def _discards(line: ast.stmt) -> bool:
    """`_ = (a, b)`, with which a fake says that it ignores its arguments."""
    return isinstance(line, ast.Assign) and dotted_name(line.targets[0]) == "_"


def _only_value(user: Statement, call: ast.Call, name: str) -> ast.expr | None:
    """What the method that makes `call` assigns to a local, if it does so once."""
    methods = getattr(user.node, "body", ())
    method = next(m for m in methods if m.lineno <= call.lineno <= m.end_lineno)
    nodes = list(ast.walk(method))
    stores = [n for n in nodes if dotted_name(n) == name and isinstance(n.ctx, ast.Store)]  # type: ignore[attr-defined]
    values = [n.value for n in nodes if isinstance(n, ast.Assign) and n.targets == stores]
    return values[0] if values else None


def _wrappers(site: Site) -> dict[str, list[Count]]:
    found = site.adapter.analysis(Wrappers).of(site.module)
    return {name: counts for name, counts in found.items() if name in site.statement.text}


@rule(K9, cst.FunctionDef, when=_wrappers, roles=("kernel",))
def _signature(node: cst.FunctionDef, site: Site) -> Result | None:
    for name, counts in _wrappers(site).items() if len(site.path) == 2 else ():
        if node.name.value == name and not counts:
            site.report(C6, f"{name} keeps its thread count, which is not one constant.")
        if counts and (
            node.name.value == name or _decorated(site.statement, f"{name}.register_fake")
        ):
            params = node.params.params
            lost = [params[count.position] for count in counts if count.position < len(params)]
            change = _substitute if node.name.value == name else _forget
            body = rewrite(node.body, functools.partial(change, counts))
            for param in lost:
                site.record(K9, param.name.value)
            kept = node.params.with_changes(params=syntax.without(params, lost))
            return node.with_changes(params=kept, body=body)
    return None


def _substitute(counts: list[Count], node: cst.CSTNode) -> Result | None:
    name = node.value if type(node) is cst.Name else None
    return next((syntax.expression(c.attribute) for c in counts if c.name == name), None)


def _forget(counts: list[Count], node: cst.CSTNode) -> Result | None:
    name = syntax.dotted(node.value) if type(node) is cst.Element else None
    return REMOVE if any(count.name == name for count in counts) else None


@rule(K9, cst.Arg, when=_wrappers, roles=("kernel",), phase="enter")
def _argument(node: cst.Arg, site: Site) -> Result | None:
    call = site.parent
    if not isinstance(call, cst.Call):
        return None
    counts = site.adapter.analysis(Wrappers).of(site.module).get(syntax.dotted(call.func), ())
    for count in counts:
        at_position = node.keyword is None and call.args.index(node) == count.position
        if at_position or syntax.last_name(node.keyword) == count.name:
            return REMOVE
    return None
