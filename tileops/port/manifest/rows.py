"""The rows that a ported entry gains: a smoke case, and enough others to make four."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tileops.diagnostics import Code, Refused
from tileops.port.manifest.reader import Entry
from tileops.port.manifest.resize import SMOKE_ELEMENTS, Resizer, halved
from tileops.spec import Case, cases
from tileops.spec.case import BOOKKEEPING, Row

NO_WORKLOADS = Code(
    "M2",
    "no-workloads",
    "A port needs four workload rows. The missing ones are derived from the library's own, so "
    "there must be one to start from.",
    "Add a row to the entry's `workloads` in the GPU library.",
)

MIN_ROWS = 4
SMOKE_LABEL = "smoke-derived"


@dataclass(frozen=True)
class Derived:
    row: dict[str, Any]
    # How it was made, for the comment above it.
    origin: str


def smoke_row(entry: Entry) -> Derived | None:
    """A row to put first, or None if the library's first is small enough."""
    if not entry.rows:
        problem = f"{entry.name} has no workloads to derive a smoke case from."
        raise Refused(NO_WORKLOADS.at(problem, entry.file, entry.line))
    resizer = functools.partial(Resizer, entry.signature, rows=entry.rows)
    base = entry.rows[0]
    first = resizer(base)
    if first.elements <= SMOKE_ELEMENTS:
        return None
    if (row := first.shrunk()) == base:
        dtypes = next(cases(base)).dtypes
        alike = [row for row in entry.rows if next(cases(row)).dtypes == dtypes]
        base = min(alike, key=lambda row: resizer(row).elements)
        row = resizer(base).shrunk()
    how = "a copy of" if row == base else "shrunk from"
    return Derived(row | {"label": SMOKE_LABEL}, f"{how} {_name(entry, base)}")


def extra_rows(entry: Entry, count: int) -> list[Derived]:
    """More rows at realistic sizes."""
    extras: list[Derived] = []
    seen = [call_of(row) for row in entry.rows]
    candidates = _candidates(entry)
    for number in range(1, count + 1):
        # An operator whose rules fix every size has no other row to offer.
        copied = Derived(entry.rows[0], f"a copy of {_name(entry, entry.rows[0])}")
        new = next((new for new in candidates if call_of(new.row) not in seen), copied)
        seen.append(call_of(new.row))
        extras.append(Derived(new.row | {"label": f"derived-{number}"}, new.origin))
    return extras


def small_case(entry: Entry, row: Row) -> Case:
    """One of the library's rows at smoke size."""
    case = next(cases(Resizer(entry.signature, row, entry.rows).shrunk()))
    return Case(call_of(case.row) | {"label": f"small-{case.label}"}, case.dtypes)


def call_of(row: Row) -> dict[str, Any]:
    """A row's sizes and parameters alone."""
    return {key: value for key, value in row.items() if key not in BOOKKEEPING}


def _candidates(entry: Entry) -> Iterator[Derived]:
    changes = {"halved": halved, "doubled": lambda size: 2 * size}
    for (how, change), base in itertools.product(changes.items(), entry.rows):
        for row in Resizer(entry.signature, base, entry.rows).neighbours(change):
            yield Derived(row, f"{_name(entry, base)} with a size {how}")


def _name(entry: Entry, row: dict[str, Any]) -> str:
    return " ".join(str(row.get("label", f"row {entry.rows.index(row) + 1}")).split())
