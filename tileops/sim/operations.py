"""What each of the GPU dialect's tile and warp operations does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tileops import ir

from . import affine, numeric, strands
from .affine import Integer
from .codes import DEADLOCK, FAILED_ASSERTION
from .evaluator import Evaluator
from .lanes import BLOCK, THREAD
from .memory import both, inverse
from .numeric import Array, convert, widen

WARP = 32

_COMBINE: dict[str, Any] = {
    "add": np.add,
    "sum": np.add,
    "abssum": np.add,
    "max": np.fmax,
    "absmax": np.fmax,
    "min": np.fmin,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def _spanned(region: ir.Region) -> list[int]:
    return [axis for axis, extent in enumerate(region.extents) if ir.as_int(extent) != 1]


@contextmanager
def _over(machine: Evaluator, region: ir.Region, axes: Sequence[int]) -> Iterator[list[Integer]]:
    with machine.lanes.spread([machine.integer(region.extents[axis]) for axis in axes]) as offsets:
        yield offsets


def _indices(
    machine: Evaluator, region: ir.Region, offsets: Sequence[Integer], axes: Any = None
) -> list[Integer]:
    indices = [machine.integer(start) for start in region.starts]
    for axis, offset in zip(_spanned(region) if axes is None else axes, offsets, strict=True):
        indices[axis] = affine.add(indices[axis], offset)
    return indices


def _read(
    machine: Evaluator, region: ir.Region, offsets: Sequence[Integer], axes: Any = None
) -> Array:
    return machine.load(region.buffer, _indices(machine, region, offsets, axes))


def _full(machine: Evaluator, value: Array, first_axis: int) -> Array:
    """`value` spelled out along the lane axes from `first_axis` on."""
    outer = value.shape[:first_axis] or (1,) * first_axis
    shape = (*outer, *machine.lanes.shape[first_axis:])
    return value if value.shape == shape else np.broadcast_to(value, shape)


def _write(
    machine: Evaluator,
    region: ir.Region,
    offsets: Sequence[Integer],
    value: Array,
    axes: Any = None,
) -> None:
    if machine.lanes.mask is not False:
        indices = _indices(machine, region, offsets, axes)
        machine.store(region.buffer, indices, convert(value, region.buffer.dtype))


def copy(machine: Evaluator, node: Any) -> None:
    source, target = node.operands
    with _over(machine, source, _spanned(source)) as offsets:
        _write(machine, target, offsets, _read(machine, source, offsets))


def fill(machine: Evaluator, node: Any) -> None:
    target, value = node.operands
    with _over(machine, target, _spanned(target)) as offsets:
        _write(machine, target, offsets, machine.array(value))


def reduce(machine: Evaluator, node: Any) -> None:
    source, target = node.operands
    kind, dim = node.attributes["kind"], node.attributes["dim"]
    lanes, combine = machine.lanes, _COMBINE[kind]
    if node.attributes.get("keeps_nan"):
        combine = {np.fmax: np.maximum, np.fmin: np.minimum}.get(combine, combine)
    kept = [axis for axis in _spanned(source) if axis != dim]
    with _over(machine, source, kept) as offsets:
        position = len(lanes.axes)
        with _over(machine, source, [dim]) as along:
            values = _read(machine, source, offsets + along, [*kept, dim])
            values = _full(machine, widen(convert(values, target.buffer.dtype)), position)
            machine.counts.operations += lanes.count(lanes.mask)
        if kind.startswith("abs"):
            values = np.abs(values)
        result = combine.reduce(values, axis=position, keepdims=True, dtype=values.dtype)
        if not node.attributes["clear"]:
            result = combine(widen(_read(machine, target, offsets)), result)
        _write(machine, target, offsets, result)


def scan(machine: Evaluator, node: Any) -> None:
    source, target = node.operands
    dim, lanes = node.attributes["dim"], machine.lanes
    axes = _spanned(source)
    first = len(lanes.axes)
    with _over(machine, source, axes) as offsets:
        values = _full(machine, widen(_read(machine, source, offsets)), first)
        if dim in axes:
            position = first + axes.index(dim)
            turned = (position,) if node.attributes["reverse"] else ()
            accumulate = _COMBINE[node.attributes["kind"]].accumulate
            values = np.flip(accumulate(np.flip(values, turned), position, values.dtype), turned)
        machine.counts.operations += lanes.count(lanes.mask)
        _write(machine, target, offsets, values)


def gemm(machine: Evaluator, node: Any) -> None:
    left, right, target = node.operands
    lanes, first, last_two = machine.lanes, len(machine.lanes.axes), (-2, -1)

    def matrix(region: ir.Region, transposed: bool) -> np.ndarray:
        with _over(machine, region, last_two) as offsets:
            values = _full(machine, widen(_read(machine, region, offsets, last_two)), first)
        values = values.reshape(values.shape[: first + 2])
        return values.swapaxes(-1, -2) if transposed else values

    rows = matrix(left, node.attributes["transpose_a"])
    product = numeric.matmul(rows, matrix(right, node.attributes["transpose_b"]))
    product = product.reshape(product.shape + (1,) * (lanes.rank - product.ndim))
    clear = machine.condition(node.attributes["clear"])
    with _over(machine, target, last_two) as offsets:
        machine.counts.operations += 2 * rows.shape[-1] * lanes.count(lanes.mask)
        if clear is not True:
            total = product + widen(_read(machine, target, offsets, last_two))
            product = total if clear is False else np.where(clear, product, total)
        _write(machine, target, offsets, product, last_two)


def atomic(machine: Evaluator, node: Any) -> Array | None:
    """Lanes update in the order of their indices, which is one that a GPU may take."""
    target, source = node.operands
    buffer, lanes = target.buffer, machine.lanes
    combine = _COMBINE[node.attributes["kind"]]
    with _over(machine, target, _spanned(target)) as offsets:
        tile = isinstance(source, ir.Region)
        value = _read(machine, source, offsets) if tile else machine.array(source)
        offset, valid = machine.locate(buffer, _indices(machine, target, offsets))
        active = np.broadcast_to(both(lanes.mask, valid), lanes.shape)
        memory, origin = machine.storage[ir.owner(buffer)].view(buffer.dtype)
        addresses = np.broadcast_to(affine.dense(affine.add(offset, origin)), active.shape)[active]
        updates = np.broadcast_to(convert(value, buffer.dtype), active.shape)[active]
        if buffer.scope == "global":
            machine.counts.bytes_written += updates.nbytes
        previous = None
        if node.result is not None:
            previous = np.zeros(active.shape, updates.dtype)
            previous[active] = _before_each(combine, memory.flat, addresses, updates)
        combine.at(memory.flat, addresses, updates)
        return previous


def _before_each(combine: Any, flat: Array, addresses: Array, updates: Array) -> Array:
    """What each update finds at its address: a scan within each run of equal addresses."""
    order = np.argsort(addresses, kind="stable")
    keys = addresses[order]
    found = flat[keys]
    found[1:] = np.where(keys[1:] == keys[:-1], updates[order][:-1], found[1:])
    distance = 1
    while (same := keys[distance:] == keys[:-distance]).any():
        merged = combine(found[:-distance], found[distance:])
        found[distance:] = np.where(same, merged, found[distance:])
        distance *= 2
    return found[np.argsort(order)]


def shuffle(machine: Evaluator, node: Any) -> Array:
    """A lane whose source is outside its group of `width` keeps its own value."""
    value = machine.array(node.operands[0])
    if not machine.lanes.varies_by_thread(value):
        return value.copy()
    argument = affine.dense(machine.integer(node.operands[1]))
    width, thread = node.attributes["width"], machine.lanes.axes[THREAD].range
    first = thread - thread % width
    source = {
        "xor": thread ^ argument,
        "up": np.where(thread - argument < first, thread, thread - argument),
        "down": thread + argument,
        "index": first + argument % width,
    }[node.attributes["kind"]]
    source = np.where(
        (source >= 0) & (source < np.minimum(first + width, thread.size)), source, thread
    )
    if source.size == thread.size:
        return value.take(source.ravel(), axis=THREAD)
    return np.take_along_axis(value, source, THREAD)


def ballot(machine: Evaluator, node: Any) -> Array:
    """Bit i is set if lane i of the warp is active and its predicate holds."""
    thread = machine.lanes.axes[THREAD].range
    votes = machine.array(node.operands[0]) & machine.lanes.mask
    bits = (votes * (1 << thread % WARP)).astype(np.uint64)
    warps = np.add.reduceat(bits, np.arange(0, thread.size, WARP), axis=THREAD)
    return warps.take(thread.ravel() // WARP, axis=THREAD)


def random(machine: Evaluator, node: Any) -> Array:
    """Uniform in (0, 1] and fixed by the seed, but not cuRAND's sequence."""
    seed = machine.lanes.greatest(machine.integer(node.operands[0])) % 2**64
    if seed not in machine.generators:
        machine.generators[seed] = np.random.default_rng(seed)
    return 1 - machine.generators[seed].random(machine.lanes.shape, np.float32)


def _mbarrier(machine: Evaluator, barrier: ir.Load) -> list[tuple[Any, int, int]]:
    """The barriers that the active threads name: key, threads of a block, phase length."""
    lanes, index = machine.lanes, machine.integer(barrier.indices[0])
    if type(index) is int:
        named = {index: lanes.count(lanes.mask)}
    else:
        active = np.broadcast_to(lanes.mask, lanes.shape)
        named = Counter(np.broadcast_to(affine.dense(index), active.shape)[active].tolist())
    blocks = lanes.axes[BLOCK].extent
    return [
        ((barrier.buffer, at), threads // blocks, machine.load(barrier.buffer, [at]).item(0))
        for at, threads in named.items()
    ]


def _block_until(machine: Evaluator, ready: Callable[[], bool], barrier: str) -> None:
    place = machine.location
    message = f"the wait for {barrier} never ends"
    strands.wait_until(ready, lambda: DEADLOCK.at(message, place.file, place.line))


def arrive(machine: Evaluator, node: Any) -> None:
    for key, threads, _ in _mbarrier(machine, node.operands[0]):
        machine.arrivals[key] += threads


def wait(machine: Evaluator, node: Any) -> None:
    """Until the phase of the given parity is over."""
    barriers = _mbarrier(machine, node.operands[0])
    parity = machine.lanes.greatest(machine.integer(node.operands[1])) % 2

    def ready() -> bool:
        return all(machine.arrivals[key] // count % 2 != parity for key, _, count in barriers)

    _block_until(machine, ready, f"`{node.operands[0].buffer.name}`")


def signal(machine: Evaluator, node: Any) -> tuple[int, int]:
    """Arrive at a numbered barrier. Gives its number, and the arrivals that end this phase."""
    lanes = machine.lanes
    number, count = (lanes.greatest(machine.integer(each)) for each in node.operands)
    end = (machine.arrivals[number] // count + 1) * count
    machine.arrivals[number] += lanes.count(lanes.mask) // lanes.axes[BLOCK].extent
    return number, end


def sync(machine: Evaluator, node: Any) -> None:
    """Threads that run in step need no barrier. Those in separate strands do."""
    if node.operands and machine.divergent:
        number, end = signal(machine, node)
        _block_until(machine, lambda: machine.arrivals[number] >= end, f"barrier {number}")


def until(machine: Evaluator, node: Any) -> None:
    """Let the other statements of a "turns" block run, until the condition holds."""

    def ready() -> bool:
        return both(machine.lanes.mask, inverse(machine.condition(node.operands[0]))) is False

    _block_until(machine, ready, node.attributes["what"])


def require(machine: Evaluator, node: Any) -> None:
    if both(machine.lanes.mask, inverse(machine.condition(node.operands[0]))) is not False:
        machine.fail(FAILED_ASSERTION, node.attributes["message"])


OPERATIONS: dict[str, Callable[[Evaluator, ir.TileOp], Any]] = {
    "copy": copy,
    "fill": fill,
    "reduce": reduce,
    "scan": scan,
    "gemm": gemm,
    "atomic": atomic,
    "shuffle": shuffle,
    "ballot": ballot,
    "random": random,
    "assert": require,
    "arrive": arrive,
    "wait": wait,
    "signal": signal,
    "sync": sync,
    "until": until,
    # The plan runs such a grid as one batch, so its blocks are in step already.
    "sync_grid": lambda machine, node: None,
}
