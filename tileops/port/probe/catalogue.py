"""Every probe, in the order in which they run."""

from __future__ import annotations

from tileops.port.probe.ascend import FOR_950
from tileops.port.probe.operations import operation_probes
from tileops.port.probe.speeds import SPEEDS
from tileops.port.probe.structures import STRUCTURES
from tileops.port.probe.traps import TRAPS

_ALL = (*operation_probes(), *STRUCTURES, *TRAPS, *SPEEDS, *FOR_950)
PROBES = {probe.name: probe for probe in sorted(_ALL, key=lambda probe: probe.turn)}
