"""Probes for the Ascend 950: of its DMAs, its threads' arithmetic and its products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tileops.ascend.table import DEPTH_UNITS
from tileops.port.probe.forms import RUN_TIME_SIZES, operation_form
from tileops.port.probe.questions import Case, Probe, Values, probe
from tileops.port.probe.speeds import launches, timed

_Case = partial(Case, dialect="ascend")
_STORED = ("float16", "bfloat16", "float8_e4m3fn", "int8", "uint8", "int16", "int32", "int64")
# By IR name: how a thread writes it of `u` and `v`, its values and its tolerance.
_OF_FLOATS: dict[str, tuple[str, Values, float]] = {
    "add": ("u + v", "special", 0),
    "sub": ("u - v", "ordinary", 0),
    "mul": ("u * v", "special", 0),
    "div": ("u / v", "positive", 1e-6),
    "abs": ("T.abs(u)", "special", 0),
    "exp": ("T.exp(u)", "ordinary", 1e-5),
    "log": ("T.log(u)", "positive", 1e-5),
    "sqrt": ("T.sqrt(u)", "positive", 1e-6),
    "isnan": ("T.Select(T.isnan(u), v, u)", "special", 0),
    "lt": ("T.Select(u < v, u, v)", "special", 0),
    "le": ("T.Select(u <= v, u, v)", "special", 0),
    "eq": ("T.Select(u == v, u, T.float32(2))", "special", 0),
    "reinterpret": ('T.reinterpret(T.reinterpret(u, "int32") ^ 1, "float32")', "ordinary", 0),
}
_OF_INTEGERS = {
    "add": "u + v",
    "mul": "u * v",
    "bitwise_and": "u & v",
    "bitwise_or": "u | v",
    "bitwise_xor": "u ^ v",
    "shift_left": "u << v",
    "shift_right": "(u * 99) >> v",
}


def _threads(form: str, value: str, given: str, made: str = "", **options: Any) -> Case:
    body = f"""
        T.copy(x, a)
        T.copy(w, b)
        with T.SimtVF(threads=256):
            for i in T.Parallel(512, coalesced_width=1):
                u = a[i]
                v = b[i]
                c[i] = {value}
        T.copy(c, y)
    """
    made = made or given
    tensors, tiles = (
        f"{u}:{given}[512] {v}:{given}[512] {result}:{made}[512]" for u, v, result in ("xwy", "abc")
    )
    return _Case(form, body, tensors, tiles, **options)


def _arithmetic() -> Iterator[Probe]:
    for op, (value, values, tolerance) in _OF_FLOATS.items():
        case = _threads(f"{op} float32", value, "float32", values=values, tolerance=tolerance)
        yield probe(f"float-{op}", f"What does a thread give for `{value}`?", case)
    for op, value in _OF_INTEGERS.items():
        cases = (_threads(f"{op} {t}", value, t, values="shifts") for t in ("int32", "int64"))
        yield probe(f"integer-{op}", f"What does a thread give for `{value}`?", *cases)
    for dtype in _STORED:
        cases = (
            _threads(f"cast {given} to {made}", f'T.cast(u, "{made}")', given, made, values=values)
            for values in ["positive" if dtype == "uint8" else "ordinary"]
            for given, made in (("float32", dtype), (dtype, "float32"))
        )
        yield probe(f"cast-{dtype}", f"How do threads convert to and from {dtype}?", *cases)


def _dma(
    form: str, box: str, shape: str, tile: str, held: str = "a", dtype: str = "float32"
) -> Case:
    body = f"T.copy(x[{box}], {held})\nT.copy({held}, y[{box}])"
    return _Case(form, body, f"x:{dtype}[{shape}] y:{dtype}[{shape}]", f"a:{dtype}[{tile}]")


def _product(form: str, dtype: str, rows: int = 32, stored: str = "", turned: bool = False) -> Case:
    total = "int32" if dtype == "int8" else "float32"
    body = f"""
        a = T.alloc_l1(({rows}, 64), "{dtype}")
        b = T.alloc_l1((48, 64), "{dtype}")
        total = T.alloc_l0c(({rows}, 48), "{total}")
        for step in T.Pipelined(3, num_stages=2):
            T.copy(x[step, 0:{rows}, 0:64], a)
            T.copy(w[step, 0:{"64, 0:48" if turned else "48, 0:64"}], b, transpose={turned})
            T.gemm(a, b, total, transpose_B=True, clear_accum=step < 1)
        T.copy(total, y)
    """
    right = "64,48" if turned else "48,64"
    tensors = f"x:{dtype}[3,{rows},64] w:{dtype}[3,{right}] y:{stored or total}[{rows},48]"
    return _Case(form, body, tensors, "", tolerance=1e-2 if stored else 1e-5)


def _reads(trips: int, length: int, blocks: int = 1) -> Case:
    body = f"""
        for step in T.Pipelined({trips}, num_stages=2):
            T.copy(x[cid, step, 0:{length}], a)
            T.copy(a[0:8], y[cid, step, 0:8])
    """
    tensors = f"x:float32[{blocks},{trips},{length}] y:float32[{blocks},{trips},8]"
    return _Case("", body, tensors, f"a:float32[{length}]", blocks)


def _sums(trips: int) -> Case:
    body = f"""
        T.copy(x, a)
        T.copy(y, b)
        for step in T.serial({trips}):
            with T.SimtVF(threads=1024):
                for i in T.Parallel(8192):
                    b[i] = b[i] + a[i]
        T.copy(b, y)
    """
    return _Case("", body, "x:float32[8192] y:float32[8192]", "a:float32[8192] b:float32[8192]")


def _products(trips: int) -> Case:
    body = f"""
        a = T.alloc_l1((256, 256), "float16")
        total = T.alloc_l0c((256, 256), "float32")
        T.copy(x, a)
        for step in T.serial({trips}):
            T.gemm(a, a, total, transpose_B=True, clear_accum=step < 1)
        T.copy(total, y)
    """
    return _Case("", body, "x:float16[256,256] y:float32[256,256]", "")


_STREAM = """
    for step in T.Pipelined(6, num_stages=2):
        T.copy(x[step * 4 + cid, 0:2048], a)
        with T.SimtVF(threads=1024):
            for i in T.Parallel(2048):
                b[i] = a[i] * a[i]
        T.copy(b, y[step * 4 + cid, 0:2048])
"""
_EXCHANGE = """
    T.copy(x, a)
    with T.SimtVF(threads=512):
        for i, j in T.Parallel(8, 64, coalesced_width=1):
            b[i, j] = a[7 - i, 63 - j]
        T.sync_threads()
        for i, j in T.Parallel(8, 64, coalesced_width=1):
            a[i, j] = b[i, j] - b[7 - i, j]
    T.copy(a, y)
"""
_GATHER = """
    with T.SimtVF(threads=512):
        for i, j in T.Parallel(8, 64, coalesced_width=1):
            b[i, j] = x[j % 8, i * 7]
    T.copy(b, y)
"""

# fmt: off
_PROBES = (
    *_arithmetic(),
    probe("dma", "Does a DMA move each dtype as it is?",
        *(_dma(f"dma global to shared {t}", "0:512", "512", "512", dtype=t)
          for t in ("float32", *_STORED))),
    probe("dma-strided", "Does a DMA step over the rest of each row?",
        _dma("a copy with one strided axis", "0:8, 16:48", "8,64", "8,32")),
    probe("dma-unaligned", "Does a DMA leave alone what follows rows of an odd length?",
        _dma("a copy of unaligned rows", "0:7, 3:40", "7,64", "7,40", "a[0:7, 0:37]")),
    probe("dma-run-time", "Does a DMA take its length at run time?",
        _dma(RUN_TIME_SIZES, "0:n, 0:64", "n,64", "8,64", "a[0:n, 0:64]")),
    probe("pipeline", "Are DMAs and threads kept in order when a loop overlaps them?",
        _Case("a loop with two buffers", _STREAM, "x:float32[24,2048] y:float32[24,2048]",
              "a:float32[2048] b:float32[2048]", grid=4)),
    probe("barrier", "Do threads see one another's stores after a barrier?",
        _Case("a barrier", _EXCHANGE)),
    probe("gather", "Do threads read a tensor's elements?",
        _Case("an element of a tensor", _GATHER)),
    *(probe(f"gemm-{dtype}", f"Does the cube unit multiply {dtype} without loss?",
        _product(operation_form("gemm", dtype), dtype)) for dtype in DEPTH_UNITS),
    probe("gemm-turned", "Does a DMA turn an operand on its way to L1?",
        _product("a transposed dma", "float16", turned=True)),
    probe("gemm-ragged", "Is a product of 7 rows right?",
        _product("a product of ragged tiles", "float16", rows=7)),
    probe("gemm-stored", "How is a product rounded as it is stored?",
        *(_product(f"dma l0c to global {t}", t, stored=t) for t in ("float16", "bfloat16"))),
    timed("launch", "launch", "What does a further launch cost, with TileLang's launcher?",
        lambda count: replace(launches(count), dialect="ascend"), 1, 21),
    timed("memory", "memory_bytes", "How fast do all cores read memory?",
        lambda trips: _reads(trips, 12288, 64), 80, 320),
    timed("core", "core_bytes", "How fast does one core read memory?",
        lambda trips: _reads(trips, 12288), 64, 576),
    timed("threads", "cycles", "How fast do threads add long tiles?", _sums, 100, 1100),
    timed("cube", "cycles", "How fast does a cube core multiply halves?", _products, 20, 220),
)
# fmt: on
FOR_950 = tuple(replace(each, name=f"950-{each.name}") for each in _PROBES)
