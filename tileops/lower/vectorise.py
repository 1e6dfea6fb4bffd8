"""Turn a group of nests into tile instructions, for one choice of tile sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from tileops.diagnostics import Diagnostic
from tileops.npuir.schema import Support
from tileops.npuir.table import OPERATIONS

from . import indices
from .algebra import conjuncts
from .axes import sequential
from .builder import Unsuitable
from .codes import SCALAR_LOOP
from .instructions import Branch, Call, Instruction, Loop, Tile, Transfer, Window, flattened, tiles
from .program import Nest
from .reductions import Reductions
from .terms import TRUE, ZERO, Term, find, literal, variable, walk
from .views import Views


@dataclass(frozen=True)
class Group:
    """Nests that share their task axes, and so the reductions of each task."""

    axes: tuple[Term, ...]
    nests: tuple[Nest, ...]

    @property
    def terms(self) -> list[Term]:
        return [term for nest in self.nests for term in nest.terms]


@dataclass(frozen=True)
class Tiling:
    """`lanes` are task axes with their sizes in a tile, and `inner` the sizes of the other axes.

    A row that is longer than a tile goes by in chunks. If it is `resident`, each chunk has a tile
    of its own and is read once, however many passes use it. Unless the kernel is `persistent`, it
    has a block for each task: with no loop, the back end does not double its buffers.
    """

    lanes: tuple[tuple[Term, int], ...]
    inner: tuple[int, ...]
    resident: bool = False
    persistent: bool = True


@dataclass(frozen=True)
class Vectorised:
    body: list[Instruction]
    cores: int
    views: Views
    scalar_loops: tuple[Diagnostic, ...]


def vectorise(group: Group, tiling: Tiling, cores: int, views: Views) -> Vectorised:
    vectoriser = _Vectoriser(tiling, views.copy())
    sizes = dict(tiling.lanes)
    counts = [-(-axis.extent // sizes.get(axis, 1)) for axis in group.axes]
    cores = min(cores, prod(counts)) if tiling.persistent else prod(counts)
    with (
        vectoriser.tasks(prod(counts), cores) as task,
        vectoriser.bound(vectoriser.decode(task, group.axes, counts)),
    ):
        vectoriser.roots = group.terms
        for nest in group.nests:
            vectoriser.nest(nest, [axis for axis in nest.axes if axis not in group.axes])
    body, place = vectoriser.scopes[0].body, group.nests[0].location
    loops = tuple(
        SCALAR_LOOP.at(f"{what} one element at a time", place.file, place.line)
        for what in (*vectoriser.scalar_loops, *filter(None, map(_hidden_loop, flattened(body))))
    )
    return Vectorised(body, cores, vectoriser.views, loops)


def _hidden_loop(instruction: Instruction) -> str | None:
    """What an instruction does at scalar speed, though its text has no loop over elements."""
    if isinstance(instruction, Loop):
        copies = (each for each in flattened(instruction.body) if isinstance(each, Transfer))
        return "memory is copied" if {prod(each.tile.shape) for each in copies} == {1} else None
    if not isinstance(instruction, Call):
        return None
    name, dtype = instruction.name, tiles(instruction)[0].dtype
    mode = str(instruction.keywords.get("cmp_mod") or instruction.keywords.get("reduce_mode", ""))
    by_scalar = name in ("vshl", "vshr") and not isinstance(instruction.inputs[1], Tile)
    variant = "last" if name == "cumsum" else "scalar" if by_scalar else mode
    slow = OPERATIONS[name].support(dtype, variant) is Support.SCALAR_LOOP
    return f"`T.{name}` on {dtype} is compiled to run" if slow else None


def core_index(cores: int) -> Term:
    return variable("cid", "#core", cores)


class _Vectoriser(Reductions):
    def __init__(self, tiling: Tiling, views: Views) -> None:
        capacity = dict(enumerate(tiling.inner, len(tiling.lanes)))
        rank = max(1, len(tiling.lanes) + len(tiling.inner))
        super().__init__(rank, views, capacity, tiling.resident)
        self.tiling = tiling

    @contextmanager
    def tasks(self, count: int, cores: int) -> Iterator[Term]:
        """Each core takes every `cores`-th task."""
        core = core_index(cores)
        self.windows[core] = Window(core)
        if count == cores:
            yield indices.plus(core, 0)
            return
        with self.loop("step", literal(-(-count // cores))) as step:
            number = indices.plus(core, step, cores)
            exists = indices.less(number, count)
            with self.scope(lambda body: body if exists is TRUE else [Branch(exists, body)]):
                yield self.let("task", number, count)

    def decode(self, task: Term, axes: Sequence[Term], counts: list[int]) -> dict[Term, Window]:
        """Where a task lies on each axis."""
        windows = {}
        slots = {axis: (slot, size) for slot, (axis, size) in enumerate(self.tiling.lanes)}
        for axis, count, digit in zip(axes, counts, indices.unflatten(task, counts), strict=True):
            name, (slot, size) = axis.label or axis.name, slots.get(axis, (None, 1))
            number = self.let(name if slot is None else f"{name}_tile", digit, count)
            start, live = indices.times(number, size), literal(size)
            if axis.extent % size:
                rest = indices.plus(literal(axis.extent), start, -1)
                live = self.let("live", indices.extreme("min", live, rest), size + 1)
            windows[axis] = Window(start, slot, size, live, self.depth if count > 1 else 0)
        return windows

    def nest(self, nest: Nest, axes: Sequence[Term]) -> None:
        """Walk the axes that lie within a task."""
        if not axes:
            return self.store(nest)
        axis, *others = axes
        running = [term for term in walk(*nest.terms) if self.follows(term, axis)]
        if running and (others or not all(self.scans(term, axis) for term in running)):
            return self.iterate(axis, running, lambda: self.nest(nest, others))
        slot: int | None = self.rank - len(axes)
        if slot in self.capacity and sequential(nest).isdisjoint(others):
            lane = self.counter(axis, slot)
            nest, axis = nest.over([lane if each is axis else each for each in nest.axes]), lane
        else:
            slot = None
        for _ in self.sweep(axis, slot):
            self.nest(nest, others)

    def store(self, nest: Nest) -> None:
        # A condition on the lanes can be met only by clipping the copies, to the end of an axis.
        edges = {each for each in conjuncts(nest.guard) if self.lanes(each.free)}
        if any(find("load", each) for each in edges):
            raise Unsuitable
        for store in nest.stores:
            if not edges <= set(map(indices.less, store.target.args, store.target.data[1])):
                raise Unsuitable
        transfers: list[Instruction] = []
        # Every value comes before any store, since a tensor may be updated in place.
        with self.together([store.value for store in nest.stores]):
            for store in nest.stores:
                tile = self.filled(store.value, self.shape(store.target.free))
                # Scalar stores to global memory fault, so a scatter is one copy for each element.
                if not (access := self.access(store.target, clipped=bool(edges))):
                    raise Unsuitable
                transfers.append(Transfer(access, tile, inward=False))
        guard = self.scalar(nest.guard, dict.fromkeys(range(self.rank), ZERO))
        for instruction in transfers if guard is TRUE else [Branch(guard, transfers)]:
            self.emit(instruction)
