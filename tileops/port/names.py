"""What an operator's port is called, and where its files go."""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass
from functools import cache

from tileops.diagnostics import BadInput, Code

BAD_NAME = Code(
    "P6",
    "bad-name",
    "Operator and family names become folders and modules, so they must be ASCII identifiers "
    "of at most 100 characters, and must not collide with another part of the project.",
    "Use letters, digits and underscores, or choose another --family.",
)

_MAX_NAME = 100
_FORMAT = r"(?:FP\d+|BF16|INT\d+|W\d+A\d+|[CR]2[CR])"
_WORD = re.compile(
    rf"""{_FORMAT}
    | [A-Z][a-z][A-Z]{{1,2}}(?![a-z])               # MoE, ReLU
    | [A-Z](?:(?!{_FORMAT})[A-Z0-9])*(?![a-z])      # RMS, L1
    | [A-Z]?[a-z][a-z0-9]*                          # Norm, Conv2d
    """,
    re.VERBOSE,
)


def check_name(name: str, what: str, file: str | None = None, line: int | None = None) -> None:
    usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    if not usable or name.startswith("_") or len(name) > _MAX_NAME:
        raise BadInput(BAD_NAME.at(f"{name[:_MAX_NAME]!r} cannot name {what}.", file, line))


@cache
def snake_case(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def slug(op_name: str, ref_api: str | None) -> str:
    """`log_softmax` for LogSoftmaxFwdOp, but `logsumexp` where torch spells it so."""
    words = snake_case(op_name.removesuffix("Op")).split("_")
    plain = "_".join([word for word in words if word != "fwd"] or words)
    reference = (ref_api or "").rpartition(".")[2]
    agrees = reference.islower() and reference.replace("_", "") == plain.replace("_", "")
    name = reference.strip("_") if agrees else plain
    return f"{name}_op" if keyword.iskeyword(name) else name


@dataclass(frozen=True)
class Places:
    """The modules of one operator's port."""

    op_name: str
    family: str
    slug: str
    # Added to the name of the family's workloads, where a host has that module.
    aside: str = ""

    @property
    def package(self) -> str:
        return f"tileops.kernels.{self.family}.{self.slug}"

    @property
    def extracted(self) -> str:
        return f"{self.package}._{snake_case(self.op_name.removesuffix('Op'))}_kernels"

    @property
    def wrapper(self) -> str:
        return f"{self.package}.{self.slug}"

    @property
    def op(self) -> str:
        return f"tileops.ops.{self.family}.{self.slug}"

    @property
    def workloads(self) -> str:
        return f"tileops.workloads.{self.family}{self.aside}"

    @property
    def test(self) -> str:
        return f"tests.ops.test_{self.slug}"

    @property
    def bench(self) -> str:
        return f"benchmarks.ops.bench_{self.slug}"

    @property
    def modules(self) -> set[str]:
        """The names that no shared module may take."""
        families = {name.rpartition(".")[0] for name in (self.package, self.op)}
        return {*families, self.package, self.op, self.workloads}


def path_of(module: str, is_package: bool = False) -> str:
    return module.replace(".", "/") + ("/__init__.py" if is_package else ".py")
