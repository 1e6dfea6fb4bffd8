"""Takes turns between groups of threads that wait for each other."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence

from greenlet import getcurrent, greenlet

from tileops.diagnostics import Diagnostic, DiagnosticError


class _Strand(greenlet):
    ready: Callable[[], bool]
    # What to report if this strand is never ready again.
    stuck: Diagnostic


def wait_until(ready: Callable[[], bool], stuck: Callable[[], Diagnostic]) -> None:
    if ready():
        return
    strand = getcurrent()
    if not isinstance(strand, _Strand):
        raise DiagnosticError(stuck())
    strand.ready, strand.stuck = ready, stuck()
    strand.parent.switch()  # type: ignore[union-attr]


def interleave(tasks: Sequence[Callable[[], None]]) -> None:
    """Run each task until it waits or ends, until all have ended. Tasks may do the same."""
    strands = [_Strand(task) for task in tasks]
    for strand in strands:
        strand.ready = lambda: True
        strand.gr_context = contextvars.copy_context()
    while strands:
        wait_until(lambda: any(each.ready() for each in strands), lambda: strands[0].stuck)
        for strand in strands:
            if strand.ready():
                strand.switch()
        strands[:] = [each for each in strands if not each.dead]
