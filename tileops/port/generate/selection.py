"""The cases of a generated test. All are small enough for the simulator."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tileops.port.generate.reference import torch_reference
from tileops.port.generate.settings import option_cases, varied_case
from tileops.port.manifest import Entry
from tileops.port.manifest.resize import Resizer
from tileops.port.manifest.rows import call_of, small_case, smoke_row
from tileops.spec import Case, Invalid, cases

_FLOATS = ("float32", "float16", "bfloat16")
MAX_VARIANTS = 8


def generated_cases(entry: Entry) -> tuple[list[Case], list[Case]]:
    """The smoke and the full cases. With a reference, they also make each parameter matter."""
    smoke = smoke_cases(entry)
    full = full_cases(entry, smoke)
    if torch_reference(entry):
        # No case is derived from rows whose keys do not mean what the signature's names do.
        with contextlib.suppress(Invalid):
            smoke += filter(None, [varied_case(entry, smoke[0])])
            full += option_cases(entry, smoke, full)
    return smoke, full


def smoke_cases(entry: Entry) -> list[Case]:
    """The smoke row in float32, float16 and bfloat16 where it may be, else in its own dtypes."""
    derived = smoke_row(entry)
    own = list(cases(derived.row if derived else entry.rows[0]))
    row = call_of(own[0].row) | {"label": "smoke"}
    retyped = (_retyped(entry, Case(row, own[0].dtypes), dtype) for dtype in _FLOATS)
    return [case for case in retyped if case] or [Case(row, case.dtypes) for case in own]


def full_cases(entry: Entry, smoke: list[Case]) -> list[Case]:
    """The other dtypes, a size that no tile divides, and the library's other kinds of row."""
    first = smoke[0]
    allowed = next(iter(entry.signature.variables.values()), [])
    retyped = (_retyped(entry, first, dtype) for dtype in allowed)
    found = [case for case in retyped if case and case not in smoke]
    for row in list(_odd_rows(entry, first))[-1:]:  # the innermost
        found.append(Case(call_of(row) | {"label": "odd-size"}, smoke[-1].dtypes))
    return found + list(itertools.islice(_variants(entry, first), MAX_VARIANTS))


def _odd_rows(entry: Entry, case: Case) -> Iterator[dict[str, Any]]:
    """Kernels that contract several inputs limit sizes in ways that no signature states."""
    signature = entry.signature

    def outputs(row: Mapping[str, Any]) -> list[object]:
        tensors = signature.bind(Case(row, case.dtypes)).tensors
        return [tensors.get(name) for name in signature.outputs]

    is_unary, reference = len(signature.inputs) == 1, torch_reference(entry)
    if is_unary or (reference and not reference.is_formula):
        resizer = Resizer(signature, {**case.row, "dtype_cases": [case.dtypes]}, entry.rows)
        with contextlib.suppress(Invalid):
            for row in resizer.neighbours(lambda size: size + 1 | 1):
                if is_unary or outputs(row) != outputs(case.row):
                    yield row


def _variants(entry: Entry, smoke: Case) -> Iterator[Case]:
    seen = [_kind(entry, smoke.row)]
    for row in entry.rows:
        if (kind := _kind(entry, row)) not in seen:
            seen.append(kind)
            yield small_case(entry, row)


def _kind(entry: Entry, row: Mapping[str, Any]) -> dict[str, Any]:
    """What sets a row apart once its sizes are ignored: parameters, ranks and axes of one."""

    def outline(value: Any) -> Any:
        if isinstance(value, list):
            return [outline(item) for item in value]
        return min(value, 2) if type(value) is int else value

    def is_size(key: str) -> bool:
        return key not in entry.signature.params or key.endswith("shape")

    sequences = [name for name, kind in entry.signature.forall.items() if kind.startswith("Seq")]
    call = {key: value for key, value in call_of(row).items() if key not in sequences}
    return {key: outline(value) if is_size(key) else value for key, value in call.items()}


def _retyped(entry: Entry, case: Case, dtype: str) -> Case | None:
    """The case with its first type variable changed, and those that were equal to it."""
    variables = entry.signature.variables
    old = next(iter(case.dtypes.values()), None)
    changed = {name: dtype for name, value in case.dtypes.items() if value == old}
    if not changed or any(dtype not in variables.get(name, ()) for name in changed):
        return None
    retyped = Case(case.row, {**case.dtypes, **changed})
    try:
        entry.signature.bind(retyped)
    except Invalid:
        return None
    return retyped
