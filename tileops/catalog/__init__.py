"""What a project holds: its ported operators, their stages and their implementations."""

from tileops.catalog.discovery import Manifest, get_op, get_operators
from tileops.catalog.heuristics import fastest
from tileops.catalog.implementation import Arguments, Implementation, Metadata
from tileops.npuir.targets import Portability, TargetSoc

__all__ = [
    "Arguments",
    "Implementation",
    "Manifest",
    "Metadata",
    "Portability",
    "TargetSoc",
    "fastest",
    "get_op",
    "get_operators",
]
