"""What one operator's Tier 2 stages add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tileops.catalog.ported import Meta
from tileops.diagnostics import Diagnostic
from tileops.port.outcome import Outcome, Status
from tileops.port.verify.codes import (
    CASE_FAILS,
    LOWERING_ONLY,
    NO_BENCHMARK,
    NOT_COMPARED,
    NOTHING_RAN,
)
from tileops.port.verify.isolation import Finished

Case = dict[str, Any]

COMPARISON = "comparison"

_MOST_INHERITED = 3
_OUTCOMES = ("passed", "failed", "refused", "skipped")
# The front end's and the lowering's codes say that a kernel was not run, not that it is wrong.
_REFUSALS = ("F", "L")


@dataclass(frozen=True)
class Setup:
    device: str
    model: str
    count: int
    kernels: str
    target: str

    @property
    def stage(self) -> str:
        """What a pass is recorded as."""
        if self.device == "sim":
            return "simulated" if self.kernels == "original" else "lowered"
        return "on-device" if self.device == "npu" else "cuda"


@dataclass
class Verdict:
    meta: Meta
    setup: Setup
    status: Status = "ok"
    stages: dict[str, list[Case]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    imported: set[str] = field(default_factory=set)
    # Why trials of the comparison were not made.
    left_out: list[str] = field(default_factory=list)
    # The file that reproduces a failure on an NPU.
    bundle: str | None = None

    def add_tasks(self, stage: str, tasks: Sequence[Finished]) -> None:
        """The comparison has two tasks, and every other stage one."""
        self.add(stage, tasks[-1])
        if stage == COMPARISON:
            self._add_comparison(*tasks)

    def add(self, stage: str, finished: Finished) -> None:
        cases = self.stages[stage] = finished.of_kind("case")
        self.imported |= finished.imported
        failed = [case for case in cases if case["outcome"] in ("failed", "refused")]
        found = [*_failures(failed), *finished.diagnostics()]
        warnings = [Diagnostic(**fields) for case in cases for fields in case.get("warnings", ())]
        self.diagnostics += [*found, *warnings]
        errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
        if errors:
            self.status = status_of(errors)
        elif stage == "benchmarks" and not _count(cases)["passed"]:
            message = f"no benchmark case ran{_skip_reasons(cases)}."
            self.diagnostics.append(NO_BENCHMARK.at(message, self.meta.bench_path))

    def _add_comparison(self, original: Finished, subject: Finished) -> None:
        self.diagnostics += _inherited(subject.of_kind("inherited"))
        # An original that cannot run says nothing against the port.
        self.left_out = original.of_kind("left_out") + [d.message for d in original.diagnostics()]
        if not self.stages[COMPARISON] and self.status == "ok":
            reason = next(iter(self.left_out), "no call of it could be made").rstrip(".")
            message = f"the operator was not compared with the GPU original: {reason}."
            self.diagnostics.append(NOT_COMPARED.at(message, self.meta.op_path))

    def outcome(self) -> Outcome:
        status, diagnostics = self.status, list(dict.fromkeys(self.diagnostics))
        if status == "ok" and not self._evidence:
            status = "refused" if _count(self._tests)["refused"] else "failed"
            message = f"no passing test launched a kernel{_skip_reasons(self._tests)}."
            diagnostics.append(NOTHING_RAN.at(message, self.meta.test_path))
        if self._lowering_only:
            message = "only the lowering was checked, against the original kernel."
            diagnostics.append(LOWERING_ONLY.at(message, self.meta.test_path))
        counts = {stage: _count(cases) for stage, cases in self.stages.items()}
        compared: dict[str, Any] | None = counts.pop(COMPARISON, None)
        details = {
            "tier": 2,
            "device": self.setup.device,
            "device_name": self.setup.model,
            "kernels": self._kernels,
            "launched": [{"name": name, "kernels": kind} for name, kind in self._launched],
            "lowering_only": self._lowering_only,
            "stages": counts,
            "comparison": compared and {**compared, "left_out": self.left_out},
            "skipped": [
                {"case": case["id"], "reason": case["reason"]}
                for cases in self.stages.values()
                for case in cases
                if case["outcome"] == "skipped"
            ],
            "benchmarks": self._rows,
            "bundle": self.bundle,
        }
        return Outcome(self.meta.op_name, status, self._summary, diagnostics, details)

    def parts(self, passed: bool) -> dict[str, bool]:
        """Whether each stage passed. A run stops at the first that does not."""
        *earlier, last = self.stages
        # Where no case failed and none showed anything, the first case that does settles it.
        failing = None if passed else "smoke" if self.status == "ok" else last
        return {stage: stage != failing for stage in (*earlier, last)}

    def record(self, smoke: bool) -> dict[str, Any]:
        """The details that the catalog keeps."""
        return {
            "device": "sim" if self.setup.device == "sim" else self.setup.model,
            "kernels": self._kernels,
            "scope": "smoke" if smoke else "full",
            "tests": _count(self._tests),
            "lowering_only": self._lowering_only,
            "timings": self._figures("latency_ms", "flops", "bytes", "peak_flops", "peak_bytes"),
            "counts": self._figures("counted_bytes"),
        }

    def _figures(self, *keys: str) -> list[dict[str, Any]]:
        """These fields of the operator's own benchmark rows that have the first of them."""
        return [
            {
                "label": _label(row),
                "provider": row["kernels"].partition("+")[0],
                **{key: row.get(key) for key in ("dtype", *keys)},
            }
            for row in self._rows
            if "kernels" in row and keys[0] in row
        ]

    @property
    def _evidence(self) -> list[Case]:
        return [case for case in self._tests if case["outcome"] == "passed" and case["launched"]]

    @property
    def _lowering_only(self) -> bool:
        return {case["lowering_only"] for case in self._evidence} == {True}

    @property
    def _tests(self) -> list[Case]:
        return [*self.stages.get("smoke", ()), *self.stages.get("full", ())]

    @property
    def _launched(self) -> list[tuple[str, str]]:
        cases = (case for cases in self.stages.values() for case in cases)
        return sorted({(name, kind) for case in cases for name, kind in case.get("launched", ())})

    @property
    def _kernels(self) -> str:
        return "+".join(sorted({kind for _, kind in self._launched})) or self.setup.kernels

    @property
    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"case": case["id"].rpartition("::")[2], "dtype": case["dtype"], **row}
            for case in self.stages.get("benchmarks", ())
            for row in case.get("rows", ())
        ]

    @property
    def _summary(self) -> str:
        parts = [f"{self._kernels} kernels on {self.setup.device} ({self.setup.model})"]
        for stage, cases in self.stages.items():
            counts = [f"{count} {outcome}" for outcome, count in _count(cases).items() if count]
            parts.append(f"{stage}: {', '.join(counts) or 'no cases'}")
        return "; ".join([*parts, f"bundle: {self.bundle}"] if self.bundle else parts)


def status_of(errors: Sequence[Diagnostic]) -> Status:
    return "refused" if all(error.code.startswith(_REFUSALS) for error in errors) else "failed"


def _count(cases: list[Case]) -> dict[str, int]:
    counts = Counter(case["outcome"] for case in cases)
    return {outcome: counts[outcome] for outcome in _OUTCOMES}


def _failures(cases: list[Case]) -> list[Diagnostic]:
    """One diagnostic for each code and place, naming the first case that failed there."""
    groups: dict[object, list[tuple[Diagnostic, str]]] = {}
    for case in cases:
        path, _, name = case["id"].partition("::")
        # A crashed pytest-xdist worker, or a strict xfail that passes, raises no exception.
        found = Diagnostic(**case["failure"]) if "failure" in case else None
        found = found or CASE_FAILS.at(case["reason"], path)
        groups.setdefault((found.code, found.file, found.line), []).append((found, name))
    diagnostics = []
    for (found, name), *others in groups.values():
        more = f" and {len(others)} more" if others else ""
        diagnostics.append(replace(found, message=f"{found.message} (in {name}{more})"))
    return diagnostics


def _inherited(reports: Sequence[tuple[str, dict[str, Any]]]) -> list[Diagnostic]:
    """The first few with values of their own, since one fault of a formula shows in many trials."""
    by_values: dict[str, Diagnostic] = {}
    for trial, fields in reports:
        found = Diagnostic(**fields)
        values = found.message.partition(" is ")[2].partition(";")[0]
        by_values.setdefault(values, replace(found, message=f"{found.message} (in {trial})"))
    return list(by_values.values())[:_MOST_INHERITED]


def _skip_reasons(cases: list[Case]) -> str:
    reasons = dict.fromkeys(case["reason"] for case in cases if case["outcome"] == "skipped")
    return f" (skipped: {'; '.join(reasons)})" if reasons else ""


def _label(row: dict[str, Any]) -> str:
    """The manifest workload's label, which a case's id puts before the dtype."""
    return row["case"].partition("[")[2].removesuffix("]").removesuffix(f"-{row['dtype']}")
