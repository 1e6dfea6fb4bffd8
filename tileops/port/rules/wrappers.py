"""A thread count that is a constant of the kernel class leaves the custom op's signature too."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass

import libcst as cst

from tileops.port.rules import classes, syntax
from tileops.port.rules.configs import Families, is_thread_key, thread_access
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.rewriting import REMOVE, Result, rewrite
from tileops.port.rules.threads import C6, K9, private_name
from tileops.port.source import trees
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
                wrapper.name: self._counts(wrapper, module)
                for wrapper in _decorated_with("custom_op", module)
                if any(map(is_thread_key, _parameters(wrapper)))
            }
        return self._modules[module]

    def _counts(self, wrapper: ast.FunctionDef, module: Module) -> list[Count]:
        name = wrapper.name
        if any(name in other.imports for other in self._library.modules(mentioning=name)):
            return []
        fakes = _decorated_with(f"{name}.register_fake", module)
        calls: list[tuple[Statement, ast.Call]] = []
        for user in module.statements:
            if name in user.text and user.node not in (wrapper, *fakes):
                nodes = user.nodes
                own = [n for n in nodes if isinstance(n, ast.Call) and dotted_name(n.func) == name]
                if len(own) != sum(dotted_name(node) == name for node in nodes):
                    return []  # The op is passed around, so some calls are out of sight.
                calls += [(user, call) for call in own]
        counts = []
        for position, parameter in enumerate(_parameters(wrapper)):
            if is_thread_key(parameter) and all(_can_lose(fake, position) for fake in fakes):
                values = {self._constant(user, call, position, parameter) for user, call in calls}
                if len(values) == 1 and (attribute := values.pop()):
                    counts.append(Count(parameter, position, attribute))
        return counts

    def _constant(self, user: Statement, call: ast.Call, position: int, name: str) -> str | None:
        """The class attribute that this call passes, if that is the same for every instance."""
        family = self._families.of(user)
        if not family.is_adapted or not classes.owner(self._library, user, "default_config"):
            return None
        if any(isinstance(argument, ast.Starred) for argument in call.args[: position + 1]):
            return None
        method = next(member for member in classes.members(user) if call in trees.walk(member))
        named = (entry.value for entry in call.keywords if entry.arg == name)
        value = call.args[position] if position < len(call.args) else next(named, None)
        if isinstance(value, ast.Name):
            value = _only_value(value.id, method)
        mapping, key = thread_access(value) or ("", "")
        is_read = mapping in family.holders(user, getattr(method, "name", ""))
        return f"{user.name}.{private_name(key)}" if is_read and key in family.constants else None


def _decorated_with(ending: str, module: Module) -> list[ast.FunctionDef]:
    return [
        function
        for function in module.tree.body
        if isinstance(function, ast.FunctionDef)
        for decorator in function.decorator_list
        if (dotted_name(getattr(decorator, "func", decorator)) or "").endswith(ending)
    ]


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in function.args.args]


def _can_lose(fake: ast.FunctionDef, position: int) -> bool:
    """A fake takes the op's arguments by position. It must ignore this one, or not index them."""
    parameters = _parameters(fake)
    used = (line for line in fake.body if not _discards(line))
    names = {node.id for line in used for node in trees.walk(line) if isinstance(node, ast.Name)}
    if position < len(parameters):
        return is_thread_key(parameters[position].lstrip("_")) and parameters[position] not in names
    return fake.args.vararg is None or fake.args.vararg.arg not in names


def _discards(line: ast.stmt) -> bool:
    """`_ = (a, b)` or `del a, b`, with which a fake says that it ignores its arguments."""
    is_thrown = isinstance(line, ast.Assign) and dotted_name(line.targets[0]) == "_"
    return is_thrown or (isinstance(line, ast.Delete) and len(line.targets) > 1)


def _only_value(name: str, method: ast.stmt) -> ast.expr | None:
    """What a method assigns to a local, if it does so once."""
    nodes = trees.walk(method)
    stores = [node for node in nodes if dotted_name(node) == name and classes.is_store(node)]
    return next((n.value for n in nodes if isinstance(n, ast.Assign) and n.targets == stores), None)


def _wrappers(site: Site) -> dict[str, list[Count]]:
    found = site.adapter.analysis(Wrappers).of(site.module)
    return {name: counts for name, counts in found.items() if name in site.statement.text}


@rule(K9, cst.FunctionDef, when=_wrappers, roles=("kernel",))
def _signature(node: cst.FunctionDef, site: Site) -> Result | None:
    for name, counts in _wrappers(site).items() if len(site.path) == 2 else ():
        is_wrapper = node.name.value == name
        is_fake = site.statement.node in _decorated_with(f"{name}.register_fake", site.module)
        if is_wrapper and not counts:
            site.report(C6, f"{name} keeps its thread count, which is not one constant.")
        if counts and (is_wrapper or is_fake):
            params = node.params.params
            lost = [params[count.position] for count in counts if count.position < len(params)]
            for param in lost:
                site.record(K9, param.name.value)
            change = functools.partial(_substitute if is_wrapper else _forget, counts)
            kept = node.params.with_changes(params=syntax.without(params, lost))
            return node.with_changes(params=kept, body=rewrite(node.body, change))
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
