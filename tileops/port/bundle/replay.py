"""Says which side of a bundle disagrees with the GPU original."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileops.device import get_device_backend
from tileops.diagnostics import DiagnosticError
from tileops.lang.choice import using
from tileops.npuir.findings import collecting
from tileops.port.bundle.contents import Bundle
from tileops.port.bundle.privacy import scrubbed
from tileops.port.bundle.sides import Original

AGREES, UNKNOWN = "agrees", "unknown"


@dataclass(frozen=True)
class Replay:
    """For each side `AGREES`, `UNKNOWN`, or how it differs from the original."""

    device: str
    simulator: str

    @property
    def at_fault(self) -> str | None:
        device, simulator = (
            side not in (AGREES, UNKNOWN) for side in (self.device, self.simulator)
        )
        if simulator:
            return "simulator" if self.device == AGREES else "lowering"
        return "device" if device else None


def replayed(bundle: Bundle) -> Replay:
    """The device's side is the recorded one, unless this process has an NPU to run it on."""
    original = Original(bundle.original, bundle.arguments())
    try:
        with using(simulated=True), collecting():
            results = original.results_of(bundle.lowered(), "cpu")
    except DiagnosticError as error:
        simulator = f"fails with {error.diagnostic.code}: {error.diagnostic.message}"
    else:
        simulator = original.difference(results) or AGREES
        if bundle.facts["seed"] is None:
            bundle.results["simulator"] = results
    return Replay(_on_device(bundle, original), simulator)


def _on_device(bundle: Bundle, original: Original) -> str:
    backend, results = get_device_backend(), bundle.results.get("device")
    if backend.kind == "npu":
        try:
            results = original.results_of(bundle.lowered(), backend.name)
        except RuntimeError as error:
            return f"fails: {error}"
    elif not bundle.facts["finished"]:
        return "did not finish the launch"
    return UNKNOWN if results is None else original.difference(results) or AGREES


def choose(emit: Callable[..., None], folder: str, facts: dict[str, Any]) -> None:
    """The task that finishes the bundle of a failed case, from the launches in `folder`.

    It is of the first launch that went wrong, or else of the last. That one is emitted at once,
    since the simulator may run out of time.
    """

    def finished(bundle: Bundle, name: str) -> None:
        bundle.facts |= {key: scrubbed(text) for key, text in facts.items()}
        bundle.facts["case"], bundle.log = scrubbed(bundle.facts["case"]), scrubbed(bundle.log)
        bundle.write(file := Path(folder, f"{name}.bundle"), zipfile.ZIP_DEFLATED)
        emit(bundle=str(file))

    files = sorted(Path(folder).glob("*.zip"), key=lambda file: int(file.stem))
    finished(Bundle.read(files[-1]), "last")
    for file in files:
        emit(step=file.name)
        bundle = Bundle.read(file)
        if (bundle.facts["seed"] is None and replayed(bundle).at_fault) or file == files[-1]:
            finished(bundle, "chosen")
            return
