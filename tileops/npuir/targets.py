"""Ascend chips: their names, cores and on-chip memories."""

from __future__ import annotations

import enum
import os
import re
from dataclasses import dataclass, replace

from tileops.cost.speeds import SPEEDS_950, Speeds
from tileops.diagnostics import BadInput, Code

KIB = 1024
TARGET_VARIABLE = "TILEOPS_TARGET"

UNKNOWN_TARGET = Code(
    "N50",
    "unknown-target",
    "A target is a chip (Ascend910B2C), a family (Ascend910B, Ascend950), or `any` that takes "
    "npuir. A kernel runs only on those that take its dialect.",
    "Pass one of the listed names. `npu-smi info` prints the chip's.",
)

# Cube cores of each chip, by family. Every cube core has two vector cores.
_CUBE_CORES = {
    "Ascend910B": {"1": 24, "2": 24, "2C": 24, "3": 20, "4": 20, "4-1": 20},
    "Ascend910_93": {"62": 20, "72": 20, "81": 24, "82": 24, "91": 24, "92": 24},
}
VECTOR_CORES_PER_CUBE = 2

_SPEEDS = Speeds()
# These have been timed reading half as fast as the others.
_SLOWER = dict.fromkeys(
    ("Ascend910B4", "Ascend910B4-1"), replace(_SPEEDS, memory_bytes=_SPEEDS.memory_bytes / 2)
)


class Portability(enum.Enum):
    """How many chips a target stands for."""

    ANY = "any"
    FAMILY = "family"
    CHIP = "chip"


@dataclass(frozen=True)
class TargetSoc:
    """One chip, one family or any chip. A wider target has what all of its chips have."""

    name: str
    portability: Portability
    family: str | None
    cube_cores: int
    ub_bytes: int = 192 * KIB
    l1_bytes: int = 512 * KIB
    l0a_bytes: int = 64 * KIB
    l0b_bytes: int = 64 * KIB
    l0c_bytes: int = 128 * KIB
    row_alignment_bytes: int = 32
    max_blocks: int = 65535
    speeds: Speeds = _SPEEDS
    # The TileLang that it takes: the fork's "npuir", or mainline's "ascend".
    dialect: str = "npuir"

    @property
    def vector_cores(self) -> int:
        return self.cube_cores * VECTOR_CORES_PER_CUBE

    @property
    def suffix(self) -> str:
        """What tells its results and files from those of the chips that take npuir."""
        return "" if self.dialect == "npuir" else f"-{self.name.lower()}"

    @classmethod
    def parse(cls, name: str | TargetSoc) -> TargetSoc:
        """The target of this name. Case, spaces and the prefix `Ascend` do not matter."""
        if isinstance(name, TargetSoc):
            return name
        if is_950(name):
            return ASCEND_950
        for target in TARGETS.values():
            if _spelling(target.name) == _spelling(name):
                return target
        raise UnknownTarget(UNKNOWN_TARGET.at(f"no target {name!r}; known: {', '.join(TARGETS)}."))

    def is_portable_to(self, other: str | TargetSoc) -> bool:
        """Whether a kernel made for this target runs on every chip that `other` stands for."""
        other = self.parse(other)
        if self.portability is Portability.FAMILY:
            return self.family == other.family
        return self == other or (
            self.portability is Portability.ANY and self.dialect == other.dialect
        )

    def __str__(self) -> str:
        return self.name


class UnknownTarget(BadInput, ValueError):
    """A name that is no known chip or family."""


def is_950(name: str) -> bool:
    """Such a chip reports its model too, as in Ascend950DT_9582."""
    return bool(re.fullmatch(r"950(dt|pr)?(_\w+)?", _spelling(name)))


def _spelling(name: str) -> str:
    return "".join(name.lower().split()).removeprefix("ascend")


CHIPS = {
    name: TargetSoc(name, Portability.CHIP, family, cores, speeds=_SLOWER.get(name, _SPEEDS))
    for family, models in _CUBE_CORES.items()
    for name, cores in ((family + model, cores) for model, cores in models.items())
}
_FAMILIES = {
    family: TargetSoc(family, Portability.FAMILY, family, min(models.values()))
    for family, models in _CUBE_CORES.items()
}
ANY_TARGET = TargetSoc("any", Portability.ANY, None, min(c.cube_cores for c in CHIPS.values()))
ASCEND_950 = TargetSoc(
    "Ascend950",
    Portability.FAMILY,
    "Ascend950",
    cube_cores=32,
    ub_bytes=248 * KIB,
    l0c_bytes=256 * KIB,
    speeds=SPEEDS_950,
    dialect="ascend",
)
TARGETS = {**CHIPS, **_FAMILIES, **{each.name: each for each in (ANY_TARGET, ASCEND_950)}}
DEFAULT_TARGET = CHIPS["Ascend910B2C"]


def named_target() -> TargetSoc:
    """The one that the environment names, or else the default."""
    return TargetSoc.parse(os.environ.get(TARGET_VARIABLE) or DEFAULT_TARGET)
