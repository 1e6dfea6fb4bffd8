"""The rules that turn a GPU library's host code into an NPU project's."""

from tileops.port.rules import (  # noqa: F401 (importing a module registers its rules)
    architecture,
    baselines,
    cases,
    custom_ops,
    device,
    harness,
    manifest_loader,
    skips,
    tables,
    threads,
    timing,
    tuning,
    wording,
    wrappers,
)
from tileops.port.rules.custom_ops import qualify_custom_ops
from tileops.port.rules.engine import Adapted, Adapter
from tileops.port.rules.guide import adaptation_guide
from tileops.port.rules.leftovers import leftovers
from tileops.port.rules.wording import rename_globals

__all__ = [
    "Adapted",
    "Adapter",
    "adaptation_guide",
    "leftovers",
    "qualify_custom_ops",
    "rename_globals",
]
