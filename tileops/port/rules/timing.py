"""Benchmarks are timed by `tileops.device.timing`, in place of the GPU library's CUPTI timer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.rewriting import REMOVE, Result
from tileops.port.source import trees
from tileops.port.source.module import Module, Statement
from tileops.port.walk import reachable

B1 = Code(
    "B1",
    "device-timer",
    "The benchmark base class and every direct call of `bench_kernel` use the device layer's "
    "timer: events on a device, and counted bytes and operations on the simulator. Events "
    "cannot tell busy time from gaps, so `device_busy_ms` becomes `latency_ms`.",
    before="latency = bench_kernel(op, args=inputs, n_repeat=3)",
    after="latency = measure(op, *inputs).latency_ms",
    severity="note",
)
B2 = Code(
    "B2",
    "cupti-removed",
    "The CUPTI timer is removed, with every helper, constant and export that only it needs.",
    before="def bench_kernel(fn, args=()):\n    return _profile_with_cupti(fn, args)",
    after="",
    severity="note",
)
B3 = Code(
    "B3",
    "benchmark-report",
    "The report describes the back end's device instead of asking `nvidia-smi`, and hands each "
    "row to `tileops-port verify` as well.",
    before='def _get_env_metadata():\n    return run(["nvidia-smi"])',
    after="def _get_env_metadata():\n"
    '    """Describe the device that the figures come from."""\n'
    "    facts = get_device_backend().env_metadata()\n"
    '    return [f"- **{key}**: {value}" for key, value in facts.items()]',
    severity="note",
)

_TIMER = "bench_kernel"
# New bodies for the methods of the class that calls the timer. None: nothing needs it any more.
_METHODS = {
    "profile": '''\
        """Measure a callable and return its row of the report."""
        with torch.no_grad():
            return measure({first}, *{rest}).row(self.calculate_flops(), self.calculate_memory())
    ''',
    "profile_autograd": '''\
        """Like `profile`, for a callable with no arguments that needs autograd."""
        return measure({first}).row(self.calculate_flops(), self.calculate_memory())
    ''',
    "compare": '''\
        """Measure several implementations, each a callable or a `(callable, args)` pair."""
        results = {{}}
        for tag, value in {first}.items():
            functor, args = value if isinstance(value, tuple) else (value, {rest})
            results[tag] = self.profile(functor, *args)
            {report}
        return results
    ''',
    "_build_result": None,
}
_RECORD = """if record_as is not None:
                BenchmarkReport.record(record_as, params or {}, results[tag], tag=tag)"""
_PUBLISH = "publish(tag, results[tag])"
_OUTDATED = r"benchmarks\.timing|\.github/"
_CUPTI_COLUMNS = ("device_busy_ms", "gap_ms", "n_kernels")


def is_harness(module: Module) -> bool:
    """Whether a module supports the benchmarks, rather than holding some."""
    return module.role == "bench" and module.name.count(".") == 1


class _TimerParts:
    """The statements of the harness that serve only the GPU timer."""

    def __init__(self, adapter: Adapter) -> None:
        self._library = library = adapter.library
        names = (name for name in library.files if name.startswith("benchmarks."))
        modules = [library.module(name) for name in names if name.count(".") == 1]
        statements = [statement for module in modules for statement in module.statements]
        timers = [statement for statement in statements if statement.name == _TIMER]
        replaced = [
            used
            for statement in statements
            for method in _replaced_methods(statement)
            for used in self._used(statement.module, [method])
            # The new `compare` still records.
            if used.name != "BenchmarkReport"
        ]
        suspects = set(reachable([*timers, *replaced], self._needs))
        others = (statement for statement in statements if statement not in suspects)
        self.statements = (suspects - set(reachable(others, self._needs))) | set(timers)

    def _needs(self, statement: Statement) -> Iterator[Statement]:
        gone = _replaced_methods(statement)
        parts = [part for part in trees.children(statement.node) if part not in gone]
        return self._used(statement.module, parts)

    def _used(self, module: Module, parts: Iterable[ast.AST]) -> Iterator[Statement]:
        nodes = (node for part in parts for node in trees.walk(part))
        for name in {node.id for node in nodes if isinstance(node, ast.Name)}:
            target = self._library.resolve(module, name)
            if isinstance(target, Statement) and is_harness(target.module):
                yield target


def _replaced_methods(statement: Statement) -> list[ast.stmt]:
    if not isinstance(statement.node, ast.ClassDef) or f"{_TIMER}(" not in statement.text:
        return []
    return [member for member in statement.node.body if getattr(member, "name", "") in _METHODS]


def _is_timer_part(site: Site) -> bool:
    return is_harness(site.module) and site.statement in _parts(site)


def _parts(site: Site) -> set[Statement]:
    return site.adapter.analysis(_TimerParts).statements


@rule(
    B2,
    cst.FunctionDef,
    cst.ClassDef,
    cst.SimpleStatementLine,
    when=_is_timer_part,
    roles=("bench",),
    phase="enter",
)
def _timer_part(node: cst.CSTNode, site: Site) -> Result | None:
    return REMOVE if isinstance(site.parent, cst.Module) else None


@rule(B2, cst.Element, when="^__all__|\n__all__", roles=("bench",))
def _exported_part(node: cst.Element, site: Site) -> Result | None:
    name = syntax.string(node.value)
    return REMOVE if name and site.library.resolve(site.module, name) in _parts(site) else None


@rule(B1, cst.FunctionDef, when=rf"{_TIMER}\(", roles=("bench",), phase="enter")
def _timed_method(node: cst.FunctionDef, site: Site) -> Result | None:
    methods = _replaced_methods(site.statement) if is_harness(site.module) else []
    if not methods or node.name.value not in _METHODS:
        return None
    body = _METHODS[node.name.value]
    if body is None:
        return REMOVE
    site.require("measure", "tileops.device.timing.measure")
    site.require("publish", "tileops.device.timing.publish")
    site.require("torch", "torch")
    parameters = node.params
    records = any(parameter.name.value == "record_as" for parameter in parameters.kwonly_params)
    body = body.format(
        first=parameters.params[1].name.value,
        rest=syntax.dotted(getattr(parameters.star_arg, "name", None)),
        report=_RECORD if records else _PUBLISH,
    )
    return syntax.with_body(node, syntax.statements(body))


@rule(B1, cst.Call, when=rf"{_TIMER}\(", roles=("bench",))
def _direct_call(node: cst.Call, site: Site) -> Result | None:
    target = site.definition(node.func)
    if not target or target.name != _TIMER or not is_harness(target.module) or not node.args:
        return None
    function, *rest = syntax.positional(node) or node.args[:1]
    inputs = rest[0] if rest else syntax.keyword(node, "args")
    arguments = [cst.Arg(function.value), *([cst.Arg(inputs.value, star="*")] if inputs else [])]
    call = cst.Call(site.require("measure", "tileops.device.timing.measure"), arguments)
    return cst.Attribute(call, cst.Name("latency_ms"))


@rule(B1, cst.Element, when="device_busy_ms", roles=("bench",), phase="enter")
def _cupti_column(node: cst.Element, site: Site) -> Result | None:
    return REMOVE if syntax.string(node.value) in _CUPTI_COLUMNS else None


@rule(B1, when="device_busy_ms", roles=("bench",), phase="text")
def _busy_time(text: str, site: Site) -> str | None:
    new = text.replace("device_busy_ms, latency_ms", "latency_ms")
    new = new.replace("device_busy_ms", "latency_ms")
    if new != text:
        site.record(B1, "device_busy_ms", "latency_ms")
    return new


@rule(B2, when=_OUTDATED, roles=("bench",), phase="text")
def _outdated_paragraphs(text: str, site: Site) -> str | None:
    """What a harness module's docstring says of the old timer, and of the GPU library's CI."""
    if not is_harness(site.module) or text.count('"""') != 2 or site.statement.line != 1:
        return None
    body, quotes, rest = text.rpartition('"""')
    summary, *paragraphs = body.rstrip("\n").split("\n\n")
    kept = [paragraph for paragraph in paragraphs if not re.search(_OUTDATED, paragraph)]
    return "\n\n".join([summary, *kept]) + ("\n" if kept else "") + quotes + rest


@rule(B3, cst.FunctionDef, when="nvidia-smi", roles=("bench",), phase="enter")
def _environment(node: cst.FunctionDef, site: Site) -> Result | None:
    if node.name.value != "_get_env_metadata":
        return None
    site.require("get_device_backend", "tileops.device.get_device_backend")
    [replacement] = syntax.statements(f"{B3.after}\n")
    return node.with_changes(body=cst.ensure_type(replacement, cst.FunctionDef).body)


@rule(B3, cst.FunctionDef, when=r"class BenchmarkReport\b", roles=("bench",))
def _published(node: cst.FunctionDef, site: Site) -> Result | None:
    parameters = {parameter.name.value for parameter in node.params.params}
    if node.name.value != "record" or not {"tag", "result"} <= parameters:
        return None
    site.require("publish", "tileops.device.timing.publish")
    return syntax.with_body(node, [*node.body.body, *syntax.statements("publish(tag, result)\n")])
