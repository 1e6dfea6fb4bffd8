"""What is installed on this machine, and which stages that allows."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tileops.catalog.ported import is_host
from tileops.diagnostics import Diagnostic
from tileops.npuir.targets import is_950
from tileops.npuir.toolchain import fork_version, installed_version, mainline_version, versions
from tileops.port.verify.codes import BROKEN_TORCH, HIDDEN_PROJECT
from tileops.port.verify.pairing import mismatches, torch_npu_for

_ASK_TORCH = (
    "import torch; "
    "npus = torch.npu.device_count() if hasattr(torch, 'npu') else 0; "
    "name = torch.npu.get_device_name(0) if npus else ''; "
    "print(); print(npus, torch.cuda.device_count(), name)"
)
_PROBE_SECONDS = 120
# All but `device`, for which a host's module does stand in.
_OURS = {
    *("ascend", "catalog", "cost", "diagnostics", "frontend", "hivm", "ir", "lang", "lower"),
    *("npuir", "ownership", "port", "sim", "spec"),
}

_PACKAGES = ("tileops-port", "torch", "ruff", "ascendnpu-ir", "ptoas")
_FIXES = {
    "torch": "pip install torch",
    "ruff": "pip install ruff",
    "ascendnpu-ir": "pip install ascendnpu-ir",
    "ptoas": 'pip install "tileops-port[ascend950]"',
    "CANN": "install CANN, and source its set_env.sh",
    "torch-npu": "once CANN is set up, pip install the torch-npu that matches torch",
    "NPU": "check the driver with `npu-smi info`",
    "tilelang (npuir)": "build branch npuir of tile-ai/tilelang-ascend, in place of mainline",
    "triton-ascend": "pip install triton-ascend, or the torch.compile cases are skipped",
    "msprof": "put CANN's tools/profiler/bin on the PATH",
    "GPU": "install a CUDA build of torch, and check the driver with `nvidia-smi`",
    "tilelang (mainline)": "pip install tilelang",
    "tilelang (Ascend 950)": 'pip install "tileops-port[ascend950]", in place of the fork',
}


def _needs(tilelang: str) -> dict[str, tuple[str, ...]]:
    """Of each stage, where the NPU takes this TileLang."""
    on_npu = ("torch", "CANN", "torch-npu", "NPU", tilelang)
    return {
        "port": ("ruff",),
        "Tier 1": ("torch", "ruff"),
        "Tier 2 in the simulator": ("torch",),
        "lower": ("torch",),
        "compiler check": ("torch", "ascendnpu-ir"),
        "compiler check for a 950": ("torch", "tilelang (Ascend 950)", "ptoas"),
        "Tier 2 on an NPU": on_npu,
        "torch.compile on an NPU": (*on_npu, "triton-ascend"),
        "timing with msprof": (*on_npu, "msprof"),
        "Tier 2 on CUDA": ("torch", "GPU", "tilelang (mainline)"),
    }


@dataclass(frozen=True)
class Devices:
    npus: int = 0
    gpus: int = 0
    # The name of the first.
    npu: str = ""
    failure: Diagnostic | None = None


@dataclass(frozen=True)
class Machine:
    # A version or place for each component, or None where it is missing.
    installed: dict[str, str | None]
    # For each stage, what keeps it from running: empty if nothing does.
    stages: dict[str, list[str]]
    fixes: dict[str, str]
    diagnostics: list[Diagnostic]


def examine(root: Path) -> Machine:
    """Nothing is imported here that could crash: torch is tried in another process."""
    here, found, npuir = devices(), versions(), fork_version()
    installed = {
        "python": platform.python_version(),
        **{name: installed_version(name) for name in _PACKAGES},
        "CANN": found["CANN"],
        "torch-npu": found["torch-npu"],
        "NPU": f"{here.npus} found ({here.npu})" if here.npus else None,
        "tilelang (npuir)": npuir,
        "tilelang (Ascend 950)": mainline_version(),
        "triton-ascend": installed_version("triton-ascend"),
        "msprof": shutil.which("msprof"),
        "GPU": f"{here.gpus} found" if here.gpus else None,
        "tilelang (mainline)": None if npuir else installed_version("tilelang"),
    }
    problems = [*([here.failure] if here.failure else []), *hiding_packages(root)]
    pairing = list(mismatches({**found, "tilelang": npuir}))
    unfit = [each.code for each in pairing if each.severity == "error"]
    stages = {
        stage: [name for name in needs if not installed[name]]
        + [problem.code for problem in problems if "torch" in needs]
        + (unfit if "torch-npu" in needs else [])
        for stage, needs in _needs(
            f"tilelang ({'Ascend 950' if is_950(here.npu) else 'npuir'})"
        ).items()
    }
    fixes = {name: fix for name, fix in _FIXES.items() if not installed[name]}
    if "torch-npu" in fixes and found["torch"]:
        fixes["torch-npu"] = f"once CANN is set up, pip install {torch_npu_for(found['torch'])}"
    return Machine(installed, stages, fixes, [*problems, *pairing])


def hiding_packages(root: Path) -> list[Diagnostic]:
    """The regular package, if any, that Python would take for `tileops` inside `root`."""
    if is_host(root):
        # Checks join a host's package to ours, which leaves only namesakes in the way.
        taken = (path for path in sorted((root / "tileops").iterdir()) if path.stem in _OURS)
        message = "this has the name of one of tileops-port's own packages."
        return [replace(HIDDEN_PROJECT.at(message, path), remedy="Rename it.") for path in taken]
    spec = importlib.machinery.PathFinder.find_spec("tileops", [str(root), *sys.path[1:]])
    if spec is None or spec.origin is None:
        return []
    return [HIDDEN_PROJECT.at("this `tileops` package hides every ported project.", spec.origin)]


def devices() -> Devices:
    command = [sys.executable, "-c", _ASK_TORCH]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        reason = f"it took over {_PROBE_SECONDS} s"
    else:
        if done.returncode == 0:
            npus, gpus, name = done.stdout.splitlines()[-1].split(" ", 2)
            return Devices(int(npus), int(gpus), name)
        # torch wraps torch-npu's error, so the first one is the cause.
        errors = [line for line in done.stderr.splitlines() if "Error: " in line and line[0] != " "]
        reason = errors[0] if errors else f"exit status {done.returncode}"
    if importlib.util.find_spec("torch_npu"):
        return Devices(
            failure=BROKEN_TORCH.at(f"torch-npu is installed, but does not load: {reason}")
        )
    found = BROKEN_TORCH.at(f"`import torch` fails: {reason}")
    return Devices(failure=replace(found, remedy="Install torch again."))
