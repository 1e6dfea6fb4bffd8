"""Why a test cannot hold after the port, judged by what the names in it stand for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from tileops.diagnostics import Code
from tileops.port.rules import classes
from tileops.port.rules.absent import Absent
from tileops.port.rules.configs import Families, is_thread_key
from tileops.port.rules.engine import Adapter, Site
from tileops.port.rules.liveness import is_switch, is_tuning
from tileops.port.rules.portability import Kernels
from tileops.port.rules.threads import K9
from tileops.port.rules.tuning import T3
from tileops.port.source import trees
from tileops.port.source.layout import is_case_module
from tileops.port.source.module import IMPORTS, Module, Statement, dotted_name
from tileops.port.walk import reachable

C9 = Code(
    "C9",
    "nvidia-only-test",
    "A test, row or assertion is dropped if it is about something that the port does not have: a "
    "kernel that a portable one replaced, selection on a faked Hopper, CUDA graphs, a group of "
    "GPUs, a whole package of operators, or the GPU repository's own scripts and files.",
    before="def test_replay():\n    graph = torch.cuda.CUDAGraph()",
    after="",
    severity="note",
)

ARCHITECTURE_QUERIES = frozenset(
    ["get_sm_version", "sm_version", "is_hopper", "is_h200", "get_device_capability"]
)
LISTINGS = frozenset(["dir", "vars", "getmembers", "__all__"])
_DEVICE_QUERIES = ARCHITECTURE_QUERIES | {"get_device_name", "is_available"}
_NAMES = (ast.Name, ast.Attribute)
_PATCHERS = ("setattr", "patch", "object")


@dataclass(frozen=True)
class Objection:
    code: Code
    # Completes "it ...".
    reason: str


@dataclass(frozen=True)
class Excerpt:
    """Some code of a statement. `site` says what the names in it mean."""

    site: Site
    tree: ast.AST

    @cached_property
    def nodes(self) -> list[ast.AST]:
        statement = self.site.statement
        return statement.nodes if self.tree is statement.node else trees.walk(self.tree)

    @cached_property
    def meanings(self) -> list[str]:
        """The absolute names of the globals in it."""
        names = dict.fromkeys(dotted_name(node) for node in self.nodes if isinstance(node, _NAMES))
        return list(filter(None, map(self.site.absolute, filter(None, names))))

    @cached_property
    def keys_read(self) -> list[str]:
        readers = (ast.Subscript, ast.Compare, ast.keyword)
        return [key for node in self.nodes if isinstance(node, readers) for key in _keys_read(node)]

    @cached_property
    def check(self) -> Callable[[Check], Objection | None]:
        """Runs a check once, however many tests share this code."""
        return cache(lambda check: check(self))

    @cached_property
    def statements(self) -> list[Statement]:
        """The library's statements that it refers to."""
        found = map(self.site.library.find, self.meanings)
        return list(dict.fromkeys(target for target in found if isinstance(target, Statement)))

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call)]

    def meaning(self, node: ast.AST) -> str:
        """The absolute name that a node stands for, if it is a global."""
        return self.site.absolute(name) if (name := dotted_name(node)) else ""

    def target(self, node: ast.AST) -> Statement | Module | None:
        found = self.site.library.find(name) if (name := self.meaning(node)) else None
        return None if isinstance(found, str) else found

    def callee(self, call: ast.Call) -> str:
        """The function's own name, whatever it was imported as. For a method, that is its name."""
        return self.meaning(call.func).rpartition(".")[2] or getattr(call.func, "attr", "")

    def with_helpers(self) -> Iterator[Excerpt]:
        """This, and the test code that it reaches, as that is after the port."""
        adapted = self.site.adapter.analysis(as_ported)

        def helpers(excerpt: Excerpt) -> Iterator[Excerpt]:
            others = (s for s in excerpt.statements if s is not self.site.statement)
            code = (s for s in others if is_case_module(s.module.name) and not is_test(s.node))
            return map(adapted, code)

        return reachable([self], helpers)


Check = Callable[[Excerpt], Objection | None]


def originals(adapter: Adapter) -> Callable[[Statement], Excerpt]:
    return cache(lambda statement: Excerpt(Site(adapter, statement), statement.node))


def as_ported(adapter: Adapter) -> Callable[[Statement], Excerpt]:
    @cache
    def ported(statement: Statement) -> Excerpt:
        original, text = adapter.analysis(originals)(statement), adapter.adapt(statement).text
        return original if text == statement.text else Excerpt(original.site, ast.parse(text))

    return ported


def is_test(node: ast.stmt) -> bool:
    """Whether pytest collects a statement."""
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") and any(map(is_test, node.body))
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def objection(excerpt: Excerpt) -> Objection | None:
    """What the port took away of the things that this code, or its helpers, use."""
    parts = list(excerpt.with_helpers())
    found = (part.check(check) for check in _CHECKS for part in parts)
    return next(filter(None, found), None) or _thread_counts(parts) or _census(parts)


def _autotuner(excerpt: Excerpt) -> Objection | None:
    for node in excerpt.nodes:
        if isinstance(node, ast.Attribute) and is_tuning(node.attr) and not is_switch(node.attr):
            return Objection(T3, f"uses the autotuner's `{node.attr}`")
        if isinstance(node, ast.Subscript) and is_switch(_text(node.slice)):
            return Objection(T3, "reads the `tune` switch")
    return None


def _faked_device(excerpt: Excerpt) -> Objection | None:
    for call in excerpt.calls:
        if excerpt.callee(call) in _PATCHERS:
            patched = {_text(argument).rpartition(".")[2] for argument in call.args[:2]}
            if queries := patched & _DEVICE_QUERIES:
                return Objection(C9, f"fakes the GPU's `{min(queries)}`")
        if any(keyword.arg in ("hopper", "h200") for keyword in call.keywords):
            return Objection(C9, "chooses a kernel for a given GPU")
    return None


def _refused_architecture(excerpt: Excerpt) -> Objection | None:
    """Kernels lose their lists of architectures (K5), so none is refused for being on another."""
    if not any(excerpt.meaning(call.func) == "pytest.raises" for call in excerpt.calls):
        return None
    keywords = (keyword.arg for call in excerpt.calls for keyword in call.keywords)
    keys = (_text(key) for node in excerpt.nodes for key in getattr(node, "keys", ()))
    if "arch" in (*keywords, *keys):
        return Objection(C9, "expects a GPU architecture to be refused")
    return None


def _missing_facility(excerpt: Excerpt) -> Objection | None:
    imports = (node for node in excerpt.nodes if isinstance(node, IMPORTS))
    origins = (origin for node in imports for _, origin in excerpt.site.module.origins(node))
    for name in (*origins, *excerpt.meanings):
        if name in ("torch.cuda.CUDAGraph", "torch.cuda.graph"):
            return Objection(C9, "captures a CUDA graph")
        if name == "torch.distributed.init_process_group":
            return Objection(C9, "runs on a group of GPUs")
        if name.startswith("scripts."):
            return Objection(C9, f"runs the repository's {name}")
        if name == "__file__" and not excerpt.site.module.name.startswith("tests.ops."):
            return Objection(C9, "reads the repository's files")
    return None


def absent_kernel(excerpt: Excerpt) -> Objection | None:
    """A kernel may be named by its class, by its name, or by its key in an op's table."""
    named = (statement.name for statement in excerpt.statements)
    absent = excerpt.site.adapter.analysis(Absent)
    quoted = (_text(node) for node in excerpt.nodes if isinstance(node, ast.Constant))
    for word in dict.fromkeys([*named, *quoted]):
        if absent.is_replaced(word):
            return Objection(C9, f"expects {word}, which a portable kernel replaces")
        if absent.needs_hopper(word):
            return Objection(C9, f"expects {word}, which runs on Hopper only")
    return None


def _emptied_table(excerpt: Excerpt) -> Objection | None:
    def empty(part: Excerpt) -> int:
        return sum(isinstance(node, ast.List) and not node.elts for node in part.nodes)

    original = excerpt.site.adapter.analysis(originals)(excerpt.site.statement)
    if excerpt is not original and empty(excerpt) > empty(original):
        return original.check(absent_kernel)
    return None


_CHECKS = (
    _autotuner,
    _faked_device,
    _refused_architecture,
    _missing_facility,
    absent_kernel,
    _emptied_table,
)


def _thread_counts(parts: list[Excerpt]) -> Objection | None:
    keys = (key for part in parts for key in part.keys_read)
    key = next(filter(is_thread_key, keys), None)
    if key and loses_threads(parts):
        return Objection(K9, f"expects `{key}` in a kernel's config")
    return None


def _keys_read(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Subscript):
        return [_text(node.slice)]
    if isinstance(node, ast.Compare):
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            return [_text(node.left)]
        sides = (node.left, *node.comparators)
        return [_text(key) for side in sides for key in getattr(side, "keys", ())]
    if isinstance(node, ast.keyword) and node.arg == "match":
        return _text(node.value).split()[:1]
    return []


def loses_threads(parts: list[Excerpt]) -> bool:
    """Whether thread counts left the config of every kernel class that this code names."""
    adapter = parts[0].site.adapter
    kernels, families = adapter.analysis(Kernels), adapter.analysis(Families)
    named = (statement for part in parts for statement in part.statements)
    return all(families.of(s).is_adapted for s in named if kernels.is_kernel(s))


def _census(parts: list[Excerpt]) -> Objection | None:
    """A project has some of a package. A test can go through what is there, but not count it."""
    counts = any(
        isinstance(node, ast.Compare) and _is_size_of_global(node.left, parts[0])
        for node in parts[0].nodes
    )
    for part in parts:
        for node in part.nodes:
            if isinstance(node, ast.Attribute) and node.attr == "__path__":
                listed: ast.expr | None = node.value
            else:
                listed = swept(node) if counts else None
            if listed and isinstance(package := part.target(listed), Module):
                return Objection(C9, f"needs the whole of {package.name}")
    return None


def _is_size_of_global(node: ast.expr, excerpt: Excerpt) -> bool:
    is_size = isinstance(node, ast.Call) and dotted_name(node.func) == "len"
    return is_size and any(map(excerpt.target, trees.walk(node)))


def swept(node: ast.AST) -> ast.expr | None:
    """What `dir(package)`, `package.__all__` or the like lists the members of."""
    if isinstance(node, ast.Call) and node.args:
        name = (dotted_name(node.func) or "").removeprefix("inspect.")
        return node.args[0] if name in LISTINGS else None
    return node.value if isinstance(node, ast.Attribute) and node.attr in LISTINGS else None


def _text(node: ast.AST | None) -> str:
    value = classes.constant(node)
    return value if isinstance(value, str) else ""
