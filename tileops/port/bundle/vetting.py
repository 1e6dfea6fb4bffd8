"""Holds a stranger's kernel text to what the lowering emits, before any of it is run."""

from __future__ import annotations

import ast
import builtins
import re

from tileops.ascend import dialect as ascend
from tileops.ir import dtypes
from tileops.npuir import dialect as npuir

_IMPORTS = {
    *("import tilelang", "import torch"),
    *("import tilelang.language as T", "import tilelang.ascend.language as T"),
}
_MEMBERS = {
    "tilelang": {"jit"},
    "T": {*npuir.DIALECT.names, *ascend.DIALECT.names, "prim_func"},
    "torch": {"empty", *dtypes.BITS},
}
_OF_TENSORS = {"device", "view"}
_BUILT_IN = {"float", "range"}
_JIT_OPTIONS = {"target", "pass_configs"}
# A front end may evaluate a string, as it does an annotation.
_HARMLESS_TEXT = re.compile(r"[\w.]*")
_SYNTAX = (
    *(ast.Module, ast.FunctionDef, ast.arguments, ast.Return, ast.Pass, ast.Expr, ast.Assign),
    *(ast.For, ast.If, ast.With, ast.withitem, ast.Call, ast.keyword, ast.Constant),
    *(ast.Tuple, ast.List, ast.Dict, ast.Subscript, ast.Slice, ast.expr_context),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


def vetted(source: str, factory: str) -> str:
    """The same program. ValueError names what could reach beyond kernels and their tensors."""
    module = ast.parse(source)
    if factory not in (each.name for each in module.body if isinstance(each, ast.FunctionDef)):
        raise ValueError(f"its kernel defines no {factory!r}")
    if ast.get_docstring(module) is not None:
        del module.body[0]
    _vet(module)
    return ast.unparse(module) + "\n"


def _vet(node: ast.AST) -> None:
    match node:
        case ast.Import() if ast.unparse(node) in _IMPORTS:
            return
        case ast.Attribute(ast.Name(name), member, ast.Load()) if name in _MEMBERS:
            if member in _MEMBERS[name]:
                return
            is_allowed = False
        case ast.Attribute(_, member, context):
            is_allowed = member in _OF_TENSORS and isinstance(context, ast.Load)
        case ast.Name(name) | ast.arg(name):
            is_allowed = name not in _MEMBERS and not name.endswith("__")
            # A tile may be called `sum`. Under another name, it cannot turn out to be Python's.
            if hasattr(builtins, name) and name not in _BUILT_IN:
                setattr(node, "id" if isinstance(node, ast.Name) else "arg", f"{name}_renamed")
        case ast.Call(ast.Attribute(ast.Name("tilelang")), _, keywords):
            is_allowed = {each.arg for each in keywords} <= _JIT_OPTIONS
        case ast.Constant(str(text)):
            is_allowed = bool(_HARMLESS_TEXT.fullmatch(text))
        case _:
            is_allowed = isinstance(node, _SYNTAX)
    if not is_allowed:
        raise ValueError(f"its kernel has {ast.unparse(node)[:60]!a}")
    for child in ast.iter_child_nodes(node):
        _vet(child)
