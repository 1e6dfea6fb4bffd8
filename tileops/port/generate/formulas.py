"""Finding the function of `tileops.spec.references` that fits an entry.

Their source is read and not imported, because loading torch takes longer than a port.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tileops.spec
from tileops.port.manifest import Entry
from tileops.spec import Invalid, cases

# Parameters that change no value. An output's dtype is checked against the manifest.
INERT = frozenset({"validate_inputs", "device", "out_dtype", "accum_dtype"})


@dataclass(frozen=True)
class Formula:
    """One use of the decorator `formula`, whose docstring says what fits."""

    name: str
    arguments: frozenset[str]
    required: frozenset[str]
    apis: tuple[str | None, ...]
    outputs: list[str]
    staged: str
    shapes: dict[str, list[str]]

    def fits(self, entry: Entry) -> bool:
        signature = entry.signature
        given = {*signature.inputs, *signature.params, *signature.held} - INERT
        return (
            any(_names(entry.ref_api, api) for api in self.apis)
            and list(signature.outputs) == self.outputs
            and self.required <= given <= self.arguments
            and self._has_shapes(entry)
        )

    def _has_shapes(self, entry: Entry) -> bool:
        for case in cases(*entry.rows):
            try:
                tensors = entry.signature.bind(case).tensors
            except Invalid:
                continue
            sizes = {"1": 1}
            for name, axes in self.shapes.items():
                shape = tensors[name].shape if name in tensors else None
                if shape is None or len(shape) != len(axes):
                    return False
                if any(sizes.setdefault(a, n) != n for a, n in zip(axes, shape, strict=True)):
                    return False
        return True


def formula_for(entry: Entry) -> Formula | None:
    return next((formula for formula in _formulas() if formula.fits(entry)), None)


def _names(ref_api: str | None, api: str | None) -> bool:
    return ref_api == api or (ref_api or "").endswith(f".{api}")


@functools.cache
def _formulas() -> list[Formula]:
    folder = Path(tileops.spec.__file__).with_name("references")
    return [
        formula
        for path in sorted(folder.glob("*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef)
        for formula in _declared(f"{path.stem}.{node.name}", node)
    ]


def _declared(name: str, function: ast.FunctionDef) -> Iterator[Formula]:
    arguments = [argument.arg for argument in function.args.args]
    required = arguments[: len(arguments) - len(function.args.defaults)]
    for decorator in function.decorator_list:
        match decorator:
            case ast.Call(ast.Name("formula"), positional, keywords):
                apis = tuple(map(ast.literal_eval, positional))
                words = {str(k.arg): ast.literal_eval(k.value).split() for k in keywords}
                outputs, staged = words.pop("gives"), "".join(words.pop("staged", ()))
                yield Formula(
                    name, frozenset(arguments), frozenset(required), apis, outputs, staged, words
                )
