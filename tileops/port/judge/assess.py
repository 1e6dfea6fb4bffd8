"""Lower a workload's captured launches, and say what can be said without running them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from tileops import hivm, ir
from tileops.ascend import judge as mainline
from tileops.cost.model import estimate
from tileops.diagnostics import Diagnostic
from tileops.lang import cache
from tileops.lang.choice import selected_target
from tileops.lang.codes import INTERNAL
from tileops.lang.exact import declaration
from tileops.lang.record import Call, Rehearsal, rehearsing
from tileops.lang.routes import Lowered
from tileops.npuir.grids import busy_cores
from tileops.npuir.mode import Mode
from tileops.npuir.platform import platform_of
from tileops.npuir.targets import TargetSoc
from tileops.port.verify.causes import explain, relative

Facts = dict[str, Any]


@dataclass(frozen=True)
class Assessment:
    """Each NPU kernel's facts and diagnostics. A refused GPU kernel has only the latter."""

    kernels: list[Facts] = field(default_factory=list)
    scratch_bytes: int = 0


class Assessor:
    """Unless `judged`, it only fills the cache. If it `declares`, it says what a file `serves`."""

    def __init__(self, judged: bool, declares: bool = False) -> None:
        self.judged, self.declares, self.target = judged, declares, selected_target()
        self._platform = platform_of(self.target)
        self._lowered = functools.cache(self._lower)
        self._verdicts: dict[Hashable, tuple[ir.Kernel, Facts, list[Diagnostic]]] = {}

    def assess(self, rehearsal: Rehearsal) -> Assessment:
        parts = [Assessment(scratch_bytes=rehearsal.scratch_bytes)]
        for calls in _by_kernel(rehearsal.calls):
            is_gpu = calls[0].program.kernel.dialect == "gpu"
            parts += map(self._lowered, calls) if is_gpu else [self._integrated(calls)]
        kernels = [facts for part in parts for facts in part.kernels]
        return Assessment(kernels, max(part.scratch_bytes for part in parts))

    def _integrated(self, calls: Sequence[Call]) -> Assessment:
        path = Path(calls[0].program.kernel.location.file)
        origin = {"function": calls[0].function, "provider": "integrated", "file": str(path)}
        try:
            origin["source"] = path.read_text("utf-8", "replace")
            return Assessment([origin | self._judge(calls, origin["source"])])
        except Exception as error:
            return Assessment([origin | _reported([explain(error, INTERNAL)])])

    def _lower(self, call: Call) -> Assessment:
        origin = {"function": call.function, "provider": "lowered"}
        try:
            entry = cache.fetch(call.program, self.target, dict(call.sizes))
            origin |= {"file": str(entry.path), "source": entry.source}
            if self.declares:
                serves = declaration(call.program, dict(call.sizes), entry.factory, entry.views)
                origin["serves"] = serves.text()
            if not self.judged:
                return Assessment([origin | _reported([])])
            # The text is what runs, so the text is what is judged.
            rehearsal = rehearse(call, entry)
            cached = _in_l2(call, rehearsal, self.target)
            kernels = [
                origin | self._judge(calls, entry.source, cached)
                for calls in _by_kernel(rehearsal.calls)
            ]
            if slow := next((facts for facts in kernels if facts["scalar_loops"] != 0), None):
                # Only the lowering knows which line of the GPU kernel a scalar loop is for.
                loops = entry.scalar_loops(call.program.kernel)
                slow["diagnostics"] += _reported(loops)["diagnostics"]
            return Assessment(kernels, rehearsal.scratch_bytes)
        except Exception as error:
            return Assessment([origin | _reported([explain(error, INTERNAL)])])

    def _judge(self, calls: Sequence[Call], source: str, cached: Container[str] = ()) -> Facts:
        """Of one NPU kernel, over all of its launches."""
        if not self.judged:
            return _reported([])
        kernel, mode = calls[0].program.kernel, calls[0].mode
        figures, found = self._verdict(kernel, mode, source)
        launches, unit = [call.values for call in calls], self._platform.unit(kernel, mode)
        counts, work = self._platform.measure(kernel, launches, mode, cached)
        time = estimate(work, self.target.speeds)
        return {
            "line": kernel.location.line,
            "unit": unit.word,
            "cores": busy_cores(kernel, launches[0], unit, self.target),
            "launches": len(calls),
            **figures,
            "counted_bytes": counts.bytes_moved,
            "counted_operations": counts.operations,
            "estimated_us": round(time.microseconds * len(calls), 2),
            "limited_by": time.limit,
            "traffic": (work.read_bytes * len(calls), work.written_bytes * len(calls)),
            **_reported(found),
        }

    def _verdict(
        self, kernel: ir.Kernel, mode: Mode, source: str
    ) -> tuple[Facts, list[Diagnostic]]:
        """The linter and the compiler see each text once, in whichever file it comes first."""
        # The printed kernel does not tell an index from a slice of one element.
        forms = tuple((r.form, r.points) for r in ir.walk(kernel) if isinstance(r, ir.Region))
        key = ir.show(kernel), forms, mode
        if key not in self._verdicts:
            figures = dict(vars(compiled(kernel, mode, source, self.target)))
            found = [*self._platform.lint(kernel, mode), *figures.pop("diagnostics")]
            self._verdicts[key] = kernel, figures, found
        first, figures, found = self._verdicts[key]
        places = dict(zip(map(astuple, ir.locations(first)), ir.locations(kernel), strict=True))
        moved = ((each, places.get((each.file, each.line))) for each in found)
        return figures, [replace(d, file=to.file, line=to.line) if to else d for d, to in moved]


def compiled(kernel: ir.Kernel, mode: Mode, source: str, target: TargetSoc) -> hivm.Verdict:
    """What the target's compiler makes of a kernel that was traced from `source`."""
    if target.dialect == "npuir":
        return hivm.check(kernel, target, mode, cache.verdict_shelf())
    return mainline.judge(kernel, source, cache.verdict_shelf())


def rehearse(call: Call, entry: cache.Entry) -> Rehearsal:
    """The NPU launches that a call lowers to, with the arguments that its host loops give."""
    arguments = [
        torch.empty(view[0], dtype=getattr(torch, view[1]), device="meta") if view else number
        for view, number in zip(entry.views, call.numbers, strict=True)
    ]
    with rehearsing() as rehearsal:
        Lowered(call.program, entry).launch(arguments)
    return rehearsal


def estimated_us(call: Call, rehearsal: Rehearsal, target: TargetSoc) -> float:
    """Of all the launches that `rehearse` gave for a call."""
    cached, total = _in_l2(call, rehearsal, target), 0.0
    for calls in _by_kernel(rehearsal.calls):
        kernel, mode = calls[0].program.kernel, calls[0].mode
        work = platform_of(target).work(kernel, [c.values for c in calls], mode, cached)
        total += estimate(work, target.speeds).microseconds * len(calls)
    return round(total, 2)


def _in_l2(call: Call, rehearsal: Rehearsal, target: TargetSoc) -> set[str]:
    """The names of a sequence's scratch tensors, if they are small enough to stay there."""
    if rehearsal.scratch_bytes > target.speeds.cached_bytes:
        return set()
    names = {param.name for each in rehearsal.calls for param in each.program.kernel.params}
    return names - {param.name for param in call.program.kernel.params}


def _by_kernel(calls: Iterable[Call]) -> Iterable[list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[call.program].append(call)
    return groups.values()


def _reported(found: Iterable[Diagnostic]) -> Facts:
    return {"diagnostics": [asdict(relative(each)) for each in found]}
