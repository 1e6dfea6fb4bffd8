"""The rules that turn a GPU library's host code into an NPU project's."""

from tileops.port.rules import architecture, baselines, custom_ops, device, manifest_loader, tables, timing, tuning  # noqa: F401
from tileops.port.rules.custom_ops import qualify_custom_ops
from tileops.port.rules.engine import Adapted, Adapter
from tileops.port.rules.leftovers import leftovers

__all__ = ["Adapted", "Adapter", "leftovers", "qualify_custom_ops"]
