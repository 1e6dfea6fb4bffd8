"""Tests that cannot hold after the port. Each is dropped or skipped by name; none is weakened."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.plan import Edit
from tileops.port.rules import syntax
from tileops.port.rules.configs import PER_THREAD, Families, is_thread_key
from tileops.port.rules.device import backend
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.portability import PORTABLE_ARCH, Kernels
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.rules.threads import K9, K11
from tileops.port.rules.tuning import T3
from tileops.port.source.module import Statement

T5 = Code(
    "T5",
    "test-of-code-not-ported",
    "A test case is left out when it is about a kernel that the port replaces with a portable "
    "one, or about code that no operator of its file uses.",
    severity="note",
)
C9 = Code(
    "C9",
    "nvidia-only-test",
    "A test, row or assertion is dropped if it is about something that the port does not have: a "
    "kernel that a portable one replaced, selection on a faked Hopper, CUDA graphs, or the GPU "
    "repository's own scripts.",
    before="def test_replay():\n    graph = torch.cuda.CUDAGraph()",
    after="",
    severity="note",
)
C10 = Code(
    "C10",
    "not-on-the-simulator",
    "A test that a CPU tensor is rejected runs on an NPU or a GPU. On the simulator the CPU is the "
    "device, so there it skips with that reason. So does a test that takes the sign of "
    "`maximum(+0, -0)` from torch, whose CPU kernel returns either zero.",
    before='def test_rejects():\n    with pytest.raises(ValueError, match="CUDA tensor"):\n'
    "        op(torch.ones(4))",
    after="@pytest.mark.skipif(get_device_backend().is_simulator, "
    'reason="the simulator\'s device is the CPU")\n'
    'def test_rejects():\n    with pytest.raises(ValueError, match="device tensor"):\n'
    "        op(torch.ones(4))",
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

_ABOUT_TUNING = re.compile(r"(?i)(auto|_)tun(e|ed|ing)(_|$)|Autotune")
_QUERY = r"(get_sm_version|is_hopper|is_h200|get_device_capability|get_device_name|is_available)"
# What a test may not touch after the port, and the rule that took it away.
_GONE = (
    (T3, re.compile(r"""\.\w*(autotun|request_tune)|\[["']tune["']\]""")),
    (C9, re.compile(rf"""setattr\([^()]*{_QUERY}["']|\b(hopper|h200)=""")),
    (C9, re.compile(r"torch\.cuda\.(CUDAG|g)raph|\b(from|import) scripts\b")),
)
_CASE = re.compile(r"""def test|class Test|pytest\.param\(|\((?!["']tune["'])""")
_TRIGGER = (
    r"(?i)tun(e|ing)|setattr|hopper|h200|graph|kernel|threads|num_per_thread|monkeypatch|scripts"
)


def dropped_cases(edits: Iterable[Edit]) -> list[Edit]:
    """The edits that removed a test, a class of tests or a row of a table."""
    codes = {T3.code, C9.code, K9.code}
    removals = (edit for edit in edits if edit.code in codes and not edit.after)
    return [edit for edit in removals if _CASE.match(edit.before)]


class Replaced:
    """Names and keys of kernels that op code used before the port, and no longer does."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._known: dict[str, bool] = {}

    def __contains__(self, word: str) -> bool:
        if word not in self._known:
            modules = self._adapter.library.modules("op", mentioning=word)
            users = [s for m in modules for s in m.statements if word in s.text]
            users = [user for user in users if _offers(user.node, word)]
            self._known[word] = bool(users) and not any(self._keeps(user, word) for user in users)
        return self._known[word]

    def _keeps(self, user: Statement, word: str) -> bool:
        adapted = self._adapter.adapt(user)
        if not any(edit.code in ("C3", "C4") for edit in adapted.edits):
            return True
        return _offers(ast.parse(adapted.text), word)


def _offers(tree: ast.AST, word: str) -> bool:
    for node in ast.walk(tree):
        keys = node.keys if isinstance(node, ast.Dict) else [getattr(node, "slice", None)]
        if getattr(node, "id", None) == word or word in [getattr(k, "value", None) for k in keys]:
            return True
    return False


def _is_test(node: cst.CSTNode) -> bool:
    return type(node) is cst.FunctionDef and node.name.value.startswith("test")


def _with_helpers(text: str, site: Site) -> str:
    """`text` and the adapted functions of its module that it calls."""
    for name in dict.fromkeys(re.findall(r"\b(_\w+)\(", text)):
        for helper in site.module.definitions.get(name, ()):
            is_function = isinstance(helper.node, ast.FunctionDef)
            if is_function and helper is not site.statement and _is_test_statement(site):
                text += site.adapter.adapt(helper).text
    return text


def _is_test_statement(site: Site) -> bool:
    return site.statement.name.lower().startswith("test")


def _loses_threads(site: Site) -> bool:
    """Whether the statement builds a kernel class whose thread counts left the config."""
    kernels, families = site.adapter.analysis(Kernels), site.adapter.analysis(Families)
    names = set(re.findall(r"\b\w+Kernel\b", site.statement.text))
    named = [site.library.resolve(site.module, name) for name in names]
    known = [
        target for target in named if isinstance(target, Statement) and kernels.is_kernel(target)
    ]
    return all(families.of(kernel).is_adapted for kernel in known)


def _objection(node: cst.CSTNode, site: Site) -> Code | None:
    """The rule that took away something which `node` uses."""
    text = _with_helpers(_code_only(node), site)
    for code, pattern in _GONE:
        if pattern.search(text):
            return code
    replaced = site.adapter.analysis(Replaced)
    if any(word in replaced for word in set(re.findall(r"\b\w+[a-z0-9_][Kk]ernel\b", text))):
        return C9
    keys = re.findall(r"""\[["'](\w+)["']\]|["'](\w+)["'] in |match="(threads) """, text)
    if any(is_thread_key("".join(key)) for key in keys) and _loses_threads(site):
        return K9
    return None


def _code_only(node: cst.CSTNode) -> str:
    return re.sub(r'(?s)""".*?"""|(?m:^\s*#[^\n]*)', "", syntax.code(node))


@rule(T3, cst.FunctionDef, cst.ClassDef, when="(?i)tun(e|ing)", roles=("test",), phase="enter")
def _tuning_test(node: cst.FunctionDef | cst.ClassDef, site: Site) -> Result | None:
    name = node.name.value
    return REMOVE if name.lower().startswith("test") and _ABOUT_TUNING.search(name) else None


@rule(C9, cst.Expr, when="setattr", roles=("test",))
def _faked_portable(node: cst.Expr, site: Site) -> Result | None:
    """Faking the portable architecture is what the back end does anyway."""
    fakes = rf"""monkeypatch\.setattr\([^()]*get_sm_version["'], lambda: {PORTABLE_ARCH}\)"""
    return REMOVE if re.fullmatch(fakes, syntax.code(node)) else None


@rule(C9, cst.Assert, when=_TRIGGER, roles=("test",))
def _assertion(node: cst.Assert, site: Site) -> Result | None:
    test = site.enclosing(cst.FunctionDef)
    if test is None or not _is_test(test) or (code := _objection(node.test, site)) is None:
        return None
    others = [other for other in syntax.find(test, cst.Assert) if not _objection(other.test, site)]
    checks_numbers = re.search(r"\.check\(|assert_close|allclose", syntax.code(test))
    knows_kernel = code is C9 and re.search(r"\bkernel\.(?!__)\w", syntax.code(test))
    if knows_kernel or not (checks_numbers or (others and code is not C9)):
        return None  # It is what the test is for, so the test goes.
    site.record(code, site.original)
    return REMOVE


@rule(C9, cst.Element, when=r"(?s)parametrize.*[Kk]ernel\b", roles=("test",))
def _row(node: cst.Element, site: Site) -> Result | None:
    is_row = isinstance(node.value, cst.Tuple | cst.Call) and type(site.parent) is cst.List
    if not is_row or not site.enclosing(cst.Decorator) or _objection(node, site) is not C9:
        return None
    return REMOVE


@rule(K9, cst.Dict, when="threads", roles=("test",))
def _config(node: cst.Dict, site: Site) -> Result | None:
    entries = {syntax.string(getattr(entry, "key", None)): entry for entry in node.elements}
    counts = [entry for key, entry in entries.items() if is_thread_key(key)]
    is_config = syntax.last_name(getattr(site.parent, "keyword", None)) == "config"
    if not counts or not is_config or not _loses_threads(site):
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


@rule(C9, cst.FunctionDef, when=_TRIGGER, roles=("test",))
def _test(node: cst.FunctionDef, site: Site) -> Result | None:
    if not _is_test(node):
        return None
    tables = [inner for line in node.decorators for inner in syntax.find(line, cst.List)]
    emptied = any(not table.elements for table in tables) and "[]" not in site.statement.text
    if code := C9 if emptied else _objection(node.body, site):
        site.record(code, site.original)
        return REMOVE
    unused = [p for p in node.params.params if p.name.value == "monkeypatch"]
    if not unused or "monkeypatch" in syntax.code(node.body) or node is site.original:
        return None
    params = syntax.without(node.params.params, unused)
    return node.with_changes(params=node.params.with_changes(params=params))


@rule(C9, cst.ClassDef, when=_TRIGGER, roles=("test",))
def _emptied_class(node: cst.ClassDef, site: Site) -> Result | None:
    had, has = (any(map(_is_test, cls.body.body)) for cls in (site.original, node))
    return REMOVE if had and not has else None


_DEVICE_ERROR = re.compile(r"""(?i)["'][^"'\n]*(\bcuda\b[^"'\n]* | cuda\b)|match=.cuda""")
_CPU_TENSOR = re.compile(r"""\.cpu\(\)|device=["']cpu["']|\.to\(["']cpu["']\)""")


@rule(C10, cst.FunctionDef, when=r"pytest\.raises", roles=("test",))
def _cpu_rejection(node: cst.FunctionDef, site: Site) -> Result | None:
    if not _is_test(node):
        return None
    blocks = [
        syntax.code(block)
        for block in syntax.find(site.original.body, cst.With)
        if "raises(" in syntax.code(block.items[0])
    ]
    patterns = [match for block in blocks for match in re.findall(r"match=.*", block)]
    speaks_of_device = any(re.search(r"(?i)cuda|device| on cpu", text) for text in patterns)
    on_cpu = _CPU_TENSOR.search(_code_only(site.original.body)) or "cpu" in node.name.value
    names_cuda = any(_DEVICE_ERROR.search(text) for text in patterns)
    if not blocks or not (names_cuda or (on_cpu and (speaks_of_device or not patterns))):
        return None
    skip = cst.Decorator(_skip(site))
    site.record(C10, site.original, skip)
    return node.with_changes(decorators=[*node.decorators, skip])


@rule(C10, cst.Call, when=" CUDA ", roles=("test",))
def _cpu_rejection_row(node: cst.Call, site: Site) -> Result | None:
    """A row of a table of bad inputs, known by the message that it expects."""
    if syntax.dotted(node.func) != "pytest.param":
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


@rule(C10, cst.FunctionDef, when="signbit", roles=("test",))
def _signed_zero(node: cst.FunctionDef, site: Site) -> Result | None:
    if not _is_test(node) or "signbit" not in syntax.code(node.body):
        return None
    # The reference may be a parameter, from a table that a decorator names.
    names = (name for line in node.decorators for name in syntax.find(line, cst.Name))
    tables = filter(None, map(site.definition, names))
    if not re.search(r"torch\.m(ax|in)imum", "".join(s.text for s in (site.statement, *tables))):
        return None
    skip = cst.Decorator(_skip(site, "torch's CPU reference does not order +0 and -0"))
    site.record(C10, site.original, skip)
    return node.with_changes(decorators=[*node.decorators, skip])


def _skip(site: Site, reason: str = "the simulator's device is the CPU") -> cst.BaseExpression:
    site.require("pytest", "pytest")
    condition = syntax.code(backend(site, "is_simulator"))
    return syntax.expression(f'pytest.mark.skipif({condition}, reason="{reason}")')


@rule(C14, cst.BinaryOperation, when=r"""["']src["']""", roles=("test", "bench"))
def _source_folder(node: cst.BinaryOperation, site: Site) -> Result | None:
    parent = node.left
    if not isinstance(parent, cst.BinaryOperation) or type(node.operator) is not cst.Divide:
        return None
    is_package = (syntax.string(parent.right), syntax.string(node.right)) == ("src", "tileops")
    return node.with_changes(left=parent.left) if is_package else None
