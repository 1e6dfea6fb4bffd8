"""`T` as the npuir fork defines it: TileLang 0.1.2 on TVMScript's parser, plus the table."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

from tileops import frontend, ir
from tileops.diagnostics import Diagnostic
from tileops.frontend import Frame, builder, common
from tileops.frontend.gpu import tir
from tileops.npuir import calls, codes, findings
from tileops.npuir.casts import DTYPES, SIGNED
from tileops.npuir.table import DROPPED, OPERATIONS

# The fork borrows CUDA's scope names. Expert mode reads them as the memories named here.
ALLOCATORS = {
    "alloc_shared": "shared.dyn",
    "alloc_fragment": "local.fragment",
    "alloc_local": "local",
    "alloc_ub": "shared",
    "alloc_L1": "shared.dyn",
    "alloc_L0A": "wmma.matrix_a",
    "alloc_L0B": "wmma.matrix_b",
    "alloc_L0C": "wmma.accumulator",
}
CORES = ("Cube", "Vector")

# Names of mainline TileLang that the fork lacks.
_ABSENT = {"bfloat16", "fma", "neg", *ir.dtypes.ALIASES}
# Statements that the fork exports, and that its code generators for the 910B pass over.
_DROPPED_WRITES = ("vfloor", "npuir_floor", "vfloordiv", "npuir_floordiv", "dp4a", "call_extern")
_DROPPED_HINTS = (
    *("annotate_padding", "import_source", "sync_threads", "sync_thread_partial"),
    *("fence_proxy_async", "set_max_nreg", "inc_max_nreg", "dec_max_nreg", "no_set_max_nreg"),
)
_REFUSED_STATEMENTS = {ast.While: "while", ast.Break: "break", ast.Continue: "continue"}


class _Npuir(frontend.Dialect):
    branch_scopes = True
    eager_ternary = True

    def statement(self, node: ast.stmt) -> None:
        if word := _REFUSED_STATEMENTS.get(type(node)):
            frontend.refuse(codes.NOT_IN_DIALECT, f"npuir has no `{word}`; use T.serial and `if`.")

    def discarded(self, value: Any) -> None:
        if isinstance(value, frontend.Value):
            _drop(f"`{value}`, whose value is not used,")

    def refused(self, diagnostic: Diagnostic) -> None:
        findings.record(diagnostic)

    def bound(self, value: Any) -> Any:
        # TVMScript turns a number into a traced value when a name is bound to it.
        return frontend.wrap(ir.const(value)) if type(value) in (int, float) else value

    def finish(self, kernel: ir.Kernel) -> ir.Kernel:
        if sum(isinstance(node, ir.Launch) for node in ir.walk(kernel)) != 1:
            builder.current().location = kernel.location
            frontend.refuse(codes.NOT_IN_DIALECT, "an npuir kernel has exactly one T.Kernel.")
        for node in ir.walk(kernel):
            if isinstance(node, ir.Stmt):
                builder.current().location = node.location
            elif isinstance(node, ir.Const) and node.dtype in common.FLOAT_MAX:
                _require_in_range(node)
        return kernel


def _drop(what: str, writes: bool = False) -> None:
    frontend.emit(ir.TileOp(DROPPED, attributes={"what": what, "writes": writes}))


def _dropped(name: str) -> Callable[..., None]:
    return lambda *_arguments, **_keywords: _drop(f"T.{name}", name in _DROPPED_WRITES)


def _require_in_range(literal: ir.Const) -> None:
    """TVM compares a literal with the dtype's maximum before it rounds it."""
    if common.FLOAT_MAX[literal.dtype] < abs(literal.value) < math.inf:
        message = f"{literal.value} exceeds {literal.dtype}; use T.max_value or T.infinity."
        frontend.refuse(codes.NOT_IN_DIALECT, message)


def _kernel(*blocks: Any, is_npu: bool = False, **_ignored: Any) -> Frame:
    if len(blocks) not in (1, 2):
        frontend.refuse(codes.NOT_IN_DIALECT, "T.Kernel takes a 1-D or a 2-D grid.")
    grid = frontend.to_shape(blocks)
    indices, core = tuple(ir.Var(frontend.UNNAMED) for _ in grid), (ir.Var(frontend.UNNAMED),)
    builder.current().notes["launch"] = indices
    return Frame(
        indices + core if is_npu else indices,
        lambda body: ir.Launch(indices, grid, body, core, attributes={"is_npu": is_npu}),
    )


def _block_bindings() -> list[frontend.Value]:
    return [*map(frontend.wrap, builder.current().notes["launch"])]


def _allocator(default_scope: str) -> Callable[..., frontend.BufferRef]:
    def allocate(shape: Any, dtype: Any, scope: str = default_scope) -> frontend.BufferRef:
        if "launch" not in builder.current().notes:
            frontend.refuse(codes.NOT_IN_DIALECT, "tiles are allocated inside T.Kernel.")
        if ir.static_shape(frontend.to_shape(shape)) is None:
            frontend.refuse(codes.ILLEGAL_SHAPE, "an on-chip shape must be constant.")
        if scope == "shared.dyn" and dtype == "bool":
            scope = "shared"
        return frontend.allocate(shape, dtype, scope)

    return allocate


def _scope(core: str) -> Frame:
    if core not in CORES:
        frontend.refuse(codes.NOT_IN_DIALECT, f"T.Scope takes one of {CORES}, not {core!r}.")
    return Frame((), lambda body: ir.Block("core", body, {"name": core}))


def _pipe(name: str) -> Frame:
    return Frame((), lambda body: ir.Block("pipe", body, {"name": name}))


def _scalar_select(condition: Any, chosen: Any, otherwise: Any) -> frontend.Value:
    """Unlike `T.if_then_else`, it lowers in scalar code and is never vectorised."""
    choice = common.NAMES["if_then_else"](condition, chosen, otherwise).expr
    if isinstance(choice, ir.Call) and choice.op == "select":
        choice = ir.Call("Select", choice.args, choice.dtype)
    return frontend.wrap(choice)


def _names() -> dict[str, Any]:
    absent = _ABSENT | set(ir.dtypes.BITS) - {*DTYPES, *SIGNED, "float64"}
    names = {name: value for name, value in common.NAMES.items() if name not in absent}
    names |= {name: _allocator(scope) for name, scope in ALLOCATORS.items()}
    for row in OPERATIONS.values():
        names |= dict.fromkeys((row.name, *row.aliases), calls.traced(row))
    names |= {name: _dropped(name) for name in (*_DROPPED_WRITES, *_DROPPED_HINTS)}
    names |= {op.upper(): common.function(op) for op in ir.build.COMPARISONS}
    names |= dict.fromkeys(("FragmentBuffer", "SharedBuffer", "LocalBuffer"), names["Tensor"])
    names |= {name: tir.NAMES[name] for name in ("IntImm", "FloatImm")}
    return names | {
        "Mod": names["truncmod"],
        "fabs": names["abs"],
        "likely": lambda condition: condition,
        "parallel": names["serial"],
        "get_block_bindings": _block_bindings,
        "get_block_binding": lambda dim=0: _block_bindings()[dim],
        "Kernel": _kernel,
        "alloc_var": lambda dtype, scope="local.var": _allocator(scope)(1, dtype),
        "Scope": _scope,
        "rs": _pipe,
        "Select": _scalar_select,
        "use_swizzle": common.ignore,
        "annotate_layout": common.ignore,
    }


DIALECT = _Npuir("npuir", _names())
T = frontend.Language(DIALECT)
