"""Small kernels that each ask the chip one thing which the simulator and the lowering assume."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from tileops.ascend.session import shared_court
from tileops.catalog.ported import Meta
from tileops.diagnostics import BadInput, Diagnostic, Refused
from tileops.npuir.targets import TARGET_VARIABLE, UNKNOWN_TARGET, TargetSoc, is_950
from tileops.port.bundle.privacy import scrubbed
from tileops.port.judge import CASE_TIME_LIMIT_SECONDS, lowering_pool
from tileops.port.probe.questions import Probe, Turn
from tileops.port.progress import progress
from tileops.port.verify.card import CARD_ALONE, require_answer
from tileops.port.verify.codes import NEEDS_AN_NPU
from tileops.port.verify.isolation import Finished, Pool, Task, available_cores, device_environment
from tileops.port.verify.operators import family_packages
from tileops.port.verify.tier2 import find_setup
from tileops.port.verify.verdict import Setup

DEFAULT_TIMEOUT = 180

# Compiling takes most of a probe's time, and several processes can share a card.
_MOST_JOBS = 8
_PRELOAD = ["torch", f"{__name__}.asking"]


@dataclass
class Answer:
    name: str
    question: str
    status: Literal["agrees", "differs", "not-run"] = "not-run"
    # Each has the `form` that it is about, and a `message`.
    differences: list[dict[str, str]] = field(default_factory=list)
    # How the chip failed on a kernel that the simulator refuses.
    failures: list[str] = field(default_factory=list)
    # Of a timed probe.
    figures: dict[str, Any] = field(default_factory=dict)
    # Those of the project whose kernels have a form that differs.
    operators: list[str] = field(default_factory=list)


@dataclass
class Session:
    setup: Setup
    answers: list[Answer]
    # Why it ended early.
    diagnostics: list[Diagnostic] = field(default_factory=list)


def run(
    probes: Sequence[Probe],
    device: str | None,
    target: str | None,
    jobs: int | None,
    timeout: float,
    show: Callable[[Answer], None],
) -> Session:
    """`probes` are in the order of their turns. Those for the other dialect are left out."""
    environment = device_environment(device) | {
        "TILEOPS_KERNELS": "",
        TARGET_VARIABLE: target or "",
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        shared_court(1 if is_950(target or "") else 0) as court,
        Pool(Path(folder), environment | court, _PRELOAD) as pool,
    ):
        setup = find_setup(pool, timeout)
        probes = [each for each in probes if each.dialect == TargetSoc.parse(setup.target).dialect]
        if not probes:
            raise BadInput(UNKNOWN_TARGET.at(f"none of these probes is for {setup.target}."))
        answers = {probe.name: Answer(probe.name, probe.question) for probe in probes}
        session = Session(setup, list(answers.values()))
        if session.setup.device == "cuda":
            raise BadInput(NEEDS_AN_NPU.at("this machine's device is a GPU."))
        if session.setup.device == "npu":
            [(_, finished)] = pool.run([Task(f"{__name__}.asking:find_fork", {})], 1, timeout)
            if problems := finished.diagnostics():
                raise BadInput(problems[0])
        suspect = ""
        try:
            for name, finished in _asked(pool, probes, session.setup, jobs, timeout):
                require_answer(finished, suspect)
                if name:
                    show(_read(answers[name], finished))
                    suspect = f"probe {name}"
        except Refused as silence:
            session.diagnostics.append(silence.diagnostic)
    return session


def _asked(
    pool: Pool, probes: Sequence[Probe], setup: Setup, jobs: int | None, timeout: float
) -> Iterator[tuple[str, Finished]]:
    is_simulator = setup.device == "sim"
    for turn, group in groupby(probes, lambda probe: probe.turn):
        names = [probe.name for probe in group]
        tasks = [Task(f"{__name__}.asking:ask", {"name": name}) for name in names]
        shares = is_simulator or turn is Turn.SAFE
        at_once = (jobs or min(available_cores(), _MOST_JOBS)) if shares else 1
        for index, finished in pool.run(tasks, at_once, timeout):
            yield names[index], finished
    # The card may not have outlived the last probe.
    [(_, finished)] = pool.run([CARD_ALONE], 1, timeout)
    yield "", finished


def _read(answer: Answer, finished: Finished) -> Answer:
    answer.differences = finished.of_kind("difference")
    for figures in finished.of_kind("figures"):
        answer.figures |= figures
    form, should_fail = [("", False), *finished.of_kind("asked")][-1]
    endings = [each.message for each in finished.diagnostics()]
    answer.failures = finished.of_kind("failure") + (endings if should_fail else [])
    if not should_fail:
        answer.differences += [{"form": form, "message": message} for message in endings]
    for difference in answer.differences:
        difference["message"] = scrubbed(difference["message"])
    answer.failures = [*map(scrubbed, answer.failures)]
    answer.status = "differs" if answer.differences else "agrees"
    return answer


def forms_by_operator(
    root: Path, metas: Sequence[Meta], target: TargetSoc, jobs: int | None
) -> dict[str, set[str]]:
    function = f"{__name__}.reliance:survey"
    tasks = [Task(function, {"meta": asdict(meta)}, family_packages(meta)) for meta in metas]
    with lowering_pool(root, target) as pool:
        ending = pool.run(tasks, jobs or available_cores(), CASE_TIME_LIMIT_SECONDS)
        return {
            metas[index].op_name: {form for forms in finished.of_kind("forms") for form in forms}
            for index, finished in progress(ending, len(tasks), "lowering")
        }
