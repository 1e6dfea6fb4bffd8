"""What one section says, whichever operator reaches it."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from tileops.port.link.section import External, Section, Symbol
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names, dotted_name

Function = ast.FunctionDef | ast.AsyncFunctionDef

_NAMED = Function | ast.ClassDef | ast.alias | ast.ExceptHandler | ast.MatchAs | ast.MatchStar
_SETTERS = ("setattr", "delattr", "__setattr__", "object", "patch")
_READERS = ("get", "items", "keys", "values", "index", "count", "copy")


@dataclass
class Method:
    """What a function does with its receiver, if it has one, and with its other names."""

    receiver: str = ""
    uses: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    # Whether it may get at its receiver's members in other ways.
    is_opaque: bool = False
    # Names that more than one place binds, and those that an expression or a closure binds.
    rebound: set[str] = field(default_factory=set)
    volatile: set[str] = field(default_factory=set)


class Facts:
    def __init__(self, section: Section) -> None:
        self.section = section
        self.methods: dict[ast.stmt, Method] = {}
        # The attributes and globals that it may change, and the members that it takes from
        # anything but a method's own receiver.
        self.changed: set[str] = set()
        self.taken: set[str] = set()
        for top in section.tree.body:
            is_class = isinstance(top, ast.ClassDef)
            for node in top.body if isinstance(top, ast.ClassDef) else [top]:
                self.methods[node] = self._read(node, is_class)

    @cached_property
    def meanings(self) -> dict[ast.AST, list[Statement | str]]:
        """For each node that spells a global, its definitions or its name outside the library."""
        found: dict[ast.AST, list[Statement | str]] = {}
        for link in self.section.links:
            node, target = link.node, link.target
            if isinstance(target, External):
                rest = (dotted_name(node) or "").removeprefix(link.spelling)
                found[node] = [target.origin + rest]
            elif isinstance(target, Symbol):
                while isinstance(node, ast.Attribute) and dotted_name(node) != link.spelling:
                    node = node.value
                found.setdefault(node, []).append(target.statement)
        for use in self.section.uses.names:
            if use.chain.partition(".")[0] in self.section.binds:
                found.setdefault(trees.walk(use.node)[-1], [self.section.source])
        return found

    def _read(self, member: ast.stmt, in_class: bool) -> Method:
        method, bound = Method(), Counter[str]()
        if in_class and isinstance(member, Function) and not has_decorator(member, "staticmethod"):
            first = [*member.args.posonlyargs, *member.args.args][:1]
            method.receiver = first[0].arg if first else ""
        for node in trees.walk(member):
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Load):
                    bound[node.id] += 1
            elif isinstance(node, ast.Attribute):
                self._attribute(node, method)
            elif isinstance(node, ast.Call):
                self._call(node, method)
            elif isinstance(node, ast.Constant):
                if isinstance(node.value, str) and node.value.isidentifier():
                    self.taken.add(node.value)
            elif isinstance(node, ast.arg):
                bound[node.arg] += 1
            elif isinstance(node, ast.Subscript):
                if not isinstance(node.ctx, ast.Load):
                    self.changed.add(last_name(node.value))
            elif isinstance(node, ast.NamedExpr):
                method.volatile.add(node.target.id)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                method.volatile.update(node.names)
                self.changed.update(node.names)
            elif node is not member and isinstance(node, _NAMED):
                if isinstance(node, ast.ClassDef) and node.bases:  # It may override a constant.
                    self.changed.update(name for each in node.body for name in bound_names(each))
                method.volatile.update(filter(None, [getattr(node, "asname", None) or node.name]))
        method.rebound = {name for name, count in bound.items() if count > 1}
        method.is_opaque |= method.receiver in method.rebound | method.volatile
        return method

    def _attribute(self, node: ast.Attribute, method: Method) -> None:
        is_own, is_read = is_receiver(node.value, method), isinstance(node.ctx, ast.Load)
        if is_own or is_super(node.value):
            (method.uses if is_read else method.stores).add(node.attr)
            method.is_opaque |= node.attr == "__dict__"
        else:
            (self.taken if is_read else self.changed).add(node.attr)

    def _call(self, node: ast.Call, method: Method) -> None:
        callee, name = node.func, last_name(node.func)
        if isinstance(callee, ast.Attribute) and name not in _READERS:
            # A string or a dtype has no method that changes it, and a list or a set does.
            self.changed.add(f"{last_name(callee.value)}()")
        if name in _SETTERS or (name == "type" and len(node.args) == 3):
            texts = [each.value for each in trees.walk(node) if isinstance(each, ast.Constant)]
            names = [text.rpartition(".")[2] for text in texts if isinstance(text, str)]
            self.changed.update(names)
            method.is_opaque |= not names
        if node.args and is_receiver(node.args[0], method):
            # `Base.__init__(self)` runs a method that no lookup on the receiver finds.
            owner = callee.value if isinstance(callee, ast.Attribute) else None
            is_unbound = owner is not None and last_name(owner).lstrip("_")[:1].isupper()
            method.is_opaque |= name == "vars" or is_unbound


def defaults(signature: ast.arguments) -> dict[ast.arg, ast.expr]:
    ordered = reversed([*signature.posonlyargs, *signature.args])
    named = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    last = dict(zip(ordered, reversed(signature.defaults), strict=False))
    return last | {parameter: default for parameter, default in named if default}


def is_receiver(node: ast.AST, method: Method) -> bool:
    return isinstance(node, ast.Name) and node.id == method.receiver


def is_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) == "super"


def last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def has_decorator(function: Function, *names: str) -> bool:
    return any(last_name(decorator) in names for decorator in function.decorator_list)


def is_property(function: Function) -> bool:
    return has_decorator(function, "property", "cached_property")
