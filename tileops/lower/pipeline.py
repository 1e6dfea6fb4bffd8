"""The passes in order, from a traced GPU kernel to text for a chip."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf, prod

from tileops import ir
from tileops.diagnostics import Refused
from tileops.lower.dataflow.draws import with_draws
from tileops.lower.dataflow.kernels import Source, without_unread
from tileops.lower.dataflow.neighbours import with_carries
from tileops.lower.dataflow.reducers import with_reductions
from tileops.lower.dataflow.roles import in_lockstep
from tileops.lower.dataflow.statements import multiplies
from tileops.lower.matrix.cube import Multiplication, cube_launch
from tileops.lower.matrix.products import split_products
from tileops.lower.matrix.slabs import in_slabs, slab_order
from tileops.lower.passes.bits import compare_magnitudes
from tileops.lower.passes.elementwise import elementwise_passes
from tileops.lower.passes.hazards import check_loads, check_stores, late_loads, reads_first
from tileops.lower.passes.masks import remove_masks
from tileops.lower.passes.narrowing import narrow_choices
from tileops.lower.passes.nesting import unnested
from tileops.lower.passes.padding import drop_padding
from tileops.lower.passes.redundancy import drop_choices
from tileops.lower.passes.selections import expand_selections
from tileops.lower.passes.stretches import join_stretches
from tileops.lower.sharing import Unshareable, Widening, size_of, with_whole_tiles
from tileops.lower.targets.ascend import Ascend
from tileops.lower.targets.npuir import Npuir
from tileops.lower.terms.axes import recover_axes
from tileops.lower.terms.nodes import TooManyTerms, renew_allowance, workspace
from tileops.lower.terms.program import Program, Repeat, Stage, each_step, expanded
from tileops.lower.terms.rescaling import undo_rescaling
from tileops.lower.threads.launches import as_written, runs_as_written
from tileops.lower.tiles.nodes import Copy, Launch, TileProgram, flattened
from tileops.lower.tiles.target import Target
from tileops.lower.vector.schedule import schedule_apart, schedule_together
from tileops.lower.vector.splitting import split_rows
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

from .codes import DEPENDENCE, DTYPE, SIZE, refuse
from .result import Lowered

Pass = Callable[[Program], Program]

# From a program with no matrix product to one over the problem's own axes.
SHAPING: tuple[Pass, ...] = (
    recover_axes,
    check_stores,
    compare_magnitudes,
    drop_padding,
    remove_masks,
    join_stretches,
    check_loads,
    drop_choices,
)
# About a second of looking for structure, where the kernel could also run as it is written.
_EFFORT = 100_000
# More launches cost the host too, which the model leaves out.
_GAIN = 1.15
_FIXED = ir.Variation()


def lower(
    kernel: ir.Kernel,
    target: TargetSoc = DEFAULT_TARGET,
    sizes: Mapping[str, int] | None = None,
    *,
    rank: int = 0,
    varying: ir.Variation | None = None,
) -> Lowered:
    """Lower a GPU-dialect kernel for one chip. `sizes` gives its dynamic sizes by name.

    With a `rank` of 1, each launch has the schedule that the cost model puts second, and so on.
    What is `varying` becomes a run-time size. `Unshareable` is raised where it cannot.
    """
    kernel = with_draws(ir.rewrite(kernel, _without_assertion))
    chip: Target
    if target.dialect == "ascend":
        chip = Ascend(target, rank)
    else:
        # Transposes need a mode in which our products have no form.
        chip = Npuir(target, turns=not multiplies(kernel), rank=rank)

    sizes = sizes or {}

    def tiled(effort: float, patient: bool) -> Lowered:
        with _limited(effort, kernel):
            program = tile_program(kernel, chip, sizes, patient)
            wrapped = chip.wrap(kernel, sizes) if _stores_singly(program) else None
            return wrapped or chip.emit(program)

    if varying:
        try:
            with _limited(_EFFORT * 4, kernel):
                shared = chip.emit(tile_program(kernel, chip, sizes, multiplies(kernel), varying))
        except Refused as refusal:
            raise Unshareable from refusal
        if shared.scalar_loops and not lower(kernel, target, sizes).scalar_loops:
            raise Unshareable
        return shared
    if multiplies(kernel):
        return tiled(inf, patient=True)
    has_last_resort = runs_as_written(kernel)
    effort = _EFFORT if has_last_resort else inf
    try:
        try:
            return tiled(effort, patient=False)
        except Refused as refusal:
            # One launch is best, but more can keep an order or keep expressions short.
            if refusal.diagnostic.code not in (DEPENDENCE.code, SIZE.code):
                raise
        return tiled(effort, patient=True)
    except Refused as refusal:
        if refusal.diagnostic.code == DTYPE.code or not has_last_resort:
            raise
    with _limited(inf, kernel):
        return chip.wrap(kernel, sizes) or chip.emit(as_written(kernel, chip, sizes))


@contextmanager
def _limited(effort: float, kernel: ir.Kernel) -> Iterator[None]:
    """A workspace for one route, which refuses the kernel if its terms outgrow it."""
    with workspace(effort):
        try:
            yield
        except (RecursionError, TooManyTerms):
            message = "the kernel's expressions grow too large once its buffers are forwarded"
            refuse(SIZE, message, kernel.location)


def _stores_singly(program: TileProgram) -> bool:
    """Whether a launch that has found no whole tiles writes one element at a time."""
    slow = (launch for launch, _ in each_step(program.steps) if launch.scalar_loops)
    copies = (each for launch in slow for each in flattened(launch.body) if isinstance(each, Copy))
    return any(not each.inward and prod(each.tile.shape) == 1 for each in copies)


def tile_program(
    kernel: ir.Kernel,
    target: Target,
    sizes: Mapping[str, int],
    patient: bool,
    varying: ir.Variation = _FIXED,
) -> TileProgram:
    symbolic = {name: size_of(name, sizes[name]) for name in sorted(varying.names)}
    passed = {size: sizes[name] for name, size in symbolic.items()}
    kernel = with_carries(with_reductions(in_lockstep(kernel)))
    source = Source(kernel, {**sizes, **symbolic}, patient, target.dtypes)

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
    stages = _each_program(stages, lambda program: [_through(SHAPING, program)])
    parameters = source.parameters
    if varying.axes:
        widening = Widening(stages, parameters, varying.axes)
        stages, parameters = [*widening.stages], widening.parameters
        passed[widening.size] = widening.count
    stages = expanded(stages, with_whole_tiles)

    def scheduled(stage: Stage) -> list[Launch]:
        if isinstance(stage, Multiplication):
            return [cube_launch(stage, target)]
        assert isinstance(stage, Program)
        alone = len(stages) == 1 and not isinstance(stages[0], Repeat)
        return _vector_launches(stage, target, alone)

    idle = Program(kernel.name, kernel.location, ())
    steps = expanded(stages, scheduled) or schedule_together(idle, target)
    return TileProgram(kernel.name, (*parameters, *passed), steps, passed)


def _without_assertion(node: ir.Node) -> ir.Body | None:
    """A lowered kernel has no way to stop its launch."""
    return () if isinstance(node, ir.TileOp) and node.op == "assert" else None


def _through(passes: Sequence[Pass], program: Program) -> Program:
    renew_allowance()
    for step in passes:
        program = step(program)
    return program


def legalising(functions: Container[str] = ()) -> tuple[Pass, ...]:
    """From a shaped program to one that a target with these functions can compute."""
    return expand_selections, *elementwise_passes(functions), narrow_choices


def _vector_launches(program: Program, target: Target, alone: bool) -> list[Launch]:
    """With its rows whole, or split among the cores if that is clearly faster."""
    passes = legalising(target.functions)
    legal = _through(passes, program)
    whole = schedule_together(legal, target) if alone else schedule_apart(legal, target)
    parts = [*map(recover_axes, split_rows(program, target.vector_cores))]
    if not parts or any(any(late_loads(each)) for each in parts):
        return whole
    merged = (_through(passes, each) for each in parts)
    split = [launch for each in merged for launch in schedule_apart(each, target)]
    times = [sum(target.estimate(each).microseconds for each in way) for way in (whole, split)]
    return split if times[1] * _GAIN < times[0] else whole


def _each_program(
    stages: Sequence[Stage | Repeat[Stage]], function: Callable[[Program], Sequence[Stage]]
) -> list[Stage | Repeat[Stage]]:
    return expanded(stages, lambda each: function(each) if isinstance(each, Program) else [each])
