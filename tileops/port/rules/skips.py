"""A test skips only where it cannot run, and otherwise gets what it needs to."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import classes, syntax
from tileops.port.rules.absent import Absent
from tileops.port.rules.cases import as_written, excerpt, is_test_function
from tileops.port.rules.device import backend
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.objections import ARCHITECTURE_QUERIES, Excerpt, as_ported, is_test
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.source import trees
from tileops.port.source.module import Statement, bound_names
from tileops.port.walk import reachable

C10 = Code(
    "C10",
    "not-on-the-simulator",
    "A test that a CPU tensor is rejected, or told from the device's, runs on an NPU or a GPU. On "
    "the simulator the CPU is the device, so there it skips with that reason. If it expects "
    "other errors too, only that check is passed over.",
    before='def test_rejects():\n    with pytest.raises(ValueError, match="CUDA tensor"):\n'
    "        op(torch.ones(4))",
    after="@pytest.mark.skipif(get_device_backend().is_simulator, "
    'reason="the simulator\'s device is the CPU")\n'
    'def test_rejects():\n    with pytest.raises(ValueError, match="device tensor"):\n'
    "        op(torch.ones(4))",
    severity="note",
)
C16 = Code(
    "C16",
    "architecture-skip",
    "A test no longer skips for want of a certain GPU. The simulator runs Hopper's instructions, "
    "and a kernel rewritten for an NPU must pass the same test. The skip stays in a file about an "
    "op that asks for the GPU's model, or a kernel that keeps its list of architectures (K5).",
    before='def test_wide():\n    if not is_hopper():\n        pytest.skip("needs Hopper")\n'
    "    check()",
    after="def test_wide():\n    check()",
    severity="note",
)
C17 = Code(
    "C17",
    "signed-zero-reference",
    "torch's `maximum` and `minimum` put -0 below +0 on a GPU, and return either zero on a CPU. A "
    "test that compares signs takes a reference that orders them on every device.",
    before="def test_zeros():\n    assert op(a, b).signbit() == torch.maximum(a, b).signbit()",
    after="def test_zeros():\n    assert op(a, b).signbit() == ordered_maximum(a, b).signbit()",
    severity="note",
)

# These read the messages that tests expect, which are prose.
_NAMES_CUDA = re.compile(r"(?i)^cuda|\bcuda\b.* | cuda\b")
_NAMES_A_DEVICE = re.compile(r"(?i)cuda|device| on cpu")


def _expects_rejection(site: Site) -> bool:
    return site.mentions("raises") and any(_rejections(as_written(site)))


@rule(C10, cst.FunctionDef, when=_expects_rejection, roles=("test",))
def _cpu_rejection(node: cst.FunctionDef, site: Site) -> Result | None:
    rejections = _rejections(excerpt(site.original, site)) if is_test_function(node) else []
    if not rejections or not all(rejections):
        return None
    skip = cst.Decorator(_skip(site))
    site.record(C10, site.original, skip)
    return node.with_changes(decorators=[*node.decorators, skip])


@rule(
    C10,
    cst.With,
    when=lambda site: site.mentions(r"(?s)raises.*raises") and _expects_rejection(site),
    roles=("test",),
)
def _one_rejection_of_several(node: cst.With, site: Site) -> Result | None:
    """The test's other checks still run."""
    function = site.enclosing(cst.FunctionDef)
    if function is None or not is_test_function(function):
        return None
    test = excerpt(function, site)
    if all(_rejections(test)) or not any(_rejections(test, excerpt(site.original, site))):
        return None
    condition = syntax.expression(f"not {syntax.code(backend(site, 'is_simulator'))}")
    block = cst.IndentedBlock([node.with_changes(leading_lines=())])
    return cst.If(condition, block, leading_lines=node.leading_lines)


def _rejections(test: Excerpt, part: Excerpt | None = None) -> list[bool]:
    """For each error that a test, or a part of it, expects: whether a CPU tensor causes it."""
    errors = [call for call in (part or test).calls if test.meaning(call.func) == "pytest.raises"]
    asks_for_cpu = any(map(_asks_for_cpu, test.calls))
    on_cpu = asks_for_cpu or any(_makes_default_tensor(call, test) for call in test.calls)

    def is_rejection(error: ast.Call) -> bool:
        patterns = [keyword.value for keyword in error.keywords if keyword.arg == "match"]
        pieces = (node for pattern in patterns for node in trees.walk(pattern))
        message = "".join(str(piece.value) for piece in pieces if isinstance(piece, ast.Constant))
        if not patterns:
            return asks_for_cpu
        return bool(_NAMES_CUDA.search(message) or (on_cpu and _NAMES_A_DEVICE.search(message)))

    return list(map(is_rejection, errors))


def _asks_for_cpu(call: ast.Call) -> bool:
    arguments = (*call.args, *(keyword.value for keyword in call.keywords))
    return getattr(call.func, "attr", "") == "cpu" or "cpu" in map(classes.constant, arguments)


def _makes_default_tensor(call: ast.Call, test: Excerpt) -> bool:
    makers = ("tensor", "empty", "zeros", "ones", "full", "arange", "rand", "randn", "randint")
    is_maker = test.meaning(call.func) in (f"torch.{name}" for name in makers)
    return is_maker and all(keyword.arg not in ("device", None) for keyword in call.keywords)


@rule(C10, cst.Call, when=" CUDA ", roles=("test",))
def _cpu_rejection_row(node: cst.Call, site: Site) -> Result | None:
    """A row of a table of bad inputs, known by the message that it expects."""
    if site.qualified(node.func) != "pytest.param":
        return None
    messages = (syntax.string(cell.value) or "" for cell in syntax.positional(site.original))
    if not any(" CUDA " in message for message in messages):
        return None
    marks = syntax.keyword(node, "marks")
    if marks is None:
        tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        return node.with_changes(args=[*node.args, cst.Arg(_skip(site), cst.Name("marks"), tight)])
    given = getattr(marks.value, "elements", [cst.Element(marks.value)])
    both = marks.with_changes(value=cst.List([*given, cst.Element(_skip(site))]))
    return node.with_changes(args=[both if cell is marks else cell for cell in node.args])


@rule(C10, cst.Element, when=r"""(?s)parametrize.*["']cuda["']""", roles=("test",))
def _second_device_row(node: cst.Element, site: Site) -> Result | None:
    """A row that puts a tensor on the device, for a test whose other tensors are on the CPU."""
    if type(node.value) is not cst.Tuple or type(site.parent) is not cst.List:
        return None
    values = map(syntax.string, syntax.walk(site.original))
    if not site.enclosing(cst.Decorator) or "cuda" not in values:
        return None
    nodes = (node for part in as_written(site).with_helpers() for node in part.nodes)
    defaults = (value for node in nodes for value in getattr(node, "defaults", ()))
    if "cpu" not in map(classes.constant, defaults):
        return None
    cells = ", ".join(syntax.code(cell.value) for cell in node.value.elements)
    row = f"pytest.param({cells}, marks={syntax.code(_skip(site))})"
    return node.with_changes(value=syntax.expression(row))


def _skip(site: Site) -> cst.BaseExpression:
    site.require("pytest", "pytest")
    condition = syntax.code(backend(site, "is_simulator"))
    reason = "the simulator's device is the CPU"
    return syntax.expression(f'pytest.mark.skipif({condition}, reason="{reason}")')


@rule(C16, cst.Decorator, cst.Assign, cst.Element, when="skipif|mark.hopper", roles=("test",))
def _architecture_mark(node: cst.Decorator | cst.Assign | cst.Element, site: Site) -> Result | None:
    if isinstance(node, cst.Assign) and syntax.member_name(node) != "pytestmark":
        return None  # Other statements use this mark by name.
    mark = node.decorator if isinstance(node, cst.Decorator) else node.value
    if isinstance(mark, cst.Call) and site.qualified(mark.func) == "pytest.mark.skipif":
        return REMOVE if mark.args and _asks_architecture(mark.args[0].value, site) else None
    is_hopper = site.qualified(mark) == "pytest.mark.hopper"
    return REMOVE if is_hopper and not _is_about_hopper(site) else None


def _may_skip_by_architecture(site: Site) -> bool:
    return site.mentions(r"skip\(") and _has_query(as_written(site))


@rule(C16, cst.If, when=_may_skip_by_architecture, roles=("test",))
def _architecture_branch(node: cst.If, site: Site) -> Result | None:
    call = getattr(syntax.only(node.body.body[0]), "value", None)
    skips = isinstance(call, cst.Call) and site.qualified(call.func) == "pytest.skip"
    return REMOVE if skips and not node.orelse and _asks_architecture(node.test, site) else None


def _calls_a_guard(site: Site) -> bool:
    named = as_written(site).statements if "skip(" in site.module.text else ()
    return any(_is_guard(statement, site) for statement in named)


def _is_guard(function: Statement | None, site: Site) -> bool:
    """Whether a function does nothing but ask for the GPU's model, and skip."""
    if function is None or "skip(" not in function.text:
        return False
    code = as_written(site, function)
    callees = set(map(code.callee, code.calls)) - {"skip", "is_available"}
    has_result = any(isinstance(node, ast.Return | ast.Assert | ast.Raise) for node in code.nodes)
    only_asks = bool(callees) and callees <= ARCHITECTURE_QUERIES and not has_result
    return only_asks and not _is_about_hopper(site)


def _is_about_hopper(site: Site) -> bool:
    """Whether the file imports a kernel or an op that does something else on other devices."""
    if any(map(site.adapter.analysis(Absent).needs_hopper, site.module.imports)):
        return True

    def op_code(targets: Iterable[object]) -> list[Statement]:
        found = (s for s in targets if isinstance(s, Statement) and s.module.role == "op")
        # The root of all ops only checks its kernels' lists of architectures.
        return [s for s in found if not s.method("dispatch_kernel")]

    imported = op_code(map(site.library.find, site.module.run_time_imports))
    ported = site.adapter.analysis(as_ported)
    used = reachable(imported, lambda statement: op_code(ported(statement).statements))
    return any(
        _calls_query(ported(s)) or any(edit.code == "C3" for edit in site.adapter.adapt(s).edits)
        for s in used
    )


@rule(C16, cst.Expr, when=_calls_a_guard, roles=("test",))
def _guard(node: cst.Expr, site: Site) -> Result | None:
    return REMOVE if _is_guard(site.definition(getattr(node.value, "func", node)), site) else None


def _asks_architecture(condition: cst.BaseExpression, site: Site) -> bool:
    """Whether a condition is about the GPU's model and nothing else, with no need to be."""
    if isinstance(condition, cst.BooleanOperation):
        return all(_asks_architecture(side, site) for side in (condition.left, condition.right))
    names = {name.value for name in syntax.find(condition, cst.Name)}
    assignments = (node for node in as_written(site).nodes if isinstance(node, ast.Assign))
    held = [Excerpt(site, node.value) for node in assignments if names & set(bound_names(node))]
    return any(map(_has_query, [excerpt(condition, site), *held])) and not _is_about_hopper(site)


def _has_query(code: Excerpt) -> bool:
    # Helpers are read as written, since one that is being adapted may be among them.
    helpers = (s for s in code.statements if s.module is code.site.module)
    parts = [code, *(as_written(code.site, s) for s in helpers)]
    return any(map(_calls_query, parts))


def _calls_query(code: Excerpt) -> bool:
    return not ARCHITECTURE_QUERIES.isdisjoint(map(code.callee, code.calls))


def _decides_a_sign(site: Site) -> bool:
    """Whether the statement is a test that reads sign bits, or a table or helper of one."""
    if "signbit" not in site.module.text or not site.mentions("m(ax|in)imum"):
        return False
    statement = site.statement
    tests = (s for s in site.module.statements if is_test(s.node) and "signbit" in s.text)
    return any(
        test is statement or statement in as_written(site, test).statements for test in tests
    )


@rule(C17, cst.Attribute, cst.Name, when=_decides_a_sign, roles=("test",))
def _ordered_reference(node: cst.Attribute | cst.Name, site: Site) -> Result | None:
    package, _, name = site.qualified(node).partition(".")
    if package != "torch" or name not in ("maximum", "minimum"):
        return None
    return site.require(f"ordered_{name}", f"tileops.spec.zeros.ordered_{name}")
