"""The task that finds the forms of an operator's kernels, at its manifest's workloads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tileops.catalog.ported import Meta
from tileops.diagnostics import Refused
from tileops.lang import cache
from tileops.lang.choice import selected_target
from tileops.lang.record import Rehearsal
from tileops.port.judge.assess import Assessment, rehearse
from tileops.port.judge.capture import Capture
from tileops.port.probe.forms import RUN_TIME_SIZES, forms_of


def survey(emit: Callable[..., None], meta: dict[str, Any]) -> None:
    def note(rehearsal: Rehearsal) -> Assessment:
        integrated = [call for call in rehearsal.calls if call.program.kernel.dialect != "gpu"]
        found = forms_of(integrated)
        for call in set(rehearsal.calls).difference(integrated):
            with suppress(Refused):
                entry = cache.fetch(call.program, selected_target(), dict(call.sizes))
                # Any lowered kernel may give way to a shared one, once its counts have varied.
                found |= {RUN_TIME_SIZES, *forms_of(rehearse(call, entry).calls)}
        emit(forms=sorted(found))
        return Assessment()

    Capture(emit, Meta(**meta), note).run()
