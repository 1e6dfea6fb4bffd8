"""Probes of the cost model. Two kernels differ in one kind of work, so the launcher cancels out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tileops.port.probe.questions import Case, Probe, Turn

# A multiple of every chip's count of vector cores.
_BLOCKS = 240


def timed(
    name: str, constant: str, question: str, case: Callable[[int], Case], *sizes: int
) -> Probe:
    cases = tuple(replace(case(size), name="timed") for size in sizes)
    return Probe(f"speed-{name}", question, cases, Turn.TIMED, constant)


def _blocks(count: int) -> Case:
    body = "T.copy(x[cid, 0:8], a)\nT.copy(a, y[cid, 0:8])"
    return Case("", body, f"x:float32[{count},8] y:float32[{count},8]", "a:float32[8]", count)


def launches(count: int) -> Case:
    host = f"return lambda x, y: [launch(x, y) for _ in range({count})]"
    return replace(_blocks(1), host=host)


def _reads(trips: int, length: int, blocks: int = 1) -> Case:
    body = f"""
        T.copy(y[cid, 0:{length}], b)
        for step in T.serial({trips}):
            T.copy(x[cid, step, 0:{length}], a)
            T.vmax(b, a, b)
        T.copy(b, y[cid, 0:{length}])
    """
    tensors = f"x:float32[{blocks},{trips},{length}] y:float32[{blocks},{length}]"
    return Case("", body, tensors, f"a:float32[{length}] b:float32[{length}]", blocks)


def _writes(trips: int) -> Case:
    body = f"""
        T.copy(x, a)
        for step in T.serial({trips}):
            T.copy(a, y[cid, step, 0:15360])
    """
    tensors = f"x:float32[15360] y:float32[{_BLOCKS},{trips},15360]"
    return Case("", body, tensors, "a:float32[15360]", _BLOCKS)


def _repeated(trips: int, length: int, statement: str) -> Case:
    loop = f"for step in T.serial({trips}):\n    {statement}"
    body = f"T.copy(x, a)\nT.copy(y, b)\n{loop}\nT.copy(b, y)"
    shape = f"float32[{length}]"
    return Case("", body, f"x:{shape} y:{shape}", f"a:{shape} b:{shape}")


def _products(trips: int) -> Case:
    body = f"""
        T.copy(x, a)
        T.copy(w, b)
        for step in T.serial({trips}):
            T.gemm(a, b, total, initC=step < 1)
        T.copy(total, y)
    """
    tensors = "x:float16[128,256] w:float16[256,256] y:float32[128,256]"
    return Case("", body, tensors, "a:float16[128,256] b:float16[256,256] total:float32[128,256]")


def _staged(tiles: int) -> Case:
    result = "ab"[tiles - 1]
    body = f"""
        for step in T.serial(1000):
            T.copy(x[step, 0:2048], a)
            T.vdiv(a, a, c)
            T.vdiv(c, a, c)
            T.vdiv(c, a, c)
            T.vdiv(c, a, c)
            T.vdiv(c, a, {result})
            T.copy({result}, y[step, 0:2048])
    """
    held = " ".join(f"{name}:float32[2048]" for name in dict.fromkeys(f"ac{result}"))
    return Case("", body, "x:float32[1000,2048] y:float32[1000,2048]", held)


# fmt: off
SPEEDS = (
    timed("launch", "launch", "What does a further launch cost, with the fork's launcher?",
        launches, 1, 21),
    timed("block", "block", "What does a further block on a core cost?",
        _blocks, _BLOCKS, 21 * _BLOCKS),
    timed("memory", "memory_bytes", "How fast do all cores read memory?",
        lambda trips: _reads(trips, 12288, _BLOCKS), 20, 80),
    timed("l2", "l2_bytes", "How much of a long write does L2 absorb?", _writes, 4, 32),
    timed("core", "core_bytes", "How fast does one core read memory?",
        lambda trips: _reads(trips, 12288), 64, 576),
    timed("wait", "wait", "How long does a short load wait for memory?",
        lambda trips: _reads(trips, 32), 100, 1100),
    timed("issue", "issue_cycles", "How long does a vector instruction take to issue?",
        lambda trips: _repeated(trips, 64, "T.vadd(b, a, b)"), 1000, 11000),
    timed("vector", "cycles", "How fast does the vector unit add long tiles?",
        lambda trips: _repeated(trips, 12288, "T.vadd(b, a, b)"), 100, 1100),
    timed("scalar", "scalar_cycles", "How long does the scalar unit take for an element?",
        lambda trips: _repeated(trips, 16384, "b[step] = b[step] + a[step]"), 1024, 16384),
    timed("cube", "cycles", "How fast does a cube core multiply halves?", _products, 20, 220),
    timed("shared-tile", "wait", "What does it cost if a loop's output shares its input's tile?",
        _staged, 2, 1),
)
# fmt: on
