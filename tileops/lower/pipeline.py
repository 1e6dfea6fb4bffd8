"""The passes in order, from a traced GPU kernel to npuir text."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tileops import ir
from tileops.lower.dataflow.statements import extract_dataflow
from tileops.lower.passes.bits import compare_magnitudes
from tileops.lower.passes.dtypes import legalise_dtypes
from tileops.lower.passes.functions import expand_functions
from tileops.lower.passes.hazards import check_order
from tileops.lower.passes.integers import express_integers
from tileops.lower.passes.masks import remove_masks
from tileops.lower.passes.padding import drop_padding
from tileops.lower.passes.rescaling import undo_rescaling
from tileops.lower.passes.selections import expand_selections
from tileops.lower.passes.zeros import order_zeros
from tileops.lower.targets.npuir import Npuir
from tileops.lower.targets.npuir.module import emit
from tileops.lower.terms.axes import recover_axes
from tileops.lower.terms.nodes import TooManyTerms, workspace
from tileops.lower.terms.program import Program
from tileops.lower.tiles.nodes import TileProgram
from tileops.lower.vector.schedule import schedule
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

from .codes import SIZE, refuse
from .result import Lowered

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


def lower(
    kernel: ir.Kernel, target: TargetSoc = DEFAULT_TARGET, sizes: Mapping[str, int] | None = None
) -> Lowered:
    """Lower a GPU-dialect kernel for one chip. `sizes` gives its dynamic sizes by name."""
    with workspace():
        try:
            program = extract_dataflow(kernel, sizes or {})
            for step in PASSES:
                program = step(program)
            launch = schedule(program, Npuir(target))
            return emit(TileProgram(program.name, program.parameters, (), [launch]))
        except (RecursionError, TooManyTerms):
            refuse(
                SIZE,
                "the kernel's expressions grow too large once its buffers are forwarded",
                kernel.location,
            )
