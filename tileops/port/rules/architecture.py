"""Where GPU code picks a kernel by architecture, the port picks the portable one."""

from __future__ import annotations

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import classes, syntax
from tileops.port.rules.device import backend
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.portability import PORTABLE_ARCH, Kernels
from tileops.port.rules.rewriting import REMOVE, Result, rewrite
from tileops.port.rules.tidy import tidy
from tileops.port.source.module import Role, Statement

K5 = Code(
    "K5",
    "supported-archs",
    "`supported_archs` lists CUDA architectures, so it becomes None: any device. A list stays "
    "only where the op selects by it: so that a Hopper kernel gives way to a portable rival, or "
    "so that two kernels do not both claim a call on a GPU.",
    before="class Sum(Kernel):\n    supported_archs: list[int] = [80, 86, 89, 90]",
    after="class Sum(Kernel):\n    supported_archs = None",
    severity="note",
)
O4 = Code(
    "O4",
    "sm-version",
    "`get_sm_version()` and `get_sm_count()` ask the back end. Off CUDA the version is 80, the "
    "architecture whose kernels and configs use no Hopper instruction.",
    before="stages = 3 if get_sm_version() == 90 else 2",
    after="stages = 3 if get_device_backend().sm_version() == 90 else 2",
    severity="note",
)
C3 = Code(
    "C3",
    "portable-branch",
    "Op code that chooses by `is_hopper()`, `is_h200()` or the architecture's version takes the "
    "portable branch. The other kernel is then not ported.",
    before="kernel = WgmmaAttention if is_hopper() else Attention",
    after="kernel = Attention",
    severity="note",
)
C4 = Code(
    "C4",
    "replaced-kernel",
    "A kernel leaves the op's table if it needs Hopper, warp-level code or a C header, and a more "
    "portable kernel in that table serves the same calls.",
    before='kernel_types = {"sum": SumKernel, "sum_warp": WarpSumKernel}',
    after='kernel_types = {"sum": SumKernel}',
    severity="note",
)
C5 = Code(
    "C5",
    "nvidia-only-kernel",
    "The kernel is built for recent NVIDIA GPUs only, and nothing portable takes its calls. It is "
    "ported as it is and still runs on such a GPU. Checks that refuse other devices outright are "
    "removed, so that a rewritten kernel can run.",
    "Rewrite the kernel for npuir and install it with `tileops-port integrate`.",
    before='if not is_hopper():\n    raise RuntimeError("needs Hopper")\nkernel = TmaGemm',
    after="kernel = TmaGemm",
    severity="warning",
)

_HOST: tuple[Role, ...] = ("kernel", "op")
_QUERIES = {"get_sm_version": "sm_version", "get_sm_count": "multiprocessor_count"}
_ASKS_ARCHITECTURE = "is_hopper|is_h200|get_sm_version|device_capability"
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    cst.Equal: operator.eq,
    cst.NotEqual: operator.ne,
    cst.LessThan: operator.lt,
    cst.LessThanEqual: operator.le,
    cst.GreaterThan: operator.gt,
    cst.GreaterThanEqual: operator.ge,
    cst.In: lambda value, options: value in options,
    cst.NotIn: lambda value, options: value not in options,
}
_MODELS = ("hopper", "h200")


def _utility(node: cst.CSTNode, site: Site) -> str:
    """The name of the function that `node` means, if it is one of the library's utilities."""
    target = site.definition(node)
    return target.name if target and target.module.role == "support" else ""


def _is_model_test(node: cst.CSTNode, site: Site) -> bool:
    return isinstance(node, cst.Call) and _utility(node.func, site) in ("is_hopper", "is_h200")


@rule(K5, cst.Assign, cst.AnnAssign, when="supported_archs", roles=("kernel",))
def _any_architecture(node: cst.Assign | cst.AnnAssign, site: Site) -> Result | None:
    if syntax.member_name(node) != "supported_archs" or not isinstance(node.value, cst.List):
        return None
    kernels, kernel = site.adapter.analysis(Kernels), site.statement
    archs = kernels.ported_archs(kernel)
    if archs == kernels.archs(kernel):
        return None
    if not kernels.is_portable(kernel) and (blocker := kernels.blocker(kernel)):
        arch = kernels.oldest_arch(kernel)
        site.report(C5, f"{kernel.name} is built for sm{arch} and uses {blocker}.")
    return syntax.only(syntax.statements(f"supported_archs = {archs}")[0])


@rule(K5, cst.Comparison, when=r"in (self|cls)\.supported_archs", roles=("kernel",))
def _own_check(node: cst.Comparison, site: Site) -> Result | None:
    """A subclass that searches its own list takes for granted that it has one."""
    target = node.comparisons[0]
    if syntax.dotted(target.comparator) not in ("self.supported_archs", "cls.supported_archs"):
        return None
    if classes.is_kernel_base(site.statement):
        return None
    return {cst.In: syntax.TRUE, cst.NotIn: syntax.FALSE}.get(type(target.operator))


def _on_portable(test: cst.BaseExpression, site: Site) -> bool | None:
    """What a test of the architecture gives on the portable one. None for any other test."""
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        inner = _on_portable(test.expression, site)
        return None if inner is None else not inner
    if _is_model_test(test, site):
        return False
    if not isinstance(test, cst.Comparison) or len(test.comparisons) != 1:
        return None
    compare = _COMPARISONS.get(type(test.comparisons[0].operator))
    left = _portable_value(syntax.code(test.left), site)
    try:
        right = ast.literal_eval(syntax.code(test.comparisons[0].comparator))
        return compare(left, right) if compare and left is not None else None
    except (ValueError, TypeError, SyntaxError):
        return None


def _portable_value(source: str, site: Site) -> object:
    """The value of a query, or of a local that holds one."""
    name, first = source.removesuffix("[0]"), source.endswith("[0]")
    held = name.isidentifier() and re.search(rf"\b{name}(, \w+)? = (.*)", site.statement.text)
    if held:
        name, first = held[2], first or bool(held[1])
    if re.fullmatch(r"get_sm_version\([\w.]*\)", name):
        return PORTABLE_ARCH
    if not re.fullmatch(r"[\w.]*device_capability\([\w.]*\)", name):
        return None
    return PORTABLE_ARCH // 10 if first else divmod(PORTABLE_ARCH, 10)


def _named_kernels(node: cst.CSTNode, site: Site) -> list[Statement]:
    kernels = site.adapter.analysis(Kernels)
    named = (site.definition(name) for name in syntax.find(node, cst.Name))
    return [target for target in named if target and kernels.is_kernel(target)]


def _complains(statement: cst.CSTNode) -> bool:
    """A raise, or a message added to a list of the requirements that a call does not meet."""
    is_listed = re.match(r"""\w+\.append\(\s*f?["']""", syntax.code(statement))
    return type(statement) is cst.Raise or bool(is_listed)


@rule(C5, cst.If, when=_ASKS_ARCHITECTURE, roles=_HOST, phase="enter")
def _refusal(node: cst.If, site: Site) -> Result | None:
    body = node.body.body
    if node.orelse or len(body) != 1 or not _complains(syntax.only(body[0])):
        return None
    return REMOVE if _on_portable(node.test, site) else None


@rule(C3, cst.If, cst.IfExp, when=_ASKS_ARCHITECTURE, roles=("op",), phase="enter")
def _choice(node: cst.If | cst.IfExp, site: Site) -> Result | None:
    """A test of the version that picks a kernel. One that picks a config stays."""
    value = _on_portable(node.test, site) if isinstance(node.test, cst.Comparison) else None
    if value is None:
        return None
    is_portable = site.adapter.analysis(Kernels).is_portable
    if all(map(is_portable, _named_kernels(node, site))):
        return None
    if not any(map(is_portable, _named_kernels(site.path[1], site))):
        return None
    decided = syntax.TRUE if value else syntax.FALSE
    site.record(C3, node.test, decided)
    return node.with_changes(test=decided)


@rule(C3, cst.Call, when="is_hopper|is_h200", roles=_HOST)
def _model_test(node: cst.Call, site: Site) -> Result | None:
    return syntax.FALSE if _is_model_test(node, site) else None


@rule(C3, cst.FunctionDef, when=r"\b(hopper|h200): bool", roles=("op",), phase="enter")
def _model_parameter(node: cst.FunctionDef, site: Site) -> Result | None:
    flags = {param.name.value for param in node.params.kwonly_params} & set(_MODELS)

    def switch_off(inner: cst.CSTNode) -> Result | None:
        if type(inner) is cst.Param:
            return REMOVE if inner.name.value in flags else None
        return syntax.FALSE if syntax.dotted(inner) in flags else None

    return rewrite(node, switch_off) if flags else None


@rule(C3, cst.Arg, when=r"\b(hopper|h200)=", roles=("op",))
def _model_argument(node: cst.Arg, site: Site) -> Result | None:
    name = syntax.last_name(node.keyword)
    callee = site.definition(getattr(site.parent, "func", node)) if name in _MODELS else None
    if callee is None or not isinstance(callee.node, ast.FunctionDef):
        return None
    return REMOVE if name in [argument.arg for argument in callee.node.args.kwonlyargs] else None


@rule(C3, cst.Comparison, when=r"\.supported_archs", roles=("op",), phase="enter")
def _runs_here(node: cst.Comparison, site: Site) -> Result | None:
    """`version in Fast.supported_archs` is false if the op has a portable kernel, else true."""
    target, kernels = node.comparisons[0], site.adapter.analysis(Kernels)
    lists = [a for a in syntax.find(target, cst.Attribute) if a.attr.value == "supported_archs"]
    kernel = site.definition(lists[0].value) if lists else None
    if kernel is None or type(target.operator) not in (cst.In, cst.NotIn):
        return None
    has_portable = any(map(kernels.is_portable, _named_kernels(site.path[1], site)))
    runs = kernels.is_portable(kernel) or not has_portable
    return syntax.TRUE if runs is (type(target.operator) is cst.In) else syntax.FALSE


@rule(O4, cst.Call, when="get_sm_(version|count)")
def _query(node: cst.Call, site: Site) -> Result | None:
    if syntax.last_name(node.func) not in _QUERIES:
        return None
    member = _QUERIES.get(_utility(node.func, site))
    arguments = [cst.Arg(argument.value) for argument in node.args]
    return node.with_changes(func=backend(site, member), args=arguments) if member else None


def _may_lose_kernels(site: Site) -> bool:
    if not site.mentions(r"kernel_(map|types)\b"):
        return False
    tables = site.adapter.analysis(Kernels).tables(site.module)
    return any(table.replaced for table in tables.values())


@rule(C4, cst.Dict, when=_may_lose_kernels, roles=("op",))
def _table(node: cst.Dict, site: Site) -> Result | None:
    keys = tuple(syntax.string(getattr(entry, "key", None)) or "" for entry in node.elements)
    if len(keys) < 2 or not all(keys):
        return None
    table = site.adapter.analysis(Kernels).tables(site.module).get(keys)
    if table is None or not table.replaced:
        return None
    dropped = [
        entry for key, entry in zip(keys, node.elements, strict=True) if key in table.replaced
    ]
    for entry in dropped:
        site.record(C4, entry)
    return node.with_changes(elements=syntax.without(node.elements, dropped))


@rule(C3, cst.ClassDef, when=r"is_hopper|is_h200|\.supported_archs", roles=("op",))
def _constant_methods(node: cst.ClassDef, site: Site) -> Result | None:
    """A private predicate that can now only say no is folded into its callers, and removed."""
    written = {syntax.member_name(member): member for member in site.original.body.body}
    result = node
    while names := {
        member.name.value
        for member in result.body.body
        if isinstance(member, cst.FunctionDef) and _is_always_false(member)
        if not _is_always_false(written.get(member.name.value)) and _is_internal(member, site)
    }:

        def fold(inner: cst.CSTNode, names: set[str] = names) -> Result | None:
            is_call = type(inner) is cst.Call and syntax.last_name(inner.func) in names
            return syntax.FALSE if is_call else None

        body = []
        for member in result.body.body:
            if syntax.member_name(member) not in names:
                new = rewrite(member, fold)
                changed = new is not member and isinstance(member, cst.FunctionDef)
                body.append(tidy(member, new) if changed else new)  # type: ignore[arg-type]
        result = syntax.with_body(result, body)
    return None if result is node else result


def _is_always_false(function: cst.CSTNode | None) -> bool:
    if not isinstance(function, cst.FunctionDef):
        return False
    ends = [node for node in syntax.walk(function.body) if type(node) in (cst.Return, cst.Raise)]
    return bool(ends) and all(syntax.dotted(getattr(end, "value", None)) == "False" for end in ends)


def _is_internal(method: cst.FunctionDef, site: Site) -> bool:
    """Whether the method is private, and every class of the module that calls it has its own."""
    name = method.name.value
    holders = Counter(
        f"def {name}(" in statement.text
        for statement in site.module.statements
        if f".{name}(" in statement.text
    )
    return name.startswith("_") and not holders[False]
