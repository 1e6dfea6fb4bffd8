"""Flags and barriers, and the scheduler that interleaves the cores that wait on them.

The pipes of one core run in program order here, so a flag must be set before it is waited for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tileops import ir
from tileops.npuir import codes
from tileops.npuir.findings import fail, finding
from tileops.npuir.machine.frame import Frame
from tileops.npuir.table import FLAG_IDS
from tileops.npuir.targets import VECTOR_CORES_PER_CUBE
from tileops.npuir.units import flag_of

# The operations that make one core wait for another.
BETWEEN_CORES = frozenset({"sync_block_wait", "block_barrier", "subblock_barrier"})

_VECTOR_CORES = range(VECTOR_CORES_PER_CUBE)


class Wait(NamedTuple):
    is_over: Callable[[], bool]
    what: str
    location: ir.Location


def synchronise(frame: Frame, op: ir.TileOp) -> Iterator[Wait]:
    if op.op == "pipe_barrier":
        return
    signals, ordering, core = frame.device.signals, frame.device.ordering, frame.core

    def reach(key: Any, count: int, what: str) -> Iterator[Wait]:
        if signals[key] < count:
            yield Wait(lambda: signals[key] >= count, what, op.location)

    for part, (flag,) in frame.agreeing([flag_of(op)]):
        if flag not in FLAG_IDS:
            frame.report(codes.NO_SUCH_FLAG, f"the id {flag} is out of range.")
        for position in range(part.group.start, part.group.stop):
            block = part.group.origin + position
            here = (block, core.kind, core.index)
            links = _VECTOR_CORES if core.kind == "Cube" else (core.index,)
            match op.op:
                case "set_flag":
                    signals[here, frame.pipe, op.attributes["other"], flag] += 1
                case "wait_flag":
                    key = (here, op.attributes["other"], frame.pipe, flag)
                    yield from reach(key, 1, f"event {flag} from {op.attributes['other']}")
                    signals[key] -= 1
                case "sync_block_set":
                    channels = [(block, core.kind, link, flag) for link in links]
                    signals.update(channels)
                    ordering.send(here, channels)
                case "sync_block_wait":
                    sender = "Vector" if core.kind == "Cube" else "Cube"
                    for link in links:
                        what = f"flag {flag} from a {sender.lower()} core"
                        yield from reach((block, sender, link, flag), 1, what)
                        signals[block, sender, link, flag] -= 1
                        ordering.receive(here, (block, sender, link, flag))
                case _:
                    whole_grid = op.op == "block_barrier"
                    barrier = (op.op, core.kind, flag, None if whole_grid else block)
                    members = VECTOR_CORES_PER_CUBE if core.kind == "Vector" else 1
                    members *= frame.device.blocks if whole_grid else 1
                    signals.update((barrier, (barrier, here)))
                    if whole_grid and signals[barrier] % members == 0:
                        for tensor in frame.device.tensors.values():
                            tensor.settle()
                    twin = (block, core.kind, 1 - core.index)
                    ordering.send(here, [(barrier, twin)])
                    yield from reach(barrier, signals[barrier, here] * members, f"barrier {flag}")
                    ordering.receive(here, (barrier, here))


def interleave(cores: Iterable[Iterator[Wait]]) -> None:
    """Run each core until it waits, and come back to it when its wait is over."""
    waiting = [(core, wait) for core in cores if (wait := next(core, None))]
    while waiting:
        if not any(wait.is_over() for _, wait in waiting):
            _, stuck = waiting[0]
            message = f"the wait for {stuck.what} never ends."
            fail(finding(codes.NEVER_SIGNALLED, message, stuck.location))
        resumed = ((core, next(core, None) if wait.is_over() else wait) for core, wait in waiting)
        waiting = [(core, wait) for core, wait in resumed if wait]
