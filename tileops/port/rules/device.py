"""Host code asks the device back end where it asked CUDA."""

from __future__ import annotations

import re

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import classes, syntax
from tileops.port.rules.engine import Adapter, Site, rule
from tileops.port.rules.rewriting import REMOVE, Result

O1 = Code(
    "O1",
    "device-check",
    "A check that a tensor is on a CUDA device asks the back end instead, in kernel classes and "
    "tests as well as in op classes. `_require_cuda` becomes `_require_device`.",
    before="if not x.is_cuda:\n    raise ValueError(name)",
    after="if not get_device_backend().is_device_tensor(x):\n    raise ValueError(name)",
    severity="note",
)
O2 = Code(
    "O2",
    "op-device-name",
    'In op and kernel code, "cuda" becomes the name of the back end wherever it names a device: '
    "as an argument, a default, an assigned value, a side of a comparison, or with an index.",
    before='out = torch.empty(n, device="cuda")',
    after="out = torch.empty(n, device=get_device_backend().name)",
    severity="note",
)
W1 = Code(
    "W1",
    "workload-device-name",
    "A workload makes its inputs on the back end's device.",
    before='x = torch.randn(n, device="cuda")',
    after="x = torch.randn(n, device=get_device_backend().name)",
    severity="note",
)
T1 = Code(
    "T1",
    "test-device-name",
    "A test or benchmark makes its tensors on the back end's device.",
    before='x = torch.ones(n, device=f"cuda:{rank}")',
    after='x = torch.ones(n, device=f"{get_device_backend().name}:{rank}")',
    severity="note",
)
T2 = Code(
    "T2",
    "availability-check",
    "Checks that CUDA is available are removed, with the skips and fallbacks behind them. A back "
    "end that is missing is an error, so a test can no longer pass by being skipped.",
    before='@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")\n'
    "def test_sum():\n    check()",
    after="def test_sum():\n    check()",
    severity="note",
)
K6 = Code(
    "K6",
    "device-properties",
    "Tiling heuristics read the back end's properties, so `device_smem_budget` gives the size of "
    "the unified buffer on an NPU, and a multiprocessor count gives its vector cores.",
    before="props = torch.cuda.get_device_properties(index)",
    after="props = get_device_backend().get_device_properties(index)",
    severity="note",
)
C1 = Code(
    "C1",
    "cuda-runtime",
    "Calls of `torch.cuda` and `torch.accelerator` (synchronize, seeds, streams, device counts "
    "and the like) go to the back end, which takes the same arguments.",
    before="torch.cuda.synchronize()",
    after="get_device_backend().synchronize()",
    severity="note",
)
C2 = Code(
    "C2",
    "move-to-device",
    "`.cuda()` moves a tensor to the back end's device.",
    before="lengths = torch.tensor(sizes).cuda()",
    after="lengths = torch.tensor(sizes).to(get_device_backend().name)",
    severity="note",
)
C12 = Code(
    "C12",
    "launch-fast-path",
    "Host code that recognises TileLang's own compiled kernels, in order to launch them through "
    "its CUDA adapter, calls the kernel in the ordinary way.",
    before="def build(program):\n    from tilelang.jit.kernel import JITKernel\n\n"
    "    if isinstance(program, JITKernel):\n        program = Launcher(program)\n"
    "    return program",
    after="def build(program):\n    return program",
    severity="note",
)

# What tileops.device.DeviceBackend has of torch.cuda. The porter itself never imports torch.
RUNTIME = frozenset(
    """Event OutOfMemoryError current_device current_stream default_generators device device_count
    empty_cache get_device_capability get_device_name get_device_properties
    is_current_stream_capturing manual_seed_all set_device synchronize""".split()  # noqa: SIM905
)
_RENAMED = {
    "torch.cuda.manual_seed": "manual_seed_all",
    "torch._C._cuda_getDevice": "current_device",
    "torch.accelerator.current_device_index": "current_device",
    "torch.accelerator.device_index": "device",
    "torch.accelerator.device_count": "device_count",
    "torch.accelerator.synchronize": "synchronize",
    "torch.accelerator.empty_cache": "empty_cache",
}
_ATTRIBUTES = {"_require_cuda": "_require_device", "cuda_stream": "stream_id"}
_NAME_CODES = {"kernel": O2, "op": O2, "support": O2, "workload": W1, "test": T1, "bench": T1}


def backend(site: Site, member: str) -> cst.BaseExpression:
    site.require("get_device_backend", "tileops.device.get_device_backend")
    return syntax.expression(f"get_device_backend().{member}")


@rule(O1, cst.Attribute, when=r"\.is_cuda\b")
def _device_check(node: cst.Attribute, site: Site) -> Result | None:
    if node.attr.value != "is_cuda":
        return None
    return cst.Call(backend(site, "is_device_tensor"), [cst.Arg(node.value)])


@rule(O1, cst.Attribute, cst.FunctionDef, when="_require_cuda|cuda_stream")
def _renamed_member(node: cst.Attribute | cst.FunctionDef, site: Site) -> Result | None:
    field = "attr" if isinstance(node, cst.Attribute) else "name"
    new = _ATTRIBUTES.get(getattr(node, field).value)
    if new is None or (field == "name" and not site.enclosing(cst.ClassDef)):
        return None
    return node.with_changes(**{field: cst.Name(new)})


@rule(_NAME_CODES, cst.SimpleString, cst.FormattedString, when=r"""["']cuda["':]""")
def _device_name(node: cst.SimpleString | cst.FormattedString, site: Site) -> Result | None:
    match = re.fullmatch(r"""f?(["'])cuda(:(?:\d+|\{.*\}))?\1""", syntax.code(node))
    if not match or not _names_a_device(site):
        return None
    name, (quote, index) = backend(site, "name"), match.groups()
    if not index:
        return name
    if held := re.fullmatch(r":\{([\w.]*(?:index|idx))\}", index):
        # The index of a simulated tensor is None, which a string would spell out.
        site.require("torch", "torch")
        return syntax.expression(f"torch.device({syntax.code(name)}, {held[1]})")
    return syntax.expression(f"f{quote}{{{syntax.code(name)}}}{index}{quote}")


def _names_a_device(site: Site) -> bool:
    parent = site.parent
    if isinstance(parent, cst.Arg):
        return syntax.last_name(parent.keyword) not in ("match", "id", "reason", "target")
    if isinstance(parent, cst.DictElement):
        return parent.value is site.original
    return not isinstance(parent, cst.ConcatenatedString | cst.Index | cst.Expr)


@rule(O2, cst.Call, when=r"torch\.device\(")
def _current_device(node: cst.Call, site: Site) -> Result | None:
    """Ask a tensor for the current device: the simulator's is `cpu`, which is not `cpu:0`."""
    if not node.args or not _is_index(node.args[-1]) or site.qualified(node.func) != "torch.device":
        return None
    kind = node.args[0].value if len(node.args) == 2 else backend(site, "name")
    return syntax.expression(f"torch.empty(0, device={syntax.code(kind)}).device")


@rule(O2, cst.Arg, when=r"device=torch\.cuda\.current_device")
def _index_as_device(node: cst.Arg, site: Site) -> Result | None:
    if syntax.last_name(node.keyword) != "device" or not _is_index(node):
        return None
    return node.with_changes(value=backend(site, "name"))


def _is_index(argument: cst.Arg) -> bool:
    return syntax.code(argument.value) == "get_device_backend().current_device()"


@rule(T2, cst.Call, when=r"is_available\(\)")
def _available(node: cst.Call, site: Site) -> Result | None:
    names = ("torch.cuda.is_available", "torch.accelerator.is_available")
    return syntax.TRUE if site.qualified(node.func) in names else None


@rule(T2, cst.Decorator, cst.Assign, cst.Element, cst.Arg, when="skipif", roles=("test", "bench"))
def _never_skipped(
    node: cst.Decorator | cst.Assign | cst.Element | cst.Arg, site: Site
) -> Result | None:
    mark = node.decorator if isinstance(node, cst.Decorator) else node.value
    if not isinstance(mark, cst.Call) or syntax.last_name(mark.func) != "skipif":
        return None
    if isinstance(node, cst.Assign) and syntax.member_name(node) != "pytestmark":
        return None  # Other statements use this mark by name.
    return REMOVE if mark.args and syntax.truth(mark.args[0].value) is False else None


@rule(C1, cst.Attribute, when=r"cuda|torch\.accelerator")
def _runtime(node: cst.Attribute, site: Site) -> Result | None:
    member = node.attr.value
    if member not in RUNTIME and not any(name.endswith(member) for name in _RENAMED):
        return None
    name = site.qualified(node)
    if name in _RENAMED:
        return backend(site, _RENAMED[name])
    if member not in RUNTIME or name != f"torch.cuda.{member}":
        return None
    new = backend(site, member)
    if member == "get_device_properties":
        site.record(K6, node, new)
    return new


@rule(C1, cst.Call, when=r"record_stream|current_accelerator\(")
def _runtime_call(node: cst.Call, site: Site) -> Result | None:
    if site.qualified(node.func) == "torch.accelerator.current_accelerator":
        torch = syntax.dotted(node.func).partition(".")[0]
        return syntax.expression(f"{torch}.device({syntax.code(backend(site, 'name'))})")
    if isinstance(node.func, cst.Attribute) and node.func.attr.value == "record_stream":
        return cst.Call(backend(site, "record_stream"), [cst.Arg(node.func.value), *node.args])
    return None


@rule(C2, cst.Call, when=r"\.cuda\(")
def _move(node: cst.Call, site: Site) -> Result | None:
    if not isinstance(node.func, cst.Attribute) or node.func.attr.value != "cuda":
        return None
    device, rest = backend(site, "name"), list(node.args)
    if indices := syntax.positional(node):
        site.require("torch", "torch")
        device = cst.Call(
            syntax.expression("torch.device"), [cst.Arg(device), cst.Arg(indices[0].value)]
        )
        del rest[0]
    method = node.func.with_changes(attr=cst.Name("to"))
    return node.with_changes(func=method, args=[cst.Arg(device), *rest])


def _adapter_classes(adapter: Adapter) -> set[str]:
    """Classes that wrap a compiled kernel to reach into TileLang's adapter."""
    marker = "from tilelang.jit.adapter"
    return {
        statement.name
        for module in adapter.library.modules("kernel", mentioning=marker)
        for statement in module.statements
        if marker in statement.text and classes.own_member(statement, "__getattr__")
    }


def _launchers(site: Site) -> set[str]:
    return {name for name in site.adapter.analysis(_adapter_classes) if name in site.statement.text}


@rule(C12, cst.Call, when=r"from tilelang\.jit", roles=("kernel",))
def _tilelang_class_test(node: cst.Call, site: Site) -> Result | None:
    if syntax.dotted(node.func) != "isinstance" or len(node.args) != 2:
        return None
    return syntax.FALSE if site.qualified(node.args[1].value).startswith("tilelang.jit.") else None


@rule(C12, cst.Name, cst.ClassDef, when=_launchers, roles=("kernel",), phase="enter")
def _launcher(node: cst.Name | cst.ClassDef, site: Site) -> Result | None:
    names = _launchers(site)
    if isinstance(node, cst.ClassDef):
        return REMOVE if node.name.value in names else None
    is_type = node.value in names and site.enclosing(cst.Annotation)
    origin = site.module.imports.get("Callable", "collections.abc.Callable")
    return site.require("Callable", origin) if is_type else None


@rule(C12, cst.Call, when=_launchers, roles=("kernel",))
def _launch(node: cst.Call, site: Site) -> Result | None:
    is_wrapped = syntax.dotted(node.func) in _launchers(site) and len(node.args) == 1
    return node.args[0].value if is_wrapped else None
