"""The calls that may build a kernel class.

An operator seldom names the class there: it has been through tables, attributes and arguments. So
each section is read as flows between places, and a call counts if a class can flow to its callee.
An attribute, or a function's parameter, is one place for all that have its name.
"""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tileops.port.link.graph import Graph
from tileops.port.reach.facts import Facts, Function, defaults, is_property, last_name
from tileops.port.source import trees
from tileops.port.source.module import Statement
from tileops.port.walk import reachable

Place = Hashable

_KERNEL_CLASS: Place = "a kernel class"
# In place of a function's name, where the callee is a value.
_ANYONE = "any function"
_EVERY, _SOME = "every parameter", "some parameter"
# These neither call a class that they are given nor give it back.
_CONSUMERS = {"torch", "tilelang", "tvm", "math", "inspect", "isinstance", "issubclass", "len"}
_CARRIERS = {"pytest", "typing", *vars(builtins)} - {"map"}
_FILLERS = ("append", "extend", "insert", "add", "update", "setdefault")
_LOOKUPS = ("get", "pop", "popitem", "setdefault", "items", "keys", "values", "copy", "union")


@dataclass(frozen=True)
class Site:
    """A call of a class or, if `is_lost`, code that puts one where it cannot be followed."""

    facts: Facts
    node: ast.AST
    is_lost: bool = False
    # The operator that is given the class, which only loses it if that is another's code.
    operator: Statement | None = None


class Builders:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._taken: dict[Facts, set[str]] = {}
        # The flows of every section that has been read, by their source.
        self._flows: dict[Place, list[tuple[Facts, list[Place]]]] = defaultdict(list)

    def sites(self, code: Sequence[Facts]) -> list[Site]:
        included = set(code)
        for facts in included - self._taken.keys():
            reader = _Reader(self._graph, facts)
            self._taken[facts] = reader.taken
            for source, targets in reader.flows.items():
                self._flows[source].append((facts, targets))
        # A function that is taken as a value may be called by anyone.
        taken = set().union(*map(self._taken.__getitem__, code))

        def onward(place: Place) -> Iterable[Place]:
            flows = self._flows.get(place, ())
            found = [to for facts, targets in flows if facts in included for to in targets]
            match place:
                case ("result", name) if name in taken:
                    found.append(("result", _ANYONE))
                case (caller, key) if caller is _ANYONE:
                    found += filter(self._flows.__contains__, ((name, key) for name in taken))
            return found

        return [place for place in reachable([_KERNEL_CLASS], onward) if isinstance(place, Site)]


class _Reader:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.flows: dict[Place, list[Place]] = defaultdict(list)
        self.taken: set[str] = set()
        self._graph, self._facts, self._source = graph, facts, facts.section.source
        self._is_kernel_class = graph.is_kernel_class(self._source)
        # Whose variables are being read, and where a `return` leads.
        self._scope: Place = None
        self._result: Place = None
        self._receiver = ""
        # Variables that may hold somebody else's container.
        self._aliases: set[Place] = set()
        if self._is_kernel_class:
            self._flow([_KERNEL_CLASS], [self._source])
        for node, method in facts.methods.items():
            self._receiver = method.receiver
            if isinstance(node, Function):
                self._scope = node
                self._result = "attribute" if is_property(node) else "result", node.name
                if self._is_kernel_class and method.receiver == "cls":
                    self._flow([_KERNEL_CLASS], [(node, "cls")])
                self._function(node, is_a_value=node.name == "__init__")
                continue
            self._scope = "attribute" if self._source.members else None
            self._read(node)
            if isinstance(node, ast.AnnAssign):  # It may be a field of a dataclass.
                self._flow([(self._source.name, _SOME)], self._read(node.target))

    def _flow(self, sources: Iterable[Place], targets: Sequence[Place]) -> None:
        for source in sources:
            self.flows[source] += targets

    def _function(self, node: Function | ast.Lambda, is_a_value: bool) -> None:
        signature = node.args
        callers = [getattr(node, "name", ""), *[_ANYONE] * is_a_value]
        # Pytest passes what a decorator lists, and what the fixture of that name gives.
        given = self._all(getattr(node, "decorator_list", ()))
        for parameter, default in defaults(signature).items():
            self._flow(self._read(default), [(self._scope, parameter.arg)])
        ordered = [
            p.arg for p in (*signature.posonlyargs, *signature.args) if p.arg != self._receiver
        ]
        for at, name in (*enumerate(ordered), *((p.arg, p.arg) for p in signature.kwonlyargs)):
            passed = [(caller, key) for caller in callers for key in (at, name, _EVERY)]
            self._flow([*given, *passed, ("result", name)], [(self._scope, name)])
            self._aliases.add((self._scope, name))
        for starred in filter(None, (signature.vararg, signature.kwarg)):
            self._flow([(caller, _SOME) for caller in callers], [(self._scope, starred.arg)])
        if isinstance(node, ast.Lambda):
            self._flow(self._read(node.body), [self._result])
        else:
            self._all(node.body)

    def _all(self, nodes: Iterable[ast.AST]) -> list[Place]:
        return [place for node in nodes for place in self._read(node)]

    def _read(self, node: ast.AST) -> list[Place]:
        """Note the flows inside a node, and return the places that its value may come from."""
        if meaning := self._facts.meanings.get(node):
            definitions = [each for each in meaning if isinstance(each, Statement)]
            self.taken.update(each.name for each in definitions)
            return [*definitions]
        if isinstance(node, ast.Name):
            if node.id.endswith("dtype"):  # It often shares a tuple with a class, and is none.
                return []
            return [(self._scope, node.id) if self._scope else self._source]
        if isinstance(node, ast.Constant | ast.Raise):
            return []
        if isinstance(node, ast.Attribute):
            return self._member(node.value, node.attr)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Subscript):
            self._read(node.slice)
            return self._read(node.value)
        if isinstance(node, Function | ast.Lambda):
            outer, self._result = self._result, ("result", _ANYONE)
            self._function(node, is_a_value=True)
            self._result = outer
            return []
        parts = {child: self._read(child) for child in trees.children(node)}
        for target, value in _assignments(node):
            if isinstance(target, ast.Subscript):
                self._fill(parts[target], parts[value], node)
            else:
                self._flow(parts[value], parts[target])
            if isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
                self._aliases.update(parts[target] if isinstance(target, ast.Name) else ())
        if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value:
            self._flow(parts[node.value], [self._result])
        if isinstance(node, ast.stmt | ast.Compare | ast.JoinedStr | ast.UnaryOp):
            return []
        return [place for places in parts.values() for place in places]

    def _member(self, owner: ast.expr, name: str) -> list[Place]:
        self._read(owner)
        self.taken.add(name)
        return self._class_of(owner) if name == "__class__" else [("attribute", name)]

    def _class_of(self, node: ast.expr) -> list[Place]:
        is_own = isinstance(node, ast.Name) and node.id == self._receiver
        is_kernel = self._is_kernel_class if is_own else "kernel" in ast.unparse(node).lower()
        return [_KERNEL_CLASS] if is_kernel else []

    def _fill(self, container: list[Place], contents: list[Place], node: ast.AST) -> None:
        lost = [Site(self._facts, node, is_lost=True)] if self._aliases & {*container} else []
        self._flow(contents, [*container, *lost])

    def _call(self, node: ast.Call) -> list[Place]:
        callee, name = node.func, last_name(node.func)
        meaning = self._facts.meanings.get(callee, [""])[0]
        arguments = [(key, self._read(argument)) for key, argument in _keyed(node)]
        given = [place for _, places in arguments for place in places]
        if isinstance(callee, ast.Name) and not meaning and name in vars(builtins):
            meaning = name
        if meaning and isinstance(meaning, str):
            return self._external(node, meaning, given)
        if isinstance(meaning, Statement) and isinstance(meaning.node, Function):
            callers, result = [meaning.name], [("result", meaning.name)]
        elif isinstance(callee, ast.Attribute) and not meaning:
            # It is a method, perhaps of a container, or else an attribute that holds a callable.
            container = self._read(callee.value)
            self._flow([("attribute", name)], [Site(self._facts, node)])
            if name in _FILLERS:
                self._fill(container, given, node)
            contents = [*container, *(p for _, default in arguments[1:] for p in default)]
            callers, result = [name], [("result", name), *(contents if name in _LOOKUPS else ())]
        else:
            self._flow(self._read(callee), [Site(self._facts, node)])
            callers, result = [_ANYONE, name], [("result", _ANYONE)]
            if isinstance(meaning, Statement) and self._graph.is_operator(meaning):
                self._flow(given, [Site(self._facts, node, is_lost=True, operator=meaning)])
        for key, places in arguments:
            self._flow(places, [(caller, each) for caller in callers for each in (key, _SOME)])
        return [*result]

    def _external(self, node: ast.Call, origin: str, given: list[Place]) -> list[Place]:
        package = origin.partition(".")[0]
        match origin, node.args:
            case "type", [instance]:
                return self._class_of(instance)
            case "getattr", [owner, ast.Constant(str(name)), *_]:
                return [*given, *self._member(owner, name)]
            case "setattr", [_, ast.Constant(str(name)), _]:
                self._flow(given, [("attribute", name)])
        if package not in _CONSUMERS and package not in _CARRIERS:
            self._flow(given, [Site(self._facts, node, is_lost=True)])
        return [] if package in _CONSUMERS else given


def _keyed(call: ast.Call) -> Iterator[tuple[int | str, ast.expr]]:
    """Each argument with its parameter's position or name."""
    is_shifted = False
    for at, argument in enumerate(call.args):
        is_shifted |= isinstance(argument, ast.Starred)
        yield _EVERY if is_shifted else at, argument
    yield from ((keyword.arg or _EVERY, keyword.value) for keyword in call.keywords)


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr) and node.value:
        return [(node.target, node.value)]
    if isinstance(node, ast.For | ast.comprehension):
        return [(node.target, node.iter)]
    if isinstance(node, ast.withitem) and node.optional_vars:
        return [(node.optional_vars, node.context_expr)]
    return []
