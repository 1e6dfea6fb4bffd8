"""The tasks behind `lower --install`: emit a file for each call that an operator's cases make."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileops.catalog.ported import Meta
from tileops.lang import cache, calls
from tileops.lang.choice import selected_target
from tileops.lang.exact import declaration
from tileops.lang.record import Call, rehearsing
from tileops.port.host.support import lowered
from tileops.port.judge import declared
from tileops.port.judge.assess import Assessment
from tileops.port.judge.capture import Capture, Emit
from tileops.port.judge.counts import for_any_count
from tileops.port.verify.session import run_cases


def of_tests(emit: Emit, meta: dict[str, Any]) -> None:
    _record(emit)
    run_cases(emit, meta["test_path"], [])


def of_workloads(emit: Emit, meta: dict[str, Any]) -> None:
    made = _record(emit)
    Capture(emit, Meta(**meta), lambda _: Assessment()).run()
    shared: list[calls.Serves] = []
    # The largest first, since its file may serve the others' counts too.
    for host_call, call, serves in sorted(made, key=lambda each: -_first_size(each[2])):
        emit(step=f"{call.function} at other counts")
        is_served = any(each.fitted(serves.calls[0]) for each in shared)
        if not is_served and (found := for_any_count(call.program, call.numbers)):
            shared.append(found[1])
            _emit_file(emit, host_call, *found)


def _record(emit: Emit) -> list[tuple[lowered.Call, Call, calls.Serves]]:
    """For the rest of this process. The list gains each call that gets a file."""
    seen, made = set(), []

    def launch(host_call: lowered.Call, inputs: Sequence[Any]) -> Any:
        kernel, forms = host_call.original(), list(map(calls.form, inputs))
        try:
            values = calls.values(host_call.function, host_call.arguments, forms)
        except TypeError as error:
            emit(left_out=f"{host_call.name} has no file: {error}.")
            return kernel(*inputs)
        if (key := (host_call.package, repr(values))) not in seen:
            seen.add(key)
            with rehearsing() as rehearsal:
                kernel(*inputs)
            call, sizes = rehearsal.calls[0], dict(rehearsal.calls[0].sizes)
            entry = cache.fetch(call.program, selected_target(), sizes)
            serves = declaration(call.program, sizes, entry.factory, entry.views)
            # A number that is no size may be any, but a tensor is known by its own dtype.
            pairs = zip(serves.calls[0][calls.INPUTS], forms, strict=True)
            values[calls.INPUTS] = [form if isinstance(form, list) else own for own, form in pairs]
            made.append((host_call, call, serves := replace(serves, calls=[values])))
            _emit_file(emit, host_call, entry.source, serves)
        # That text is now in the cache, so it is the one that the test goes on to check.
        return kernel(*inputs)

    # The host's copy, since that is the one which will look for the files.
    vars(importlib.import_module("tileops.support.lowered"))["launch"] = launch
    return made


def _emit_file(emit: Emit, call: lowered.Call, source: str, serves: calls.Serves) -> None:
    name = f"{lowered.prefix(call.package, call.name)}{calls.digest(repr(serves.calls))}.py"
    path = (call.package / lowered.FOLDER / name).relative_to(Path.cwd())
    emit(file=[path.as_posix(), declared(source, serves)])


def _first_size(serves: calls.Serves) -> int:
    tensors = (form for form in serves.calls[0][calls.INPUTS] if isinstance(form, list))
    return next((size for form in tensors for size in form[1:]), 0)
