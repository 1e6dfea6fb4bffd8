"""The library's conftest, less what only serves the GPU repository itself."""

from __future__ import annotations

import re

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.rules.tidy import tidy

C11 = Code(
    "C11",
    "review-policy",
    "The GPU library's conftest stops collection unless each test's cases are ordered and marked "
    "as its reviewers want. An operator's share of a table need not be, so those checks go. Each "
    "case under tests/ops must still have exactly one tier; a project's other tests are its own.",
    severity="note",
)
C15 = Code(
    "C15",
    "kernel-timeline",
    "The option that records a timeline inside CUDA kernels goes, as no ported test reads one.",
    severity="note",
)


@rule(C11, cst.FunctionDef, when="def pytest_collection_modifyitems", roles=("test",))
def _review_policy(node: cst.FunctionDef, site: Site) -> Result | None:
    loops = [line for line in node.body.body if isinstance(line, cst.For)]
    policies = [
        loop
        for loop in loops
        if re.search("smoke cases? must|must have at least one smoke", syntax.code(loop))
    ]
    if not policies or node.name.value != "pytest_collection_modifyitems":
        return None
    # The loops that only sort the items into groups for those checks go with them.
    groups = {name.value for loop in policies for name in syntax.find(loop.iter, cst.Name)}
    policies += [
        loop for loop in loops if any(f"{group}[" in syntax.code(loop.body) for group in groups)
    ]
    return tidy(node, syntax.with_body(node, [s for s in node.body.body if s not in policies]))


@rule(C11, cst.Comparison, when=r"""["']tests/["'] in """, roles=("test",))
def _operator_tests_only(node: cst.Comparison, site: Site) -> Result | None:
    if syntax.string(node.left) != "tests/":
        return None
    return node.with_changes(left=cst.SimpleString('"tests/ops/"'))


@rule(C15, cst.FunctionDef, when="--trace-kernel", roles=("test",), phase="enter")
def _timeline_option(node: cst.FunctionDef, site: Site) -> Result | None:
    if node.name.value not in ("pytest_addoption", "pytest_configure"):
        return None
    others = [line for line in node.body.body if "--trace-kernel" not in syntax.code(line)]
    return syntax.with_body(node, others) if others else REMOVE
