"""Applies the rules to a few lines of source, inside a library just big enough to hold them."""

import subprocess
import textwrap

from ruff.__main__ import find_ruff_bin

from tileops.port.rules import Adapted, Adapter
from tileops.port.source.library import Library

HOMES = {
    "kernel": "tileops/kernels/subject.py",
    "op": "tileops/ops/subject.py",
    "workload": "workloads/subject.py",
    "test": "tests/ops/test_subject.py",
    "bench": "benchmarks/ops/bench_subject.py",
}

PRELUDE = """\
import pytest
import torch
from tileops.kernels.attention import Attention, TmaGemm, WgmmaAttention
from tileops.kernels.kernel_base import Kernel
from tileops.ops.compile_boundary import register_instance
from tileops.utils import get_sm_count, get_sm_version, is_h200, is_hopper
"""

BASE = {
    "tileops/manifest/empty.yaml": "",
    "tileops/utils.py": """
        def get_sm_version(index=None): ...
        def get_sm_count(index=None): ...
        def is_hopper(): ...
        def is_h200(): ...
    """,
    "tileops/ops/compile_boundary.py": """
        def register_instance(op): ...
        def get_instance(key): ...
    """,
    "tileops/kernels/kernel_base.py": """
        class Kernel:
            supported_archs = None

            def init_config(self, config=None, tune=False):
                self.config = {k: (config or {}).get(k, v) for k, v in self.default_config.items()}
    """,
    "tileops/kernels/attention.py": """
        from tileops.kernels.kernel_base import Kernel

        class Attention(Kernel):
            supported_archs = [80, 90]

        class WgmmaAttention(Kernel):
            supported_archs = [90]

        class TmaGemm(Kernel):
            supported_archs = [90]
    """,
}


def adapt(root, source, role="op", files=None):
    """What the rules make of a module of `source`, all its statements together."""
    subject = PRELUDE + textwrap.dedent(source).strip("\n") + "\n"
    for path, text in {**BASE, **(files or {}), HOMES[role]: subject}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(textwrap.dedent(text), "utf-8")
    library = Library(root)
    adapter = Adapter(library)
    module = library.module(HOMES[role].removesuffix(".py").replace("/", "."))
    parts = [adapter.adapt(statement) for statement in module.statements]
    return Adapted(
        "\n\n".join(part.text for part in parts if part.text),
        {name: origin for part in parts for name, origin in part.imports.items()},
        [edit for part in parts for edit in part.edits],
        [diagnostic for part in parts for diagnostic in part.diagnostics],
    )


def formatted(source):
    """`source` as a port writes it."""
    command = [find_ruff_bin(), "format", "--isolated", "--line-length=100", "-"]
    text = textwrap.dedent(source)
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


def assert_becomes(root, code, role, before, after, files=None):
    result = adapt(root, before, role, files)
    assert formatted(result.text) == formatted(after)
    assert code in {edit.code for edit in result.edits}


def assert_untouched(root, role, source, files=None):
    result = adapt(root, source, role, files)
    assert formatted(result.text) == formatted(source)
    assert result.edits == []
