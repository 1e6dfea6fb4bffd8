"""The passes in order, from a traced GPU kernel to npuir text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import inf

from tileops import ir
from tileops.diagnostics import Refused
from tileops.lower.dataflow.draws import with_draws
from tileops.lower.dataflow.kernels import Source, without_unread
from tileops.lower.dataflow.neighbours import with_carries
from tileops.lower.dataflow.roles import in_lockstep
from tileops.lower.dataflow.statements import multiplies
from tileops.lower.matrix.cube import Multiplication, cube_launch
from tileops.lower.matrix.products import split_products
from tileops.lower.matrix.slabs import in_slabs, slab_order
from tileops.lower.passes.bits import compare_magnitudes
from tileops.lower.passes.elementwise import ELEMENTWISE
from tileops.lower.passes.hazards import check_order, reads_first
from tileops.lower.passes.masks import remove_masks
from tileops.lower.passes.nesting import unnested
from tileops.lower.passes.padding import drop_padding
from tileops.lower.passes.selections import expand_selections
from tileops.lower.targets.npuir import Npuir
from tileops.lower.targets.npuir.module import emit
from tileops.lower.terms.axes import recover_axes
from tileops.lower.terms.nodes import TooManyTerms, renew_allowance, workspace
from tileops.lower.terms.program import Program, Repeat, Stage, expanded
from tileops.lower.terms.rescaling import undo_rescaling
from tileops.lower.threads.launches import as_written, runs_as_written
from tileops.lower.tiles.nodes import Launch, TileProgram
from tileops.lower.tiles.target import Target
from tileops.lower.vector.schedule import schedule, schedule_apart
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

from .codes import DEPENDENCE, DTYPE, SIZE, refuse
from .result import Lowered

# From a program with no matrix product to one that a vector unit can compute.
PASSES: tuple[Callable[[Program], Program], ...] = (
    recover_axes,
    check_order,
    compare_magnitudes,
    drop_padding,
    remove_masks,
    expand_selections,
    *ELEMENTWISE,
)
# About two seconds of looking for structure, where the kernel could also run as it is written.
_EFFORT = 80_000


def lower(
    kernel: ir.Kernel, target: TargetSoc = DEFAULT_TARGET, sizes: Mapping[str, int] | None = None
) -> Lowered:
    """Lower a GPU-dialect kernel for one chip. `sizes` gives its dynamic sizes by name."""
    kernel = with_draws(kernel)

    def by(route: Callable[..., TileProgram], effort: float = inf, **options: bool) -> Lowered:
        with workspace(effort):
            try:
                return emit(route(kernel, Npuir(target), sizes or {}, **options))
            except (RecursionError, TooManyTerms):
                message = "the kernel's expressions grow too large once its buffers are forwarded"
                refuse(SIZE, message, kernel.location)

    if multiplies(kernel):
        return by(tile_program, patient=True)
    has_last_resort = runs_as_written(kernel)
    effort = _EFFORT if has_last_resort else inf
    try:
        try:
            return by(tile_program, effort, patient=False)
        except Refused as refusal:
            # One launch is best, but more can keep an order or keep expressions short.
            if refusal.diagnostic.code not in (DEPENDENCE.code, SIZE.code):
                raise
        return by(tile_program, effort / 2, patient=True)
    except Refused as refusal:
        if refusal.diagnostic.code == DTYPE.code or not has_last_resort:
            raise
    return by(as_written)


def tile_program(
    kernel: ir.Kernel, target: Target, sizes: Mapping[str, int], patient: bool
) -> TileProgram:
    source = Source(with_carries(in_lockstep(kernel)), sizes, patient)

    def staged(launch: ir.Launch, slab: Sequence[int]) -> list[Stage | Repeat[Stage]]:
        renew_allowance()
        steps = without_unread(source.steps(launch, slab))
        stages = split_products(expanded(steps, lambda program: [undo_rescaling(program)]))
        return _each_program(stages, unnested) if multiplies(launch) else stages

    stages: list[Stage | Repeat[Stage]] = []
    for launch in source.launches:
        stages += in_slabs(source.grid(launch), slab_order(launch), partial(staged, launch))
    if patient:
        stages = _each_program(stages, reads_first)

    def scheduled(stage: Stage) -> Iterator[Launch]:
        if isinstance(stage, Multiplication):
            yield cube_launch(stage, target)
            return
        assert isinstance(stage, Program)
        renew_allowance()
        for step in PASSES:
            stage = step(stage)
        alone = len(stages) == 1 and not isinstance(stages[0], Repeat)
        yield from [schedule(stage, target)] if alone else schedule_apart(stage, target)

    idle = Program(kernel.name, kernel.location, ())
    return TileProgram(
        kernel.name, source.parameters, expanded(stages, scheduled) or [schedule(idle, target)]
    )


def _each_program(
    stages: Sequence[Stage | Repeat[Stage]], function: Callable[[Program], Sequence[Stage]]
) -> list[Stage | Repeat[Stage]]:
    return expanded(stages, lambda each: function(each) if isinstance(each, Program) else [each])
