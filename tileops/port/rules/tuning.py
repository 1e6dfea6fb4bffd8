"""Autotuning goes: the `tune` switch is off for good, and what only it reached is removed."""

from __future__ import annotations

import ast
import re

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.classes import constant
from tileops.port.rules.engine import Site, rule, says
from tileops.port.rules.liveness import Liveness, is_switch, is_tuning
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.source import trees
from tileops.port.source.module import dotted_name

K8 = Code(
    "K8",
    "kernel-autotuning",
    "A kernel class keeps its heuristic config and loses autotuning: the `tune` parameter with "
    "its branches, `autotune`, `autotune_configs`, and each member that only those used, such as "
    "`_tile_n_candidates`. A list of candidates that a heuristic also reads stays.",
    before="class Sum(Kernel):\n"
    "    def __init__(self, config=None, tune=False):\n"
    "        self.init_config(config, tune)\n\n"
    "    @property\n    def autotune_configs(self):\n        return self._candidates()\n\n"
    "    def _candidates(self):\n        return []",
    after="class Sum(Kernel):\n"
    "    def __init__(self, config=None):\n        self.init_config(config)",
    severity="note",
)
O3 = Code(
    "O3",
    "op-tune-parameter",
    "An op loses its `tune` parameter, wherever it stands in the signature, and with it the "
    "attribute, the arguments by position or keyword, and its place in cache keys.",
    before="def build(self, n, tune=False, eps=1e-6):\n"
    "    self.cache[n, eps, self.tune] = Norm(n, tune, eps)",
    after="def build(self, n, eps=1e-6):\n    self.cache[n, eps] = Norm(n, eps)",
    severity="note",
)
T3 = Code(
    "T3",
    "test-tune-parameter",
    "Tests and benchmarks lose `tune`, and their tables lose its column. A row that then repeats "
    "another is dropped, and so is a test or an assertion about autotuning itself.",
    before='PARAMS = [("n, tune", [(8, False), (8, True), (64, True)])]',
    after='PARAMS = [("n", [8, 64])]',
    severity="note",
)
T4 = Code(
    "T4",
    "no-configurations-handler",
    'Only the autotuner raises "No configurations to tune", so handlers for it are removed, '
    "and so are xfail marks that blame the autotuner.",
    before="try:\n    run()\nexcept ValueError as error:\n"
    '    if "No configurations to tune" in str(error):\n        pytest.skip("too wide")\n'
    "    raise",
    after="run()",
    severity="note",
)

CODES = {"kernel": K8, "op": O3, "support": O3, "workload": T3, "test": T3, "bench": T3}
_TUNE = "tune|TUNE"


def _is_switch(node: cst.CSTNode | None) -> bool:
    """`tune`, `self._tune`, or `getattr(self, "tune", None)`."""
    if type(node) is cst.Call and syntax.dotted(node.func) == "getattr" and len(node.args) > 1:
        return is_switch(syntax.string(node.args[1].value) or "")
    return is_switch(syntax.last_name(node))


@rule(
    CODES,
    cst.FunctionDef,
    cst.SimpleStatementLine,
    when=says("tun", "candidate", "supply_prog"),
    phase="enter",
)
def _member(node: cst.FunctionDef | cst.SimpleStatementLine, site: Site) -> Result | None:
    if len(site.path) < 4 or type(site.path[-3]) is not cst.ClassDef:
        return None
    name, liveness = syntax.member_name(node), site.adapter.analysis(Liveness)
    if site.role in ("test", "bench"):
        return REMOVE if is_tuning(name) and not name.startswith("test") else None
    if not liveness.is_dead(name, site.module):
        return None
    return None if name in _read_for_value(site) else REMOVE


def _serves_tuning(site: Site) -> bool:
    """Whether a top-level definition is one that only autotuning reached."""
    names = site.statement.binds
    if (
        len(names) != 1
        or "tun" not in site.module.text
        or site.mentions(r"\A(#.*\n)*@(?!functools)")
    ):
        return False
    return site.adapter.analysis(Liveness).is_unneeded(names[0], site.module)


@rule(
    K8,
    cst.FunctionDef,
    cst.ClassDef,
    cst.SimpleStatementLine,
    when=_serves_tuning,
    roles=("kernel",),
    phase="enter",
)
def _definition(node: cst.CSTNode, site: Site) -> Result | None:
    return REMOVE if len(site.path) == 2 else None


def _read_for_value(site: Site) -> set[str]:
    """Tuning members whose contents a method that stays picks from."""
    liveness = site.adapter.analysis(Liveness)
    members = getattr(site.statement.node, "body", [])
    return {
        node.value.attr
        for member in members
        if isinstance(member, ast.FunctionDef) and "autotune_configs[" in site.statement.text
        if not liveness.is_dead(member.name, site.module)
        for node in trees.walk(member)
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Attribute)
    }


@rule(CODES, cst.Assign, cst.AnnAssign, cst.Del, when=says("tun", "supply_prog"), phase="enter")
def _state(node: cst.Assign | cst.AnnAssign | cst.Del, site: Site) -> Result | None:
    liveness = site.adapter.analysis(Liveness)

    def is_state(target: cst.CSTNode) -> bool:
        if not isinstance(target, cst.Attribute):
            return _is_switch(target)
        name = target.attr.value
        return is_tuning(name) or (name[0] == "_" and liveness.is_dead(name, site.module))

    targets = [node.target] if isinstance(node, cst.Del) else syntax.targets(node)
    return REMOVE if all(map(is_state, targets)) else None


@rule(CODES, cst.Expr, when="tune", phase="enter")
def _request(node: cst.Expr, site: Site) -> Result | None:
    callee = node.value.func if isinstance(node.value, cst.Call) else None
    if site.role == "test" or not isinstance(callee, cst.Attribute):
        return None
    return REMOVE if is_tuning(callee.attr.value) else None


@rule(CODES, cst.Param, when=_TUNE, phase="enter")
def _parameter(node: cst.Param, site: Site) -> Result | None:
    return REMOVE if node.name.value == "tune" else None


@rule(CODES, cst.Arg, when=_TUNE, phase="enter")
def _argument(node: cst.Arg, site: Site) -> Result | None:
    if node.keyword:
        return REMOVE if node.keyword.value == "tune" else None
    is_builtin = syntax.dotted(getattr(site.parent, "func", None)) in ("bool", "int", "str")
    return REMOVE if _is_switch(node.value) and not is_builtin else None


def _passes_a_literal(site: Site) -> bool:
    """The pattern alone also matches the rows of most tables."""
    if not site.mentions(r"[(,]\s*(True|False)\s*[,)]"):
        return False
    calls = (node for node in site.statement.nodes if isinstance(node, ast.Call))
    others = (call for call in calls if dotted_name(call.func) != "pytest.param")
    return any(type(constant(argument)) is bool for call in others for argument in call.args)


@rule(CODES, cst.Call, when=_passes_a_literal)
def _literal_argument(node: cst.Call, site: Site) -> Result | None:
    """True or False passed by position, which only the callee's signature can identify."""
    arguments = syntax.positional(site.original) if type(site.original) is cst.Call else []
    literals = [argument for argument in arguments if syntax.is_literal(argument.value)]
    if not literals or any(argument.star for argument in arguments):
        return None
    names = _parameters(site.original.func, site)
    unwanted = [arg for arg, name in zip(arguments, names, strict=False) if name == "tune"]
    if not unwanted or unwanted[0] not in node.args:
        return None
    return node.with_changes(args=syntax.without(node.args, unwanted))


def _parameters(callee: cst.BaseExpression, site: Site) -> list[str]:
    method, owner = "__init__", site.definition(callee)
    if isinstance(callee, cst.Attribute) and syntax.code(callee.value) in ("self", "super()"):
        inherited = syntax.code(callee.value) != "self"
        method, classes = callee.attr.value, site.library.mro(site.statement)[inherited:]
    elif owner is None or syntax.last_name(callee) != owner.name:
        return []
    elif isinstance(owner.node, ast.FunctionDef):
        return [argument.arg for argument in owner.node.args.args]
    else:
        classes = site.library.mro(owner)
    for statement in classes:
        for member in statement.node.body:  # type: ignore[attr-defined]
            if isinstance(member, ast.FunctionDef) and member.name == method:
                return [argument.arg for argument in member.args.args[1:]]
    return []


@rule(CODES, cst.Element, cst.DictElement, cst.SubscriptElement, when=_TUNE, phase="enter")
def _entry(node: cst.Element | cst.DictElement | cst.SubscriptElement, site: Site) -> Result | None:
    if isinstance(node, cst.DictElement):
        return REMOVE if syntax.string(node.key) == "tune" else None
    if isinstance(node, cst.SubscriptElement):
        several = len(site.parent.slice) > 1  # type: ignore[attr-defined]
        return REMOVE if several and _is_switch(getattr(node.slice, "value", None)) else None
    # A pair such as ("tune", False) states a parameter and its default.
    pair = node.value.elements if isinstance(node.value, cst.Tuple) else ()
    states_default = len(pair) == 2 and syntax.is_literal(pair[1].value)
    if states_default and syntax.string(pair[0].value) == "tune":
        return REMOVE
    names = [syntax.string(element.value) for element in site.parent.elements]  # type: ignore[attr-defined]
    in_names = len(names) > 1 and all(names)
    return (
        REMOVE
        if _is_switch(node.value) or (in_names and syntax.string(node.value) == "tune")
        else None
    )


@rule(CODES, cst.Name, cst.Attribute, cst.Call, when=_TUNE, phase="enter")
def _switch(node: cst.Name | cst.Attribute | cst.Call, site: Site) -> Result | None:
    is_called = getattr(site.parent, "func", None) is node
    return syntax.FALSE if _is_switch(node) and not is_called else None


@rule(CODES, cst.Comparison, when=_TUNE, phase="enter")
def _membership(node: cst.Comparison, site: Site) -> Result | None:
    text, operator = syntax.string(node.left) or "", type(node.comparisons[0].operator)
    if operator not in (cst.In, cst.NotIn) or text not in ("tune", "No configurations to tune"):
        return None
    value = syntax.FALSE if operator is cst.In else syntax.TRUE
    if text != "tune":
        site.record(T4, node, value)
    return value


@rule(
    T3, cst.SimpleString, cst.ConcatenatedString, when="tune: bool", roles=("test",), phase="enter"
)
def _quoted_signature(node: cst.SimpleString | cst.ConcatenatedString, site: Site) -> Result | None:
    """A test that pins a signature pins the new one."""
    text = syntax.string(node) or ""
    new = re.sub(r"(, \*)?, tune: bool = False(?=\))|, tune: bool = False", "", text)
    return cst.SimpleString(repr(new)) if text.startswith("(") and new != text else None


@rule(T4, cst.Decorator, cst.Assign, when=r"(?s)xfail\(.*autotun", roles=("test", "bench"))
def _expected_failure(node: cst.Decorator | cst.Assign, site: Site) -> Result | None:
    mark = node.decorator if isinstance(node, cst.Decorator) else node.value
    if not isinstance(mark, cst.Call) or syntax.last_name(mark.func) != "xfail":
        return None
    # An assignment can go if it only overrides an empty set of marks.
    is_optional = isinstance(node, cst.Decorator) or site.mentions(
        rf"{syntax.member_name(node)} = \(\)"
    )
    return REMOVE if is_optional and "autotun" in syntax.code(mark) else None
