"""Where a GPU library keeps things, and where its shared modules go in a project.

This is the only module that knows how the generations of TileOPs differ on disk.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tileops.diagnostics import BadInput, Code
from tileops.port.source.module import Role

WRONG_ROOT = Code(
    "P2",
    "not-a-gpu-library",
    "The root must hold the `tileops` package with its manifest, at the top or under `src/`.",
    "Give --gpu-repo-root a checkout, wheel or sdist of TileOPs.",
)

# A module's role and its home in a project, by the longest prefix of its name.
_HOMES: dict[str, tuple[Role, str]] = {
    "tileops": ("support", "tileops"),
    "tileops.kernels": ("kernel", "tileops.kernels"),
    "tileops._kernels": ("kernel", "tileops.kernels"),
    "tileops.ops": ("op", "tileops.ops"),
    "tileops._ops": ("op", "tileops.ops"),
    "tileops._utils": ("support", "tileops.utils"),
    "workloads": ("workload", "tileops.workloads"),
    "tests": ("test", "tileops.testing"),
    "tests.ops": ("test", "tileops.testing"),
    "tests.conftest": ("test", "tests.conftest"),
    "scripts": ("test", "tileops.testing"),
    "benchmarks": ("bench", "tileops.benchmark"),
    "benchmarks.ops": ("bench", "tileops.benchmark"),
    "benchmarks.conftest": ("bench", "benchmarks.conftest"),
}


@dataclass(frozen=True)
class Layout:
    root: Path
    package: Path

    @classmethod
    def detect(cls, root: Path) -> Layout:
        if root.is_file():
            raise BadInput(WRONG_ROOT.at("this file is neither a wheel nor an sdist.", root))
        if not root.is_dir():
            raise BadInput(WRONG_ROOT.at("there is no such folder.", root))
        if (root / ".tileops-port").is_dir():
            raise BadInput(WRONG_ROOT.at("this is a ported project, not a GPU library.", root))
        for package in (root / "src/tileops", root / "tileops"):
            if (package / "manifest").is_dir():
                return cls(root, package)
        if root.name == "tileops" and (root / "manifest").is_dir():
            return cls.detect(root.parent.parent if root.parent.name == "src" else root.parent)
        raise BadInput(WRONG_ROOT.at("found no tileops/manifest or src/tileops/manifest.", root))

    @property
    def manifest(self) -> Path:
        spec = self.package / "manifest/spec"
        return spec if spec.is_dir() else self.package / "manifest"

    def files(self) -> dict[str, str]:
        """Each module's name and its path from the root."""
        found = {}
        others = (self.root / name for name in _HOMES if "." not in name and name != "tileops")
        for top in (self.package, *others):
            for file in sorted(top.rglob("*.py")):
                parts = file.relative_to(top.parent).with_suffix("").parts
                if all(part.isidentifier() for part in parts):
                    name = ".".join(parts).removesuffix(".__init__")
                    found[name] = file.relative_to(self.root).as_posix()
        return found


@cache
def is_library_name(dotted: str) -> bool:
    """Whether a name is the GPU library's. Rules also bring in names from our own packages."""
    ours = dotted.split(".")[:2] in (["tileops", name] for name in ("device", "lang", "spec"))
    return dotted.partition(".")[0] in _HOMES and not ours


@cache
def is_case_module(module: str) -> bool:
    """Whether a module holds, or helps, operators' tests or benchmarks."""
    in_folder = module.startswith("tests.") and module.count(".") > 1
    is_suite = module.startswith(("tests.test_", "benchmarks.ops.", "scripts."))
    return in_folder or (is_suite and module != "tests.test_base")


@cache
def role_of(module: str) -> Role:
    return _HOMES[_prefix(module)][0]


def mirrored(module: str) -> str:
    """The name in a project of a module that keeps its place."""
    prefix = _prefix(module)
    return _HOMES[prefix][1] + module.removeprefix(prefix)


def _prefix(module: str) -> str:
    while module not in _HOMES:
        module = module.rpartition(".")[0]
    return module
