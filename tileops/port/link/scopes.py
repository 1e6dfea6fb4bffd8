"""Which names a piece of code takes from outside itself."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, get_args

from tileops.port.source import trees
from tileops.port.source.layout import is_library_name
from tileops.port.source.module import IMPORTS, Module, bound_names, dotted_name, is_toolchain

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_CHAINS = (ast.Name, ast.Attribute)
_SCOPED = {*get_args(Function), *get_args(Comprehension), ast.ClassDef, ast.AnnAssign}
_BINDERS = (ast.Name, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CAPTURES = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar)


class Use(NamedTuple):
    """A global name with the attributes taken from it, as in `torch.nn.Module`."""

    chain: str
    node: ast.expr
    # Whether it is evaluated as the module loads, and not later inside a function.
    eager: bool
    # Set when an import inside the code binds the name to something that the port moves.
    origin: str | None = None


@dataclass(frozen=True)
class _Scope:
    # Local name -> origin if a moved import binds it, else None.
    names: dict[str, str | None] = field(default_factory=dict)
    # What nested functions see: a class body's names are not among them.
    inherited: dict[str, str | None] = field(default_factory=dict)
    eager: bool = True


def is_moved(origin: str) -> bool:
    return is_library_name(origin) or is_toolchain(origin)


class Uses:
    """The global names, string constants and moved local imports of a parsed statement."""

    def __init__(self, tree: ast.Module, module: Module, has_walrus: bool) -> None:
        self.names: list[Use] = []
        self.strings: list[ast.Constant] = []
        self.has_moved_imports = False
        self._module, self._has_walrus = module, has_walrus
        imported = {k: v for k, v in self._locals(tree.body).items() if v}
        self._visit_all(tree.body, _Scope({**imported}, {**imported}))

    def _locals(self, body: Iterable[ast.AST]) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        declared_global: set[str] = set()
        pending = list(body)
        while pending:
            node = pending.pop()
            if not self._has_walrus and _is_value(node):
                continue  # Only `:=` binds a name inside a value, and most code is values.
            if isinstance(node, IMPORTS):
                for name, origin in self._module.origins(node):
                    names[name] = origin if is_moved(origin) else None
                    self.has_moved_imports |= is_moved(origin)
            elif isinstance(node, _BINDERS):
                for name in bound_names(node):
                    names.setdefault(name, None)
            elif isinstance(node, ast.Global):
                declared_global.update(node.names)
            elif isinstance(node, ast.comprehension):
                pending += [node.iter, *node.ifs]  # Only a walrus binds outside of it.
            elif not isinstance(node, ast.Lambda):
                if isinstance(node, _CAPTURES) and node.name:
                    names[node.name] = None
                pending += trees.children(node)
        return {name: origin for name, origin in names.items() if name not in declared_global}

    def _visit_all(self, nodes: Iterable[ast.AST | None], scope: _Scope) -> None:
        for node in nodes:
            if node is not None:
                self._visit(node, scope)

    def _visit(self, node: ast.AST, scope: _Scope) -> None:
        if isinstance(node, _CHAINS) and (chain := dotted_name(node)):
            head = chain.partition(".")[0]
            is_binding = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if not is_binding and (head not in scope.names or scope.names[head]):
                self.names.append(Use(chain, node, scope.eager, scope.names.get(head)))
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                self.strings.append(node)
        elif type(node) not in _SCOPED:
            for child in trees.children(node):
                self._visit(child, scope)
        elif isinstance(node, Function):
            self._visit_function(node, scope)
        elif isinstance(node, ast.ClassDef):
            self._visit_class(node, scope)
        elif isinstance(node, Comprehension):
            self._visit(node.generators[0].iter, scope)
            targets = (name for loop in node.generators for name in bound_names(loop.target))
            names = {**scope.inherited, **dict.fromkeys(targets)}
            parts = [part for part in trees.children(node) if part is not node.generators[0]]
            self._visit_all([*parts, *node.generators[0].ifs], _Scope(names, names, scope.eager))
        elif isinstance(node, ast.AnnAssign):
            self._visit_annotation(node.annotation, scope)
            self._visit_all([node.target, node.value], scope)

    def _visit_function(self, node: Function, scope: _Scope) -> None:
        signature = node.args
        parameters = [arg for arg in trees.children(signature) if isinstance(arg, ast.arg)]
        self._visit_all([*signature.defaults, *signature.kw_defaults], scope)
        if isinstance(node, ast.Lambda):
            body: list[ast.AST] = [node.body]
        else:
            body = [*node.body]
            self._visit_all(node.decorator_list, scope)
            for annotation in (*(arg.annotation for arg in parameters), node.returns):
                self._visit_annotation(annotation, scope)
        names = {**scope.inherited, **self._locals(body)}
        names.update(dict.fromkeys(arg.arg for arg in parameters))
        self._visit_all(body, _Scope(names, names, eager=False))

    def _visit_class(self, node: ast.ClassDef, scope: _Scope) -> None:
        self._visit_all([*node.decorator_list, *node.bases, *node.keywords], scope)
        # A class body reads a global until it binds that name itself, as in `SIZE = SIZE`.
        names = dict(scope.inherited)
        for statement in node.body:
            self._visit(statement, replace(scope, names=names))
            names = {**names, **self._locals([statement])}

    def _visit_annotation(self, node: ast.expr | None, scope: _Scope) -> None:
        if node is None:
            return
        self._visit(node, scope)
        for text in _forward_references(node):
            try:
                self._visit(ast.parse(text, mode="eval").body, replace(scope, eager=False))
            except SyntaxError:
                continue  # An annotation may be any string.


def _is_value(node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)


def _forward_references(node: ast.expr) -> Iterable[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    if isinstance(node, ast.Subscript):
        is_literal = (dotted_name(node.value) or "").endswith("Literal")
        return [] if is_literal else _forward_references(node.slice)
    if isinstance(node, ast.Tuple | ast.List):
        return [text for item in node.elts for text in _forward_references(item)]
    return []
