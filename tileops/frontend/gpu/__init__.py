"""Mainline TileLang, as TileOPs writes it for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tileops import ir

from .. import common, exits, interface
from ..builder import emit
from ..dialect import Dialect
from ..frames import Frame
from ..values import DType, Value, apply, to_dtype, unsupported
from . import barriers, pointers, reducers, threads, tiles, tir

# These steer layout, registers and the order of memory operations.
HINTS = (
    *("annotate_layout", "use_swizzle", "annotate_l2_hit_ratio"),
    *("annotate_min_blocks_per_sm", "annotate_producer_reg_dealloc", "annotate_consumer_reg_alloc"),
    *("set_max_nreg", "inc_max_nreg", "dec_max_nreg", "no_set_max_nreg"),
    *("ptx_commit_group", "ptx_wait_group", "fence_proxy_async", "pdl_trigger", "pdl_sync"),
    *("wait_wgmma", "warpgroup_fence_operand", "warpgroup_arrive", "warpgroup_commit_batch"),
    *("warpgroup_wait", "tma_store_arrive", "tma_store_wait", "mbarrier_expect_tx"),
    *("import_source", "assume", "reads", "writes", "sblock_attr", "block_attr"),
    *("disable_warp_group_reg_alloc", "annotate_pass_configs", "annotate_compile_flags"),
    *("annotate_restrict_buffers", "print"),
)
# The simulator rounds every operation correctly, which suits the exact and the fast forms alike.
_SAME_AS = {
    **{f"__{op}": op for op in ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")},
    "fabs": "abs",
    "fmul": "mul",
    "ieee_add": "add",
    "ieee_sub": "sub",
    "ieee_mul": "mul",
    "ieee_fdiv": "div",
    "ieee_fmaf": "fma",
    "ieee_fsqrt": "sqrt",
    "ieee_frsqrt": "rsqrt",
}


def _to_nearest(function: Callable[..., Any], *operands: Any, rounding_mode: str = "rn") -> Any:
    if isinstance(operands[-1], str):
        *rest, rounding_mode = operands
        operands = tuple(rest)
    if rounding_mode != "rn":
        unsupported(f"the rounding mode {rounding_mode!r}")
    return function(*operands)


def _transparent(*_arguments: object) -> Frame:
    return Frame((), lambda body: body)


class _DTypes(type):
    """`T.dtype` makes one from a name or from torch's, and is the class of them all."""

    def __call__(cls, dtype: object) -> DType:
        return DType(to_dtype(dtype))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, DType)


NAMES: dict[str, Any] = {
    **common.NAMES,
    **interface.NAMES,
    **tiles.NAMES,
    **reducers.NAMES,
    **threads.NAMES,
    **barriers.NAMES,
    **pointers.NAMES,
    **dict.fromkeys(HINTS, common.ignore),
    **dict.fromkeys(("attr", "block", "sblock"), _transparent),
    **{name: partial(_to_nearest, common.function(op)) for name, op in _SAME_AS.items()},
    **dict.fromkeys(("ieee_frcp", "fast_rcp"), partial(_to_nearest, partial(apply, "div", 1))),
    **dict.fromkeys(("SharedBuffer", "FragmentBuffer", "LocalBuffer"), common.TensorType()),
    "dtype": _DTypes("dtype", (), {}),
    # It permits a product to round its operands, and the simulator never does.
    "tfloat32": DType("float32"),
    "parallel": lambda extent: common.parallel(extent),
    "cdiv": common.ceildiv,
    "align_up": lambda size, step: common.ceildiv(size, step) * step,
    **dict.fromkeys(("likely", "__ldg"), lambda value: value),
    **dict.fromkeys(("Layout", "Fragment"), common.Layout),
    "device_assert": tir.device_assert,
    "index_to_coordinates": tir.index_to_coordinates,
    "Ref": Value,
    "Var": tir.Var,
    "PrimExpr": Value,
    "continue_loop": lambda: exits.leave("iteration"),
    "call_intrin": tir.call_intrin,
    "Serial": common.NAMES["serial"],
    "Unroll": common.NAMES["unroll"],
    "Vectorized": common.NAMES["vectorized"],
    **dict.fromkeys(("loop_break", "break_loop"), lambda: emit(ir.Break())),
}

DIALECT = Dialect("gpu", NAMES)
