"""Every rule and diagnostic code. Each registers itself when its module is imported."""

from __future__ import annotations

import importlib

from tileops.diagnostics import CODES, Code

# The modules under `tileops` that declare each letter's codes, the quickest to import first.
_DECLARED_IN = {
    **dict.fromkeys("BCKOTW", ("port.rules",)),
    "A": ("ascend.codes",),
    "F": ("frontend.codes",),
    "H": ("hivm.codes",),
    "I": ("lang.codes",),
    "J": ("catalog.host", "port.project.codes", "port.cli.report"),
    "L": ("lower.codes",),
    "M": ("port.planner", "spec.workload"),
    "N": ("npuir.codes", "npuir.targets"),
    "P": ("port.cli.explain", "port.cli.skill", "port.planner", "port.cli.extract"),
    "R": ("frontend.codes", "npuir.codes", "sim.codes"),
    "V": ("port.verify.codes", "device.msprof", "port.bundle.codes"),
    "X": ("port.translate.codes",),
}


def find_code(code: str) -> Code | None:
    """Import no more than it takes, since some modules load torch."""
    for module in _DECLARED_IN.get(code[:1], ()):
        if code not in CODES:
            importlib.import_module(f"tileops.{module}")
    return CODES.get(code)


def all_codes() -> dict[str, Code]:
    for modules in _DECLARED_IN.values():
        for module in modules:
            importlib.import_module(f"tileops.{module}")
    return dict(sorted(CODES.items(), key=lambda item: (item[0][0], int(item[0][1:]))))
