"""A workload row at one of its dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]

# Keys of a row that say nothing about its sizes or parameters.
BOOKKEEPING = ("dtypes", "dtype_cases", "label")


@dataclass(frozen=True)
class Case:
    row: Row
    # By type variable. The untyped language has a single one, which we call `dtype`.
    dtypes: Mapping[str, str]

    @property
    def label(self) -> str:
        return str(self.row.get("label", "unlabelled"))

    @property
    def id(self) -> str:
        return "-".join([self.label, *self.dtypes.values()])


def cases(*rows: Row) -> Iterator[Case]:
    for row in rows:
        untyped = [{"dtype": dtype} for dtype in row.get("dtypes") or ()]
        for dtypes in row.get("dtype_cases") or untyped or [{}]:
            yield Case(row, dtypes)
