"""Cases in which a parameter or an optional input matters, where the library's rows have none.

Those rows are workloads: they leave most parameters at their defaults, or at values such as a
soft cap of 50 that test inputs never reach. An operator that ignored them would pass.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tileops.port.generate.formulas import INERT
from tileops.port.manifest import Entry
from tileops.port.manifest.resize import SMOKE_ELEMENTS
from tileops.port.manifest.rows import call_of, small_case
from tileops.spec import Case, Invalid
from tileops.spec.case import Row

# The largest size that is doubled to set it apart from an equal one.
MAX_DOUBLED = 16
# What an axis of one becomes, and the elements that this may add to a case.
FEW = 4
MAX_WIDENING = 12 * SMOKE_ELEMENTS

# Real parameters for which `_moved` would change nothing on inputs of about one.
_REALS = {
    "alpha": 3,  # whole, since the tensors may be integers
    "beta_slow": 4.0,
    "correction": 16,
    "dt_max": 0.9,
    "dt_min": 0.5,
    "max": 0.7,
    "min": -0.4,
    "neginf": -7.0,
    "posinf": 5.0,
    "sm_scale": 0.15,
    "softcap": 1.5,
    "threshold": 1.0,
    "value": 3,
}

# Values for parameters whose type lists none.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "chunk_size": (128,),
    "d_model": (96,),
    "decimals": (1,),
    "dilation": (2,),
    "dim": (0,),
    "divisor_override": (3,),
    "dtype": ("float32",),
    "groups": (2,),
    "max_position": (16384,),
    "num_expert_group": (2,),
    "num_heads": (8,),
    "ord": (1,),
    "original_max_position": (1024,),
    "padding": (1,),
    "rotary_dim": (32,),
    "seed": (7,),
    "seq_len": (100,),
    "stride": (3,),
    "top_k": (2,),
    "topk_group": (2,),
    "tp_rank": (1,),
    "window_size_left": (24,),
    "window_size_right": (1,),
}

# What else a parameter needs in order to have an effect.
_COMPANIONS: dict[str, dict[str, Any]] = {
    "allow_neg_eigval": {"use_beta_sigmoid_in_kernel": True},
    "ceil_mode": {"kernel_size": 3, "stride": 3, "padding": 0},
    "count_include_pad": {"padding": 1},
    "momentum": {"training": True, "use_input_stats": True},
    "renormalize": {"top_k": 2},
    "rope_layout": {"pos_encoding_mode": "rope", "fuse_rope": True},
    "rotary_dim": {"pos_encoding_mode": "rope"},
    "topk_group": {"num_expert_group": 4},
    "tp_rank": {"tp_size": 2},
    "window_size_right": {"is_causal": False},
}


def varied_case(entry: Entry, smoke: Case) -> Case | None:
    """The smoke case with every real parameter moved to where it shows, and small sizes apart."""
    case = smoke
    for setting in _real_settings(entry, smoke.row):
        case = _changed(entry, case, "varied", setting) or case
    # Shrinking makes sizes equal, which would hide a confusion of heads with their groups.
    for larger, smaller in itertools.permutations(_sizes(entry, smoke), 2):
        size = smoke.row[larger]
        differ = any(row.get(larger, 0) > row.get(smaller, math.inf) for row in entry.rows)
        if differ and 1 < size == case.row[larger] == case.row[smaller] <= MAX_DOUBLED:
            case = _changed(entry, case, "varied", {larger: 2 * size}) or case
    return None if case is smoke else case


def option_cases(entry: Entry, smoke: Sequence[Case], full: Sequence[Case]) -> list[Case]:
    """Cases for the choices of a parameter, and the optional inputs, that none yet has."""
    signature, widened = entry.signature, _widened(entry, smoke[0])
    cases = [widened] if widened else []
    # A single query cannot tell a causal mask from none, so the smoke case comes second.
    bases = [*cases, *smoke, *full]
    calls = [signature.bind(case) for case in bases]

    def add(candidates: Iterable[Case | None]) -> None:
        if case := next(filter(None, candidates), None):
            cases.append(case)
            calls.append(signature.bind(case))

    for name, value in _choices(entry):
        changes = _setting(entry, name, value)
        if not any(changes.items() <= call.params.items() for call in calls):
            # `dtype=float32` changes nothing for float32 inputs.
            others = (base for base in bases if value not in base.dtypes.values())
            add(_changed(entry, base, f"{name}-{value}", changes) for base in others)
    # Real parameters may act only on optional inputs, as momentum does on running statistics.
    add([_with_all_inputs(entry, smoke[-1])])
    for name in _optional(entry):
        if not any(name in call.tensors for call in calls):  # it may need other dtypes
            add(small_case(entry, row) for row in entry.rows if name in row.get("some", ()))
    return cases


def other_settings(entry: Entry, row: Row) -> Iterator[dict[str, Any]]:
    """Changes to a row, each of which gives one parameter another value. Not all are valid."""
    yield from _real_settings(entry, row)
    for name, value in _choices(entry):
        if value != row.get(name, entry.signature.params[name].get("default")):
            yield _setting(entry, name, value)


def _real_settings(entry: Entry, row: Row) -> Iterator[dict[str, Any]]:
    for name, declared in entry.signature.params.items():
        if re.search(r"\b(float|Number)\b", str(declared.get("type"))) and name not in _CHOICES:
            value = _REALS.get(name, _moved(declared.get("default", row.get(name))))
            yield _setting(entry, name, value)


def _widened(entry: Entry, smoke: Case) -> Case | None:
    """The smoke case with a few in place of one, along axes that other rows fill."""

    def elements(case: Case) -> int:
        return sum(math.prod(t.shape or ()) for t in entry.signature.bind(case).tensors.values())

    case, most = smoke, elements(smoke) + MAX_WIDENING
    for name in _sizes(entry, smoke):
        if smoke.row[name] == 1 and any(row.get(name, 1) > 1 for row in entry.rows):
            wider = _changed(entry, case, "widened", {name: FEW})
            case = wider if wider and elements(wider) <= most else case
    return None if case is smoke else case


def _with_all_inputs(entry: Entry, base: Case) -> Case | None:
    case = base
    for name in _optional(entry):
        if name not in entry.signature.bind(case).tensors:
            some = [*case.row.get("some", ()), name]
            case = _changed(entry, case, "all-inputs", {"some": some}) or case
    return None if case is base else case


def _sizes(entry: Entry, case: Case) -> list[str]:
    """The case's axes, except any that some row writes as an expression."""
    axes = [name for name in case.row if entry.signature.forall.get(name) == "Dim"]
    return [name for name in axes if all(type(row.get(name, 1)) is int for row in entry.rows)]


def _optional(entry: Entry) -> list[str]:
    """Inputs that the caller chooses to pass. Others follow from those or from a parameter."""
    tensors = {**entry.signature.inputs, **entry.signature.held}
    return [name for name, declared in tensors.items() if declared.get("optional") is True]


def _moved(value: Any) -> float:
    """On the same side of zero and of one, where parameters have their limits."""
    is_finite = isinstance(value, int | float) and math.isfinite(value)
    return round(0.6 * value + 0.3, 3) if is_finite else 0.3


def _choices(entry: Entry) -> Iterator[tuple[str, Any]]:
    for name, declared in entry.signature.params.items():
        if name not in INERT:
            yield from ((name, value) for value in _values(name, str(declared.get("type"))))


def _values(name: str, kind: str) -> Iterator[Any]:
    yield from _CHOICES.get(name, ())
    if kind == "bool":
        yield from (False, True)
    elif re.fullmatch(r"('\w+'|None| \| )+", kind):
        yield from (None if word == "None" else word.strip("'") for word in kind.split(" | "))


def _setting(entry: Entry, name: str, value: Any) -> dict[str, Any]:
    wanted = {name: value} | _COMPANIONS.get(name, {})
    return {key: value for key, value in wanted.items() if key in entry.signature.params}


def _changed(entry: Entry, base: Case, label: str, changes: dict[str, Any]) -> Case | None:
    """The changed case, if the signature allows it and still says what every tensor is."""
    case = Case(call_of(base.row) | changes | {"label": label}, base.dtypes)
    try:
        before, after = entry.signature.bind(base), entry.signature.bind(case)
    except Invalid:
        return None
    added = [tensor for name, tensor in after.tensors.items() if name not in before.tensors]
    is_determined = all(tensor.shape is not None and tensor.dtype for tensor in added)
    return case if is_determined and after.exact >= before.exact else None
