"""`T.copy`, in the four forms that the fork gives it."""

from __future__ import annotations

from tileops import ir
from tileops.hivm.builder import Memref, Shaped, Value, typed
from tileops.hivm.tiles import Box, Tiles


def copy(tiles: Tiles, source: ir.Region, destination: ir.Region) -> None:
    origin, target = tiles.values[source.buffer], tiles.values[destination.buffer]
    taken, filled = tiles.box(source), tiles.box(destination)
    rank = min(len(taken.sizes), len(filled.sizes))
    if not _alike(taken, filled, rank):
        rank = 1
    if target.is_tensor:
        part = (
            tiles.cut(origin, taken, rank)
            if origin.is_tensor
            else _load(tiles, origin, taken, target, filled)
        )
        tiles.values[destination.buffer] = _place(tiles, part, target, filled)
    elif origin.is_tensor:
        part = tiles.cut(_converted(tiles, origin, target), taken, rank)
        view = tiles.cut(target, filled, len(part.shaped.shape))
        signature = f"({part.type}, {view.type}) -> ()"
        tiles.builder.emit(
            f"bufferization.materialize_in_destination {part} in writable {view} : {signature}"
        )
    else:
        _move(tiles, tiles.cut(origin, taken, rank), tiles.cut(target, filled, rank))


def _alike(left: Box, right: Box, rank: int) -> bool:
    units = ([box.sizes[axis] == 1 for axis in box.axes(rank)] for box in (left, right))
    return next(units) == next(units)


def _move(tiles: Tiles, source: Value, destination: Value) -> None:
    tiles.builder.emit(f"memref.copy {source}, {destination} : {source.type} to {destination.type}")


def _load(tiles: Tiles, origin: Value, taken: Box, target: Value, filled: Box) -> Value:
    """Global memory reaches a tensor through a buffer of its own, which has no unit axes."""
    sizes = [filled.sizes[axis] for axis in filled.axes(1)]
    bounds = [target.shaped.shape[axis] for axis in filled.axes(1)]
    shape = tuple(
        size if isinstance(size, int) else bound for size, bound in zip(sizes, bounds, strict=True)
    )
    kind = Memref(shape, origin.shaped.element)
    view = tiles.cut(origin, taken, len(shape))
    staged = tiles.cut(
        tiles.builder.define(f"memref.alloc() : {kind}", kind), Box([0] * len(shape), sizes)
    )
    _move(tiles, view, staged)
    text = f"bufferization.to_tensor {staged} restrict : {staged.type}"
    return tiles.builder.define(text, Shaped(staged.shaped.shape, kind.element))


def _place(tiles: Tiles, part: Value, target: Value, filled: Box) -> Value:
    """`target` with `part` in it. A cast is made on the whole tile, whose other lanes it loses."""
    if part.shaped.shape == target.shaped.shape:
        return _converted(tiles, part, target)
    if part.shaped.element == target.shaped.element:
        return tiles.insert(part, target, filled)
    shadow = tiles.empty(target.shaped.shape, part.shaped.element)
    return _converted(tiles, tiles.insert(part, shadow, filled), target)


def _converted(tiles: Tiles, tensor: Value, like: Value) -> Value:
    if tensor.shaped.element == like.shaped.element:
        return tensor
    output = tiles.empty(tensor.shaped.shape, like.shaped.element)
    return tiles.apply(
        lambda out: f"hivm.hir.vcast ins({typed(tensor)}) outs({typed(out)})", output
    )
