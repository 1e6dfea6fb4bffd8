"""What `list`, `summary` and `report` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tileops.catalog.ported import is_host
from tileops.catalog.results import STAGES, Results
from tileops.catalog.standing import Standing, standings
from tileops.catalog.stored import STATE
from tileops.npuir.targets import TargetSoc

library = click.option(
    "--gpu-repo-root",
    "source",
    type=click.Path(path_type=Path),
    help="Also cover this GPU library's other operators, and forecast what blocks them.",
)


def load(root: Path, source: Path | None, target: str) -> list[Standing]:
    """The project's operators, and those of the library at `source`, which needs no project."""
    if source is None:
        return list(standings(Results(root, TargetSoc.parse(target))))
    from tileops.port.survey import survey  # It loads the whole porter.

    is_project = (root / STATE).is_dir() or is_host(root)
    return survey(source, load(root, None, target) if is_project else [])


def fields(standing: Standing) -> dict[str, Any]:
    """An operator in a JSON report. Its status is that of the listing, which has succeeded."""
    return {
        "op": standing.op,
        "status": "ok",
        "diagnostics": [asdict(obstacle.diagnostic) for obstacle in standing.obstacles],
        "family": standing.family,
        "stage": standing.stage,
        "stages": {stage: standing.state(stage) for stage in STAGES},
        "providers": {provider: target.name for provider, target in standing.providers.items()},
    }


def table(rows: Sequence[Sequence[object]]) -> str:
    """Columns of plain text, which unlike a drawn table can be given to grep and awk."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
