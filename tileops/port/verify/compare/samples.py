"""Where calls come from: the operator's manifest entry or, failing that, its smoke tests."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, replace

import pytest
import torch

from tileops.catalog.ported import Meta
from tileops.port.generate.domains import draws
from tileops.port.generate.reference import Reference, torch_reference
from tileops.port.generate.selection import generated_cases
from tileops.port.manifest import Entry
from tileops.port.manifest.rows import call_of
from tileops.port.verify.compare.calls import Call, intercepting
from tileops.port.verify.compare.sizes import MOST_ELEMENTS, Row, Shape, Sizes, innermost_of
from tileops.port.verify.session import run_pytest
from tileops.spec import Case, Invalid
from tileops.spec.workload import Input, ManifestWorkload

Oracle = Callable[[Call], list[Input]]

_MOST_FROM_TESTS = 4
# Hard values on top of these, such as an offset on a tiny row, would leave no digit to compare.
_ALREADY_HARD = ("uneven", "shifted")


@dataclass(frozen=True)
class Sample:
    """One kind of call, which can be made at other sizes."""

    # What sets it apart from a sample with the same row.
    kind: str
    sizes: Sizes
    # The call at a row, with ordinary values, and its independent reference if it has one.
    at: Callable[[Row], tuple[Call, Oracle | None]]


def manifest_entry(meta: Meta) -> Entry:
    data = importlib.import_module("tileops.manifest").load_manifest()[meta.op_name]
    return Entry(meta.op_name, data, file="", line=0, text="", uses_shared=False, anchors={})


def from_manifest(entry: Entry, op_class: type) -> list[Sample]:
    """The small cases of a generated test: each dtype, and each kind of row."""
    reference = torch_reference(entry)
    with suppress(Invalid):
        smoke, full = generated_cases(entry)
        return [_of_case(entry, op_class, case, reference) for case in (*smoke, *full)]
    return []


def _of_case(entry: Entry, op_class: type, case: Case, reference: Reference | None) -> Sample:
    signature = entry.signature

    def shapes(row: Row) -> list[Shape] | None:
        try:
            tensors = signature.bind(Case(row, case.dtypes)).tensors
        except Invalid:
            return None
        stated = [value for key, value in row.items() if key.endswith("_shape")]
        return [t.shape for t in tensors.values() if t.shape is not None] + stated

    def at(row: Row) -> tuple[Call, Oracle | None]:
        workload = ManifestWorkload(Case(row, case.dtypes), entry.name)
        drawn = {
            name: ("normal",) if draw[0] in _ALREADY_HARD else draw
            for name, draw in draws(entry, reference).items()
        }.items()
        inputs = [getattr(workload, str(method))(name, *rest) for name, (method, *rest) in drawn]
        with intercepting(op_class) as calls:
            workload.run(workload.build(op_class), *inputs)

        def oracle(call: Call) -> list[Input]:
            assert reference is not None
            if reference.may_widen and not (reference.is_formula or workload.params.get("dtype")):
                # torch's own long sums go astray in float32.
                call = call.with_inputs(lambda x: x.double() if x.is_floating_point() else x)
            by_position = iter(call.arguments)
            named = call.keywords
            given = (named[name] if name in named else next(by_position) for name, _ in drawn)
            return reference.evaluate(workload, list(given))

        declared = zip(inputs, signature.inputs.values(), strict=True)
        on_host = {id(tensor) for tensor, each in declared if each.get("device") == "cpu"}
        positions = [at for at, tensor in enumerate(calls[0].inputs) if id(tensor) in on_host]
        return replace(calls[0], on_host=positions), oracle if reference else None

    # An operator that has no inputs takes its sizes as parameters.
    parameters = [n for n in signature.params if signature.inputs and not n.endswith("shape")]
    library_shapes = map(shapes, entry.rows)
    innermost = innermost_of([found[: len(signature.inputs)] for found in library_shapes if found])
    exact = shapes(case.row) is not None and signature.bind(case).exact
    return Sample(
        repr(case.dtypes), Sizes(call_of(case.row), shapes, parameters, exact, innermost), at
    )


def from_tests(meta: Meta, op_class: type) -> list[Sample]:
    """Small calls that the smoke tests make, one for each dtype and set of switches."""
    found: list[Call] = []

    class Listener:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self) -> Generator[None, None, None]:
            # Another operator may make this one's inputs, so kernels still run.
            with intercepting(op_class) as calls:
                yield
            found.extend(calls)

    run_pytest(lambda **_: None, meta.test_path, ["-m", "smoke"], plugins=[Listener()])
    kinds: dict[str, Call] = {}
    for call in sorted(found, key=_preference):
        switches = [value for value in call.options.values() if isinstance(value, bool | str)]
        kind = repr((switches, [x.dtype for x in call.inputs]))
        if kind not in kinds and len(kinds) < _MOST_FROM_TESTS:
            with suppress(Exception):  # Some tests make a bad call on purpose.
                call.run(op_class)
                kinds[kind] = call
    return [_of_call(call) for call in kinds.values()]


def _preference(call: Call) -> tuple[int, int, int]:
    """Small calls first, and of those the ones with most sizes that can change apart."""
    elements = sum(map(torch.numel, call.inputs))
    sizes = {size for tensor in call.inputs for size in tensor.shape}
    return elements // MOST_ELEMENTS, -len(sizes), elements


def _of_call(call: Call) -> Sample:
    """With no rules to go by, sizes that are equal stay equal, and tensors are cut or repeated."""
    keys = [f"{position}_shape" for position in range(len(call.inputs))]
    row = {key: list(tensor.shape) for key, tensor in zip(keys, call.inputs, strict=True)}
    options = {k: v for k, v in call.options.items() if isinstance(v, int | float | str | None)}

    def at(row: Row) -> tuple[Call, None]:
        shapes = (row[key] for key in keys)
        resized = call.with_inputs(lambda tensor: _resized(tensor, next(shapes)))
        changed = {name: row[name] for name in options}
        return replace(resized, options=call.options | changed), None

    innermost = innermost_of([[tensor.shape for tensor in call.inputs]])
    sizes = Sizes(row | options, lambda row: [row[key] for key in keys], options, False, innermost)
    return Sample(repr([x.dtype for x in call.inputs]), sizes, at)


def _resized(tensor: torch.Tensor, shape: Shape) -> torch.Tensor:
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if old != new:
            tensor = tensor.index_select(axis, torch.arange(new) % old)
    return tensor.detach()
