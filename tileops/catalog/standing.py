"""How far each operator has come, and what holds the others back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from tileops.catalog.results import STAGES, Result, Results
from tileops.diagnostics import Diagnostic
from tileops.lang.integrated import read_index
from tileops.npuir.targets import ANY_TARGET, TargetSoc

NOT_PORTED = "not-ported"

_CONSTRUCT = re.compile(r"`([^`]+)`|\b(T\.\w+)")


@dataclass(frozen=True)
class Obstacle:
    """What keeps one operator from one stage."""

    stage: str
    diagnostic: Diagnostic
    # Read from the kernel's text, in which case no call may ever reach it.
    forecast: bool = False


@dataclass(frozen=True)
class Standing:
    op: str
    family: str
    is_ported: bool
    results: Mapping[str, Result] = field(default_factory=dict)
    # The chips that each of its implementations is for.
    providers: Mapping[str, TargetSoc] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    # Whether a host had it already.
    is_hosts_own: bool = False

    def state(self, stage: str) -> str | None:
        """One of passed, failed, stale and not-run, or None if nothing was tried."""
        return self.results[stage].state if stage in self.results else None

    def mark(self, stage: str) -> str:
        """The state in a word or two, which for a pass says how much was shown."""
        state = self.state(stage)
        details = self.results[stage].details if stage in self.results else {}
        if state == "passed" and details.get("lowering_only"):
            return "no reference"
        return "smoke" if state == "passed" and details.get("scope") == "smoke" else state or "-"

    @property
    def stage(self) -> str:
        """The last stage that has passed, short of any that has failed."""
        open_to_it = takewhile(lambda stage: self.state(stage) != "failed", STAGES)
        passed = [stage for stage in open_to_it if self.state(stage) == "passed"]
        return passed[-1] if passed else "ported" if self.is_ported else NOT_PORTED


@dataclass(frozen=True)
class Blocker:
    """One cause, with the operators that it keeps from a stage."""

    stage: str
    code: str
    construct: str
    forecast: bool
    operators: list[str]
    example: Diagnostic


def standings(results: Results) -> Iterator[Standing]:
    for op, operator in results.operators.items():
        recorded = results.of(op)
        failed = {stage for stage, result in recorded.items() if result.state == "failed"}
        providers = {}
        integrations = read_index(results.root / operator.meta.package).values()
        chips = (TargetSoc.parse(integration.target) for integration in integrations)
        if targets := [chip for chip in chips if chip.dialect == results.target.dialect]:
            # Several kernels run where the most particular of them does.
            providers["integrated"] = min(
                targets, key=lambda t: sum(map(t.is_portable_to, targets))
            )
        # Once a kernel is integrated, that is the one which the results are about.
        if targets or not failed & {"lowered", "compiler-checked"}:
            providers["lowered"] = (
                ANY_TARGET if ANY_TARGET.is_portable_to(results.target) else results.target
            )
        yield Standing(op, operator.meta.family, True, recorded, providers, _obstacles(recorded))
    for op, meta in results.hosts_own.items():
        recorded = results.of(op)
        yield Standing(op, meta.family, True, recorded, {}, _obstacles(recorded), is_hosts_own=True)


def _obstacles(recorded: Mapping[str, Result]) -> list[Obstacle]:
    return [
        Obstacle(stage, diagnostic)
        for stage in STAGES
        if stage in recorded and recorded[stage].state == "failed"
        for diagnostic in recorded[stage].diagnostics
        if diagnostic.severity == "error"
    ]


def blockers(operators: Iterable[Standing]) -> list[Blocker]:
    """The causes, those that hold back most operators first."""
    causes: dict[tuple[str, str, str, bool], dict[str, Diagnostic]] = defaultdict(dict)
    for standing in operators:
        for obstacle in standing.obstacles:
            diagnostic = obstacle.diagnostic
            named = _CONSTRUCT.search(diagnostic.message)
            construct = named[1] or named[2] if named else ""
            cause = obstacle.stage, diagnostic.code, construct, obstacle.forecast
            causes[cause].setdefault(standing.op, diagnostic)
    found = [Blocker(*cause, sorted(held), held[min(held)]) for cause, held in causes.items()]
    return sorted(found, key=lambda b: (-len(b.operators), STAGES.index(b.stage), b.construct))


def stage_counts(operators: Sequence[Standing]) -> dict[str, dict[str, int]]:
    """For each stage: how many operators are in each state, and how many have it as their last."""
    return {
        stage: {
            **{
                state: sum(standing.state(stage) == state for standing in operators)
                for state in ("passed", "failed", "stale")
            },
            "furthest": sum(standing.stage == stage for standing in operators),
        }
        for stage in STAGES
    }


def few(operators: Sequence[str], most: int = 3) -> str:
    """Some names of a list that may be long."""
    rest = len(operators) - most
    return ", ".join(operators[:most]) + (f" and {rest} more" if rest > 0 else "")
