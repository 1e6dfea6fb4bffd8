"""The standing of every operator of a GPU library, ported or not."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tileops import ir
from tileops.catalog.standing import Obstacle, Standing
from tileops.diagnostics import DiagnosticError
from tileops.frontend.codes import UNSUPPORTED_NAME
from tileops.frontend.gpu import NAMES
from tileops.lower.codes import CONSTRUCT
from tileops.lower.passes.functions import LOWERED
from tileops.port.names import path_of
from tileops.port.planner import Planner, open_library
from tileops.port.progress import progress

# Functions that trace, but that the lowering always refuses.
_NOT_LOWERED = {*ir.build.OPERATORS} - LOWERED - {"reinterpret"}


def survey(source: Path, ported: Sequence[Standing]) -> list[Standing]:
    """`ported` and the library's other operators, with a forecast for each stage not yet tried."""
    operators = {standing.op: standing for standing in ported}
    with open_library(source) as library:
        planner = Planner(library)
        for op, entry in progress(planner.entries.items(), len(planner.entries), "Reading"):
            standing = operators.get(op) or Standing(op, entry.family, is_ported=False)
            untried = [
                obstacle
                for obstacle in _forecast(planner, op)
                if standing.state(obstacle.stage) not in ("passed", "failed")
            ]
            operators[op] = replace(standing, obstacles=[*standing.obstacles, *untried])
    return [standing for _, standing in sorted(operators.items())]


def _forecast(planner: Planner, op: str) -> Iterator[Obstacle]:
    try:
        draft, _ = planner.extract(op)
    except DiagnosticError as error:
        yield Obstacle("ported", error.diagnostic)
        return
    tree = ast.parse(draft.files[path_of(draft.places.extracted)])
    for name in sorted(set(_language_names(tree))):
        if name not in NAMES:
            found = UNSUPPORTED_NAME.at(f"a kernel names `T.{name}`, which cannot be simulated.")
            yield Obstacle("simulated", found, forecast=True)
        elif name in _NOT_LOWERED:
            found = CONSTRUCT.at(f"a kernel names `T.{name}`, which cannot be lowered.")
            yield Obstacle("lowered", found, forecast=True)


def _language_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name("T"), name)):
                yield name
