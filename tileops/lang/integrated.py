"""Separately written npuir kernels that stand in for an operator's extracted functions."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tileops.diagnostics import Refused
from tileops.lang.codes import BROKEN_INDEX

INDEX = "integrated.json"
FORMAT = 1


@dataclass(frozen=True)
class Integration:
    """`function` of the extracted `module` is replaced by its namesake in `{function}.py`."""

    function: str
    module: str
    mode: str
    # The chips that it was written for, as a `TargetSoc` name.
    target: str
    # Of the GPU function and all that it reaches, when the kernel was integrated.
    original_digest: str
    # Of the kernel's file as it was installed, which tells whether it has been edited since.
    digest: str
    # The file that was copied here. Empty if the kernel was integrated from where it lay.
    source: str = ""

    @property
    def file(self) -> str:
        return f"{self.function}.py"


def kernel_folder(package: Path) -> Path:
    """Where a kernel package keeps its integrated kernels."""
    return package / f"{package.name}_kernel"


def read_index(package: Path) -> dict[str, Integration]:
    """The integrated kernels of the kernel package in this folder, by function."""
    path = kernel_folder(package) / INDEX
    if not path.exists():
        return {}
    try:
        index = json.loads(path.read_bytes())
        if index["format"] != FORMAT:
            raise ValueError(f"format {index['format']} is not {FORMAT}")
        return {entry["function"]: Integration(**entry) for entry in index["kernels"]}
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(BROKEN_INDEX.at(f"cannot read the index: {error}.", path)) from None


def index_text(integrations: Mapping[str, Integration]) -> str:
    kernels = [asdict(integrations[function]) for function in sorted(integrations)]
    return json.dumps({"format": FORMAT, "kernels": kernels}, indent=2) + "\n"


def prefer_integrated(package_name: str) -> None:
    """Rebind the extracted functions that have an integrated kernel.

    A kernel package calls this before it imports its wrapper, so that the wrapper, dispatchers and
    strategy tables all see the replacement, and no generated file has to change.
    """
    package = Path(sys.modules[package_name].__path__[0])
    for integration in read_index(package).values():
        from tileops.lang.replacement import replacing

        extracted = importlib.import_module(f"{package_name}.{integration.module}")
        # An update may have removed the function; it reports that, and nothing calls it any more.
        if original := getattr(extracted, integration.function, None):
            path = kernel_folder(package) / integration.file
            setattr(
                extracted,
                integration.function,
                replacing(original, integration.function, path, integration.mode),
            )
