"""Tests that cannot hold after the port. Each is dropped with its reason; none is weakened."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.configs import PER_THREAD, is_thread_key
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.liveness import is_switch
from tileops.port.rules.objections import (
    C9,
    Excerpt,
    Objection,
    absent_kernel,
    is_test,
    loses_threads,
    objection,
    originals,
)
from tileops.port.rules.portability import PORTABLE_ARCH
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.rules.threads import K9, K11
from tileops.port.rules.tuning import T3
from tileops.port.source.module import Statement

T5 = Code(
    "T5",
    "test-of-code-not-ported",
    "A test case is left out when it is about code that the operator's port does not have: a "
    "kernel that a portable one replaces, or a class that is no operator of the manifest.",
    severity="note",
)
T6 = Code(
    "T6",
    "test-of-no-operator",
    "A test that no ported operator takes is listed by `tileops-port --all --json`, under "
    "`tests_left_out`. Most are about the GPU repository's own tools.",
    severity="note",
)
C14 = Code(
    "C14",
    "checkout-path",
    "A project keeps its package at the top, so a test's path to it loses `src`.",
    before='manifest = root / "src" / "tileops" / "manifest"',
    after='manifest = root / "tileops" / "manifest"',
    severity="note",
)

_COMPARISONS = ("check", "assert_close", "allclose")


def excerpt(node: cst.CSTNode, site: Site) -> Excerpt:
    """A definition, a statement or an expression, as it now stands."""
    if node is site.path[1]:  # The whole statement, unchanged.
        return as_written(site)
    text = syntax.code(node)
    return Excerpt(site, ast.parse(f"({text})" if isinstance(node, cst.BaseExpression) else text))


def as_written(site: Site, statement: Statement | None = None) -> Excerpt:
    """The site's own statement, or another, as the library has it."""
    return site.adapter.analysis(originals)(statement or site.statement)


def is_test_function(node: cst.CSTNode) -> bool:
    return type(node) is cst.FunctionDef and node.name.value.startswith("test")


def _is_objected_to(site: Site) -> bool:
    statement = site.statement
    return is_test(statement.node) and site.adapter.analysis(_objections)(statement) is not None


def _objections(adapter: Adapter) -> Callable[[Statement], Objection | None]:
    return cache(lambda statement: objection(adapter.analysis(originals)(statement)))


def _leave_out(subject: str, why: Objection, site: Site) -> Result:
    site.record(why.code, site.original)
    site.report(why.code, f"{subject} is left out: it {why.reason}.")
    return REMOVE


def _compares_values(test: Excerpt) -> bool:
    return any(part.callee(c) in _COMPARISONS for part in test.with_helpers() for c in part.calls)


@rule(T3, cst.FunctionDef, when=r"tune\s*=\s*True", roles=("test",), phase="enter")
def _tuning_test(node: cst.FunctionDef, site: Site) -> Result | None:
    """A test that asks for tuning still checks its shape's values without it, if it checks any."""
    if not is_test_function(node):
        return None
    switches = (
        a for a in syntax.find(node.body, cst.Arg) if is_switch(syntax.last_name(a.keyword))
    )
    if not any(syntax.truth(a.value) for a in switches) or _compares_values(excerpt(node, site)):
        return None
    return _leave_out(node.name.value, Objection(T3, "checks only what `tune=True` does"), site)


@rule(C9, cst.Expr, when="get_sm_version", roles=("test",))
def _faked_portable(node: cst.Expr, site: Site) -> Result | None:
    """Faking the portable architecture is what the back end does anyway."""
    arguments = [argument.value for argument in getattr(node.value, "args", ())]
    if len(arguments) < 2 or syntax.last_name(getattr(node.value, "func", None)) != "setattr":
        return None
    name, fake = syntax.string(arguments[-2]) or "", arguments[-1]
    is_portable = type(fake) is cst.Lambda and syntax.code(fake.body) == str(PORTABLE_ARCH)
    return REMOVE if is_portable and name.rpartition(".")[2] == "get_sm_version" else None


@rule(C9, cst.Assert, when=_is_objected_to, roles=("test",))
def _assertion(node: cst.Assert, site: Site) -> Result | None:
    test = site.enclosing(cst.FunctionDef)
    if test is None or not is_test_function(test):
        return None
    if (why := objection(excerpt(node.test, site))) is None:
        return None
    whole = excerpt(test, site)
    if why.code is K9 and not loses_threads(list(whole.with_helpers())):
        return None
    if why.code is C9:
        is_worth_keeping = _compares_values(whole) and not _looks_into_kernel(test)
    else:
        checks = (excerpt(other.test, site) for other in syntax.find(test, cst.Assert))
        is_worth_keeping = _compares_values(whole) or not all(map(objection, checks))
    return _leave_out(f"an assertion of {test.name.value}", why, site) if is_worth_keeping else None


def _looks_into_kernel(test: cst.FunctionDef) -> bool:
    """Whether it reads members of the kernel that it expects, which another need not have."""
    members = syntax.find(test, cst.Attribute)
    return any(syntax.last_name(m.value) == "kernel" and m.attr.value[:2] != "__" for m in members)


@rule(C9, cst.Element, when=lambda site: as_written(site).check(absent_kernel), roles=("test",))
def _row(node: cst.Element, site: Site) -> Result | None:
    is_row = isinstance(node.value, cst.Tuple | cst.Call) and type(site.parent) is cst.List
    is_table = site.enclosing(cst.Decorator) or not site.enclosing(cst.FunctionDef)
    if not is_row or not is_table or _has_labels_apart(site):
        return None
    if (why := absent_kernel(excerpt(node.value, site))) is None:
        return None
    return _leave_out(f"a row of {site.statement.name}", why, site)


def _has_labels_apart(site: Site) -> bool:
    """Whether a list of ids would be out of step with the statement's rows if one went."""
    users = (s for s in site.module.statements if site.statement.name in s.text)
    keywords = (node for user in users for node in user.nodes if isinstance(node, ast.keyword))
    return any(k.arg == "ids" and isinstance(k.value, ast.List | ast.Name) for k in keywords)


@rule(K9, cst.Dict, when="threads", roles=("test",))
def _config(node: cst.Dict, site: Site) -> Result | None:
    entries = {syntax.string(getattr(entry, "key", None)): entry for entry in node.elements}
    counts = [entry for key, entry in entries.items() if is_thread_key(key)]
    is_config = syntax.last_name(getattr(site.parent, "keyword", None)) == "config"
    if not counts or not is_config or not loses_threads([as_written(site)]):
        return None
    if PER_THREAD not in entries or "threads" not in entries:
        return node.with_changes(elements=syntax.without(node.elements, counts))
    first, second = entries["threads"], entries[PER_THREAD]
    product = cst.BinaryOperation(first.value, cst.Multiply(), second.value)
    size = second.with_changes(key=syntax.expression('"block_size"'), value=product)
    elements = [size if entry is second else entry for entry in node.elements]
    new = node.with_changes(elements=syntax.without(elements, [first]))
    site.record(K11, node, new)
    return new


@rule(C9, cst.FunctionDef, when=_is_objected_to, roles=("test",))
def _test(node: cst.FunctionDef, site: Site) -> Result | None:
    if not is_test_function(node):
        return None
    if why := objection(excerpt(node, site)):
        return _leave_out(node.name.value, why, site)
    unused = [p for p in node.params.params if p.name.value == "monkeypatch"]
    used = {name.value for name in syntax.find(node.body, cst.Name)}
    if not unused or "monkeypatch" in used or node is site.original:
        return None
    params = syntax.without(node.params.params, unused)
    return node.with_changes(params=node.params.with_changes(params=params))


@rule(
    C9,
    cst.ClassDef,
    when=lambda site: site.mentions("tune") or _is_objected_to(site),
    roles=("test",),
)
def _emptied_class(node: cst.ClassDef, site: Site) -> Result | None:
    had, has = (any(map(is_test_function, cls.body.body)) for cls in (site.original, node))
    return REMOVE if had and not has else None


@rule(C14, cst.BinaryOperation, when=r"""["']src["']""", roles=("test", "bench"))
def _source_folder(node: cst.BinaryOperation, site: Site) -> Result | None:
    parent = node.left
    if not isinstance(parent, cst.BinaryOperation) or type(node.operator) is not cst.Divide:
        return None
    is_package = (syntax.string(parent.right), syntax.string(node.right)) == ("src", "tileops")
    return node.with_changes(left=parent.left) if is_package else None
