"""Separately written npuir kernels that stand in for an operator's extracted functions."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tileops.diagnostics import Refused
from tileops.lang import deliveries
from tileops.lang.codes import BAD_KERNEL_FILE, BROKEN_INDEX

INDEX = "integrated.json"
# Format 2 adds `exact` and `design`. An index that uses neither is written as format 1.
FORMAT = 2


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
    # For a file that serves only the calls which it lists, its own name without `.py`.
    exact: str = ""
    # Of the design document as it was copied beside the file.
    design: str = ""

    @property
    def name(self) -> str:
        return self.exact or self.function

    @property
    def file(self) -> str:
        return f"{self.name}.py"


def kernel_folder(package: Path) -> Path:
    """Where a kernel package keeps its integrated kernels."""
    return package / f"{package.name}_kernel"


def read_index(package: Path) -> dict[str, Integration]:
    """The integrated kernels of the kernel package in this folder, by their files' names."""
    path = kernel_folder(package) / INDEX
    if not path.exists():
        return {}
    try:
        index = json.loads(path.read_bytes())
        if index["format"] not in (1, FORMAT):
            raise ValueError(f"format {index['format']} is not 1 or {FORMAT}")
        return {each.name: each for each in (Integration(**entry) for entry in index["kernels"])}
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(BROKEN_INDEX.at(f"cannot read the index: {error}.", path)) from None


def index_text(integrations: Mapping[str, Integration]) -> str:
    kernels = [asdict(integrations[name]) for name in sorted(integrations)]
    unused = [key for key in ("exact", "design") if not any(entry[key] for entry in kernels)]
    kernels = [{key: entry[key] for key in entry if key not in unused} for entry in kernels]
    return (
        json.dumps({"format": 1 if len(unused) == 2 else FORMAT, "kernels": kernels}, indent=2)
        + "\n"
    )


def prefer_integrated(package_name: str) -> None:
    """Rebind the extracted functions that have an integrated kernel.

    A kernel package calls this before it imports its wrapper, so that the wrapper, dispatchers and
    strategy tables all see the replacement, and no generated file has to change.
    """
    package = Path(sys.modules[package_name].__path__[0])
    for integration in read_index(package).values():
        from tileops.lang import exact, replacement

        function, path = integration.function, kernel_folder(package) / integration.file
        extracted = importlib.import_module(f"{package_name}.{integration.module}")
        if integration.exact:
            exact.register(package_name, function, path, integration.mode)
        # An update may have removed the function; it reports that, and nothing calls it any more.
        elif original := getattr(extracted, function, None):
            new = replacement.replacing(original, function, path, integration.mode)
            setattr(extracted, function, new)
    deliveries.adopt(package_name, _delivered)


def _delivered(original: Any, function: str, path: Path) -> Any:
    from tileops.lang.replacement import replacing
    from tileops.npuir.parsing import mode_of, parse

    return replacing(original, function, path, mode_of(parse(path, BAD_KERNEL_FILE)).value)
