"""What a kernel file says, read without running it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from pathlib import Path

from tileops.diagnostics import BadInput, Code
from tileops.npuir.mode import MODE_VARIABLE, Mode
from tileops.npuir.targets import ASCEND_950, UNKNOWN_TARGET, TargetSoc

_EXPERT_TILES = {"alloc_ub", "alloc_L1", "alloc_L0C"}
_DEVELOPER_TILES = {"alloc_shared", "alloc_fragment"}


def parse(path: Path, unreadable: Code) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        message = f"cannot read it: {getattr(error, 'msg', error)}."
        raise BadInput(unreadable.at(message, path, getattr(error, "lineno", None))) from None


def has_kernel(tree: ast.AST) -> bool:
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return any("prim_func" in ast.unparse(d) for node in functions for d in node.decorator_list)


def declared_dialect(tree: ast.AST) -> str | None:
    """Both TileLangs have a `tilelang.language`, so the fork's files tell by their target."""
    named = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import() | ast.ImportFrom():
                if re.search(r"\btilelang(\.| import )ascend\b", ast.unparse(node)):
                    named.add("ascend")
            case ast.keyword("target", ast.Constant("npuir")):
                named.add("npuir")
    return named.pop() if len(named) == 1 else None


def require_chip(tree: ast.Module, target: TargetSoc, path: Path) -> None:
    if (dialect := declared_dialect(tree)) not in (None, target.dialect):
        chip = ASCEND_950.name if dialect == ASCEND_950.dialect else "Ascend910B"
        found = UNKNOWN_TARGET.at(f"its kernels are for {chip}, and the target is {target}.", path)
        raise BadInput(replace(found, remedy=f"Pass --target {chip}."))


def mode_of(tree: ast.Module) -> Mode:
    return declared_mode(tree) or implied_mode(tree)


def declared_mode(tree: ast.Module) -> Mode | None:
    """The mode that a file sets or marks its tests with, if it names exactly one."""
    words = set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name("ASCEND_MODE")], ast.Constant(str(word))):
                words.add(word)
            case ast.Assign(
                [ast.Subscript(_, ast.Constant(key))], ast.Constant(str(word))
            ) | ast.Call(_, [ast.Constant(key), ast.Constant(str(word))]) if key == MODE_VARIABLE:
                words.add(word)
            case ast.Call(
                ast.Attribute(ast.Attribute(_, "mark"), "mode"), [ast.Constant(str(word))]
            ):
                words.add(word)
    modes = set(map(Mode.parse, words))
    return modes.pop() if len(modes) == 1 else None


def implied_mode(tree: ast.Module) -> Mode:
    """The mode whose names a file uses. Developer mode takes Expert tiles too, but no scope."""
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    expert = "Scope" in used or (used & _EXPERT_TILES and not used & _DEVELOPER_TILES)
    return Mode.EXPERT if expert else Mode.DEVELOPER
