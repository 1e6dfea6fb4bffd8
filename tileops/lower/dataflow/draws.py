"""Random numbers as a hash of the seed and of the place where each is drawn.

A draw then depends on no other, so any order of work gives the same ones. They are not cuRAND's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tileops import ir

# The indices around a statement with their extents, the slowest first.
Digits = Sequence[tuple[ir.Expr, ir.Expr]]
# The shifts and the multipliers that end MurmurHash3: every bit changes every other by even odds.
_STEPS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))
# Its multiples lie far apart, so that no other statement has a draw's key under a nearby seed.
_GOLDEN = 0x9E3779B9
_PRECISION = 24


def with_draws(kernel: ir.Kernel) -> ir.Kernel:
    draws = [
        each for each in ir.walk(kernel) if isinstance(each, ir.TileOp) and each.op == "random"
    ]

    def body(statements: ir.Body, digits: Digits, threads: Digits) -> Iterator[ir.Stmt]:
        for each in statements:
            if isinstance(each, ir.TileOp) and each in draws:
                yield from _drawn(each, draws.index(each), [*digits, *threads])
            else:
                yield inside(each, digits, threads)

    def inside(node: ir.Stmt, digits: Digits, threads: Digits) -> ir.Stmt:
        match node:
            case ir.Launch(blocks, grid):
                digits = [*zip(blocks, grid, strict=False)][::-1]
                threads = [*zip(node.thread_vars, map(ir.const, node.threads), strict=False)][::-1]
            case ir.Parallel(variables, extents) if ir.static_shape(extents):
                digits, threads = [*digits, *zip(variables, extents, strict=True)], ()
            case ir.For(var, start, stop) if ir.as_int(count := ir.build.difference(stop, start)):
                digits = [*digits, (ir.call("sub", var, start), count)]
            case ir.Parallel() | ir.For() | ir.While():
                return node
        suites: dict[str, Any] = {
            name: (*body(suite, digits, threads),)
            for name, suite in vars(node).items()
            if name in ir.SUITES
        }
        return replace(node, **suites)

    return replace(kernel, body=(*body(kernel.body, (), ()),)) if draws else kernel


def _drawn(draw: ir.TileOp, number: int, digits: Digits) -> list[ir.Stmt]:
    """Uniform in (0, 1]. Each word of the key, and the place, goes through a round of its own."""
    lets: list[ir.Stmt] = []

    def mixed(word: ir.Expr, other: ir.Expr) -> ir.Expr:
        word = ir.call("add", ir.cast(word, "uint32"), ir.cast(other, "uint32"))
        for shift, factor in _STEPS:
            lets.append(ir.Let(name := ir.Var("hash", "uint32"), word, location=draw.location))
            folded = ir.call("bitwise_xor", name, ir.call("shift_right", name, shift))
            word = ir.call("mul", folded, ir.const(factor, "uint32"))
        return word

    place: ir.Expr = ir.const(0, "int64")
    for index, extent in digits:
        place = ir.call("add", ir.call("mul", place, extent), index)
    key: ir.Expr = ir.const((number + 1) * _GOLDEN % 2**32, "uint32")
    parts = [ir.cast(each, "int64") for each in draw.operands if isinstance(each, ir.Expr)]
    for part in parts:
        key = mixed(mixed(key, part), ir.call("shift_right", part, 32))
    # With the key in one round only, two seeds would give the same numbers at shifted places.
    bits = mixed(mixed(place, key), mixed(key, ir.call("shift_right", place, 32)))
    count = ir.cast(ir.cast(ir.call("shift_right", bits, 32 - _PRECISION), "int32"), "float32")
    assert draw.result
    value = ir.call("mul", ir.call("add", count, 1.0), 2.0**-_PRECISION)
    return [*lets, ir.Let(draw.result, value, location=draw.location)]
