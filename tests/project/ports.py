"""Small made-up ports, for testing the store apart from the planner."""

import subprocess

from tests.fixtures import snapshot
from tests.port.support import timeless
from tileops.catalog.ported import Meta
from tileops.catalog.stored import STATE
from tileops.port.plan import Edit, Port, Share
from tileops.port.project import Project

MANIFEST = "tileops/manifest/demo.yaml"
EXPORTS = "tileops/ops/demo/__init__.py"
WORKLOADS = "tileops/workloads/demo.py"
BASE = "tileops/ops/op_base.py"


def port(name, family="demo", body="return x", created_at="2026-01-01T00:00:00Z", requires=()):
    slug = name.lower()
    package = f"tileops/kernels/{family}/{slug}"
    meta = Meta(
        op_name=name,
        op_slug=slug,
        family=family,
        gpu_repo_root="/gpu",
        kernel_class_name=f"{name}Kernel",
        op_class_name=name,
        test_path=f"tests/ops/test_{slug}.py",
        test_slug=slug,
        bench_path=f"benchmarks/ops/bench_{slug}.py",
        bench_slug=slug,
        wrapper_path=f"{package}/{slug}.py",
        extracted_file=f"{package}/_{slug}_kernels.py",
        extracted_functions=["kernel"],
        created_at=created_at,
    )
    files = {
        meta.op_path: f'"""{name}."""\n\nLIMIT = 1\n\n\ndef forward(x):\n    {body}\n',
        meta.test_path: "def test_it():\n    assert True\n",
        meta.extracted_file: "def kernel():\n    pass\n",
        BASE: "class Op:\n    pass\n",
        "pyproject.toml": "[project]\n",
    }
    entry = f"{name}:\n  family: {family}\n  workloads:\n  - {{n: 1}}\n  status: implemented\n"
    workload = f"class {name}Workload(Base):\n    size = 1\n"
    shares = {
        f"tileops/manifest/{family}.yaml": Share(blocks={"": "# The manifest.\n", name: entry}),
        f"tileops/ops/{family}/__init__.py": Share([f"from .{slug} import {name}"], {}, [name]),
        f"tileops/workloads/{family}.py": Share(
            ["import torch", f"from math import {slug}"],
            {"": '"""Inputs."""\n', "0": "class Base:\n    pass\n", name: workload},
        ),
    }
    return Port(meta, files, shares, list(requires), [Edit("O1", "a.py", 1, "x", "y")], [])


def write(root, *ports, revision="one", dry_run=False):
    return Project(root).write(ports, revision, {}, dry_run)


def codes(written, op):
    return [diagnostic.code for diagnostic in written.diagnostics[op]]


def sources(root):
    """The project's files outside its state, less the lines that say when and whence it came."""
    files = timeless(snapshot(root))
    return {path: lines for path, lines in files.items() if not path.startswith((STATE, ".git/"))}


def git(root, *arguments, check=True):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", root, *identity, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=check).stdout


def commit(root):
    git(root, "add", "--all")
    git(root, "commit", "--message", "Work")
