"""The files that are offered, and what can be said against them without running a test."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from pathlib import Path

from tileops.catalog.ported import Meta, State
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang import codes, signatures
from tileops.lang.calls import Serves
from tileops.npuir.codes import NOT_TRACED
from tileops.npuir.mode import Mode
from tileops.npuir.parsing import has_kernel, mode_of, parse
from tileops.npuir.targets import TargetSoc
from tileops.ownership import BOM, decoded, unsealed
from tileops.port.project.originals import generated, integrated_folder


@dataclass(frozen=True)
class Candidate:
    """A kernel file, and the extracted `function` of `owner` that it is for."""

    path: Path
    text: str
    owner: Meta
    function: str
    mode: Mode
    # None for a file in the form that `lower` writes, which serves the calls that it lists.
    definition: ast.FunctionDef | None = None
    # The document that is to go beside it.
    design: Path | None = None

    @property
    def name(self) -> str:
        stem = re.sub(r"\W", "_", self.path.stem, flags=re.ASCII)
        if self.definition:
            return self.function
        return f"{stem}_exact" if stem in (*self.owner.extracted_functions, "__init__") else stem

    @property
    def place(self) -> str:
        return f"{integrated_folder(self.owner)}/{self.name}.py"

    @property
    def is_as_lowered(self) -> bool:
        return self.definition is None and unsealed(self.text) is not None


def candidate(
    path: Path, meta: Meta, function: str | None, mode: Mode | None, parts: Sequence[Meta] = ()
) -> Candidate:
    """`parts` are the operators that this one is built from, whose kernels `lower` writes too."""
    tree, text = parse(path, codes.BAD_KERNEL_FILE), decoded(path.read_bytes())
    try:
        serves = Serves.of(text.removeprefix(BOM))
    except (SyntaxError, ValueError) as error:
        raise _bad(f"cannot read its SERVES: {error}.", path) from None
    if serves:
        owners = [each for each in (meta, *parts) if serves.function in each.extracted_functions]
        if not owners or function not in (None, serves.function):
            raise _bad(f"it serves {serves.function}, and {_offer(meta, function)}.", path)
        if serves.factory not in functions(tree):
            raise _bad(f"it does not define its factory, {serves.factory}.", path)
        return Candidate(path, text, owners[0], serves.function, mode or mode_of(tree))

    defined = {k: node for k, node in functions(tree).items() if k in meta.extracted_functions}
    # The conductor names a file after its function, and may put others in it that it calls.
    function = function or (path.stem if path.stem in defined else None)
    chosen = [node for name, node in defined.items() if function in (None, name)]
    if len(chosen) != 1:
        found = f"defines {' and '.join(defined)}" if defined else "defines none of them"
        raise _bad(f"{_offer(meta, None)}, and this file {found}.", path)
    if not has_kernel(tree):
        remedy = "Leave a dispatcher's file out: the GPU's own chooses among integrated kernels."
        bare = codes.BAD_KERNEL_FILE.at("it defines no T.prim_func of its own.", path)
        raise BadInput(replace(bare, remedy=remedy))
    return Candidate(path, text, meta, chosen[0].name, mode or mode_of(tree), chosen[0])


def objections(state: State, new: Candidate, target: TargetSoc) -> list[Diagnostic]:
    from tileops.npuir.lint import lint_file

    if new.definition:
        original = functions(ast.parse(generated(state, new.owner.extracted_file)))[new.function]
        if problem := signatures.mismatch(_signature(original), _signature(new.definition)):
            message = f"`{new.function}` {problem}."
            return [codes.SIGNATURE_DIFFERS.at(message, new.path, new.definition.lineno)]
    # The kernel goes on to be run at real sizes, so what lint could not trace is no news.
    found = lint_file(new.path, mode=new.mode, target=target)
    return [each for each in found if each.code != NOT_TRACED.code]


def functions(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def _offer(meta: Meta, function: str | None) -> str:
    if function:
        return f"not {function}"
    return f"{meta.op_name} has {', '.join(meta.extracted_functions) or 'no function of its own'}"


def _bad(message: str, path: Path) -> BadInput:
    return BadInput(codes.BAD_KERNEL_FILE.at(message, path))


def _signature(function: ast.FunctionDef) -> Signature:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [
        *[None] * (len(positional) - len(arguments.defaults)),
        *arguments.defaults,
        *arguments.kw_defaults,
    ]
    named = zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    return Signature(
        [Parameter(a.arg, Parameter.KEYWORD_ONLY, default=d or Parameter.empty) for a, d in named]
    )
