"""The passes in order, from a traced GPU kernel to npuir text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

from . import indices
from .allocate import allocate
from .axes import recover_axes
from .bits import compare_magnitudes
from .codes import SIZE, refuse
from .dataflow import extract_dataflow
from .dtypes import STORAGE, legalise_dtypes
from .emit import Emitter, Parameter
from .functions import expand_functions
from .hazards import check_order
from .instructions import Branch, Instruction
from .integers import express_integers
from .masks import remove_masks
from .padding import drop_padding
from .program import Program
from .rescaling import undo_rescaling
from .schedule import schedule
from .selections import expand_selections
from .terms import Tensor, TooManyTerms, workspace
from .vectorise import Vectorised, core_index
from .views import Views
from .zeros import order_zeros

PASSES: tuple[Callable[[Program], Program], ...] = (
    recover_axes,
    check_order,
    compare_magnitudes,
    undo_rescaling,
    drop_padding,
    remove_masks,
    expand_selections,
    express_integers,
    legalise_dtypes,
    order_zeros,
    expand_functions,
)


@dataclass(frozen=True)
class Lowered:
    """`source` is a module whose function `factory` takes no argument and returns the kernel."""

    source: str
    factory: str
    parameters: tuple[Parameter, ...]
    cores: int
    ub_bytes: int
    scalar_loops: tuple[Diagnostic, ...]


def lower(
    kernel: ir.Kernel, target: TargetSoc = DEFAULT_TARGET, sizes: Mapping[str, int] | None = None
) -> Lowered:
    """Lower a GPU-dialect kernel for one chip. `sizes` gives its dynamic sizes by name."""
    with workspace():
        try:
            program = extract_dataflow(kernel, sizes or {})
            for step in PASSES:
                program = step(program)
            return assemble(program, schedule(program, target))
        except (RecursionError, TooManyTerms):
            refuse(
                SIZE,
                "the kernel's expressions grow too large once its buffers are forwarded",
                kernel.location,
            )


def assemble(program: Program, parts: Sequence[Vectorised], share_tiles: bool = True) -> Lowered:
    """One kernel in which every core does its share of each part in turn."""
    core = core_index(max((part.cores for part in parts), default=1))
    body: list[Instruction] = []
    for part in parts:
        takes_part = indices.less(core, part.cores)
        body += part.body if part.cores == core.extent else [Branch(takes_part, part.body)]
    views = parts[-1].views if parts else Views()
    allocation = allocate(body, share_tiles)
    parameters = tuple(
        Parameter(each.name, views.shape(each), STORAGE[each.dtype])
        if isinstance(each, Tensor)
        else Parameter(each.name, None, each.dtype)
        for each in program.parameters
    )
    factory = f"{program.name.strip('_')}_npuir"
    return Lowered(
        Emitter(views, allocation).module(factory, parameters, core, body),
        factory,
        parameters,
        core.extent,
        allocation.ub_bytes,
        tuple(loop for part in parts for loop in part.scalar_loops),
    )
