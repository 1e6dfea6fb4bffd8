"""Small kernels as users write them. Each lowers to its original's result, or is refused."""

import textwrap

import pytest
import torch

from tests.lower.running import outcome, small_integers, trace

COLUMNS = "for j in T.Parallel(20):\n    "
STEPS = "for j in T.serial(20):\n    "
REDUCED = (
    COLUMNS + "held[j] = x[row, j] * 67\n"
    "one = T.alloc_fragment((1,), held.dtype)\n"
    "T.reduce_{}(held, one, dim=0)\n"
    "y[row, 0] = one[0] // 3"
)


def kernel_text(body, x="float32", y="float32", threads=1):
    return f"""
def main(x: T.Tensor((3, 20), "{x}"), y: T.Tensor((3, 20), "{y}")):
    with T.Kernel(3, threads={threads}) as row:
        tx = T.get_thread_binding()
        n = T.alloc_var("int32", init=0)
        v = T.alloc_var("{y}", init=0)
        held = T.alloc_shared((20,), "{y}")
{textwrap.indent(body, " " * 8)}
"""


def each(expression, x="float32", y=None):
    """`a` is an element, and `b` its mirror image in the row."""
    return f"{COLUMNS}a, b = x[row, j], x[row, 19 - j]\n    y[row, j] = {expression}", x, y or x


LOWERED = {
    "a thread's variable that each iteration starts afresh": (
        COLUMNS + "v = 0\n    for k in T.serial(T.min(j // 3, 9)):\n        v += x[row, k]\n"
        "    y[row, j] = v",
    ),
    "exclusive scan": (STEPS + "y[row, j] = v\n    v += x[row, j]",),
    "scan from the end": (STEPS + "v += x[row, 19 - j]\n    y[row, 19 - j] = v",),
    "scan that restarts": (
        STEPS + "v = T.if_then_else(x[row, j] < 0, 0.0, v + 1)\n    y[row, j] = v",
    ),
    "scan that wraps": (STEPS + "v += x[row, j] * T.int8(37)\n    y[row, j] = v", "int8", "int8"),
    "scan that rounds": (STEPS + "v += x[row, j] * 333\n    y[row, j] = v", "float32", "bfloat16"),
    "parity": (STEPS + "v = v != (x[row, j] > 0)\n    y[row, j] = v", "int32", "bool"),
    "hash": (STEPS + "v = v * 1000003 + x[row, j]\ny[row, 0] = v", "int64", "int64"),
    "unsigned hash": (
        STEPS + "v = (v ^ x[row, j]) * 16777619 ^ v >> 13\ny[row, 0] = v",
        "uint32",
        "uint32",
    ),
    "union of bits": (STEPS + "v = v | x[row, j] << 3\ny[row, 0] = v", "uint32", "uint32"),
    "largest unsigned": (STEPS + "v = T.max(v, x[row, j])\ny[row, 0] = v", "uint32", "uint32"),
    "last maximum": (
        STEPS + "if x[row, j] >= v:\n        v = x[row, j]\n        n = j\ny[row, 0] = n",
    ),
    "argmax by its index": (STEPS + "if x[row, j] > x[row, n]:\n        n = j\ny[row, 0] = n",),
    "last positive": (STEPS + "if x[row, j] > 0:\n        n = j\ny[row, 0] = x[row, n]",),
    "store at the first match": (
        STEPS + "if x[row, j] > 3:\n        y[row, j] = 9\n        T.loop_break()",
    ),
    "longest run": (
        STEPS + "n = T.if_then_else(x[row, j] > 0, n + 1, 0)\n    v = T.max(v, n)\ny[row, 0] = v",
    ),
    "length from data": (
        "for j in T.serial(T.min(x[row, 0] * 4, 20)):\n    y[row, j] = j",
        "int32",
    ),
    "pointer chase": (STEPS + "n = (n + x[row, n]) % 20\n    y[row, j] = n", "int32"),
    "bisection": (
        "for s in T.serial(4):\n"
        "    if x[row, n + (8 >> s)] < 1:\n"
        "        n += 8 >> s\n"
        "y[row, 0] = n",
    ),
    "gather by a count": (
        STEPS + "y[row, j] = x[row, n]\n    n += T.cast(x[row, j] > 0, 'int32')",
    ),
    "one hot": ("y[row, x[row, 0] + 4] = 1", "int64"),
    "sort by rank": (
        COLUMNS + "rank = T.alloc_var('int32', init=0)\n    for k in T.serial(20):\n"
        "        if x[row, k] < x[row, j] or (x[row, k] == x[row, j] and k < j):\n"
        "            rank += 1\n    y[row, rank] = x[row, j]",
    ),
    "histogram on chip": (
        "T.clear(held)\n"
        "for j in T.serial(6):\n"
        "    held[x[row, j] + 4] += 1\n"
        "T.copy(held, y[row, :])",
        "int32",
    ),
    "compaction on chip": (
        "T.clear(held)\n"
        + STEPS
        + "if x[row, j] > 0:\n        held[n] = x[row, j]\n        n += 1\nT.copy(held, y[row, :])",
    ),
    "scan on chip": (
        "T.copy(x[row, :], held)\n"
        "for j in T.serial(1, 20):\n"
        "    held[j] += held[j - 1]\n"
        "T.copy(held, y[row, :])",
    ),
    "reversal on chip": (
        "T.copy(x[row, :], held)\n"
        "for j in T.serial(10):\n"
        "    t = held[j]\n"
        "    held[j] = held[19 - j]\n"
        "    held[19 - j] = t\n"
        "T.copy(held, y[row, :])",
    ),
    "rotation": (COLUMNS + "y[row, (j + 7) % 20] = x[row, j]",),
    "permutation": (COLUMNS + "y[row, j * 3 % 20] = x[row, j]",),
    "neighbours swapped": (COLUMNS + "y[row, j ^ 1] = x[row, j]",),
    "every third": ("for j in T.serial(1, 20, 3):\n    y[row, j] = x[row, j - 1]",),
    "interleaved": (
        "for j in T.Parallel(10):\n"
        "    y[row, 2 * j] = x[row, j]\n"
        "    y[row, 2 * j + 1] = x[row, j + 10]",
    ),
    "stencil": each("x[row, j - 1] - 2 * a + x[row, T.min(j + 1, 19)]"),
    "triangle": ("for j in T.serial(row * 5 + 1):\n    y[row, j] = x[row, row * 5 - j]",),
    "clamped threads": ("j = T.min(tx, 19)\ny[row, j] = x[row, j] * 2", "float32", "float32", 32),
    "masked update": (COLUMNS + "if x[row, j] > 0:\n        y[row, j] -= x[row, j]",),
    "tensors swapped": (COLUMNS + "t = x[row, j]\n    x[row, j] = y[row, j]\n    y[row, j] = t",),
    "default, then a choice": (
        COLUMNS + "y[row, j] = 0\n    if x[row, j] > 0:\n        y[row, j] = x[row, j]",
    ),
    "sum in its output": ("y[row, 0] = 0\n" + STEPS + "y[row, 0] += x[row, j]",),
    "written, then scaled": (COLUMNS + "y[row, j] = x[row, j]\n" + COLUMNS + "y[row, j] *= 3",),
    "byte in a float's bits": each(
        "T.reinterpret(T.cast(a, 'int32') + 0x4B400000, 'float32')", "int8", "float32"
    ),
    "largest byte": (REDUCED.format("max"), "int32", "uint8"),
    "least word": (REDUCED.format("min"), "int32", "uint32"),
    "sum of bytes": (REDUCED.format("sum"), "float32", "int8"),
    "sum of halves": (REDUCED.format("sum"), "float32", "bfloat16"),
    "largest size": (REDUCED.format("absmax"), "int8", "int16"),
    "copy that converts": (
        "T.copy(x[row, :], held)\nT.copy(held, y[row, :])",
        "uint32",
        "bfloat16",
    ),
    "one element of a scan": (
        "T.copy(x[row, :], held)\nT.cumsum(held, dim=0)\ny[row, 0] = held[5]",
    ),
    "one step of a recurrence": (
        STEPS + "v = x[row, j] - v\n    held[j] = v\ny[row, 0] = held[5]",
    ),
    "differences of a scan": (
        "T.copy(x[row, :], held)\nT.cumsum(held, dim=0)\n"
        + COLUMNS
        + "y[row, j] = held[j] - T.if_then_else(j < 3, 0.0, held[T.max(j - 3, 0)])",
    ),
    "scan read backwards": (
        STEPS + "v += x[row, j]\n    held[j] = v\n" + COLUMNS + "y[row, j] = held[19 - j]",
    ),
    "half of a scan": (STEPS + "v += x[row, j]\n    if j < 7:\n        y[row, j] = v",),
    "scan read where data says": (
        STEPS + "v += x[row, j]\n    held[j] = v\ny[row, 0] = held[x[row, 0] + 4]",
        "int32",
    ),
    "loop that may be empty": (
        "for j in T.serial(x[row, 0], 3):\n    v += x[row, j + 4]\ny[row, 0] = v",
        "int8",
    ),
    "loop that shrinks": ("for j in T.serial(2 - row * 2):\n    v += x[row, j]\ny[row, 0] = v",),
    "sum of what follows": (
        COLUMNS + "rest = T.alloc_var('float32', init=0.0)\n    for k in T.serial(j + 1, 20):\n"
        "        rest += x[row, k]\n    y[row, j] = rest",
    ),
    "first of a later range": (
        "for j in T.serial(5, 20):\n"
        "    if x[row, j] < -2:\n"
        "        n = j\n"
        "        T.loop_break()\n"
        "y[row, 0] = n",
    ),
    "value before the loop": ("t = v\n" + STEPS + "v = x[row, j]\ny[row, 0] = v + t",),
    "infinite half": each("a / T.float16(0)", "float16", "int64"),
    "floor division": each("a // (b * 2 + 1) * 100 + a % (b * 2 + 1)", "int32"),
    "truncation": each("T.truncdiv(a, b * 2 + 1) * 100 + T.truncmod(a, 3)", "int64"),
    "negative indices": each(
        "(j - 7) // 3 + (j - 7) % -3 * 10 + T.truncdiv(j - 7, 2) * 100", "int32"
    ),
    "floored floats": each("a % 3.0 + T.floor(a / 3.0) * 10"),
    "bytes": each("T.abs(a * T.int8(32)) // T.int8(3) - (-b >> 1)", "int8"),
    "unsigned bytes": each("T.max(a - b, ~a) >> 1", "uint8", "int32"),
    "unsigned division": each("a // T.uint32(7) + b % T.uint32(10)", "uint32", "float32"),
    "bits counted": each("T.popcount(a) * 100 + T.popcount(T.cast(b, 'uint8'))", "int32"),
    "unsigned bits": each("T.reinterpret(T.reinterpret(a, 'uint32') >> 1, 'int32')", "int32"),
    "flags": each("(a ^ b) | (a & ~b)", "bool"),
    "flags counted": each("T.cast(a, 'int8') + T.cast(a < b, 'int8') - 1", "bool", "int8"),
    "saturation": each(
        "T.cast(a * 1e9, 'int32') // 2 + T.cast(T.float32(3e9), 'int32')", "float32", "int64"
    ),
    "saturation at zero": each("a * 2e9", "float32", "uint32"),
    "roundings": each("T.round(a / 2) + T.ceil(b / 3) * 10 + T.cast(a / 3, 'int8') * 100"),
    "not a number": each("a / b != a / b", "float32", "bool"),
    "half and back": each(
        "T.cast(T.cast(a + T.float16(4096), 'float32'), 'float16') - T.float16(4096)", "float16"
    ),
    "largest magnitude by its bits": (
        STEPS + "n = T.max(n, T.reinterpret(T.abs(x[row, j]), 'int32'))\n"
        "y[row, 0] = T.reinterpret(n, 'float32')",
    ),
    "address past 32 bits": each("x[row, a + 2**32] + x[row, a * 2**32 - a * 2**32 + 1]", "int64"),
    "index past 32 bits": (
        COLUMNS + "held[j] = x[row, j] * 2**32 + j\n" + COLUMNS + "y[row, j] = x[row, held[j]]",
        "int64",
        "int64",
    ),
    "compaction": (STEPS + "if x[row, j] > 0:\n        y[row, n] = x[row, j]\n        n += 1",),
    "scatter in order": (STEPS + "y[row, x[row, j] + 4] = j", "int32"),
    "shift in place": ("for j in T.serial(19):\n    y[row, j] = y[row, j + 1]",),
    "another thread's store": (
        "y[row, tx] = tx\nT.sync_threads()\nx[row, tx] = y[row, 19 - tx]",
        "float32",
        "float32",
        20,
    ),
    "ring": (STEPS + "y[row, j % 3] = x[row, j]",),
    "sum until a limit": (
        STEPS + "v += x[row, j]\n    if v > 5:\n        T.loop_break()\ny[row, 0] = v",
    ),
    "exponent bits": each("T.reinterpret(a, 'int32') >> 23", "float32", "int32"),
    "largest signed bits": (
        STEPS + "n = T.max(n, T.reinterpret(x[row, j], 'int32'))\n"
        "y[row, 0] = T.reinterpret(n, 'float32')",
    ),
}
REFUSED = {
    "uint64 division": each("a // T.uint64(7)", "uint64"),
}


@pytest.mark.parametrize("name", [*LOWERED, *REFUSED])
def test_kernel(name, tmp_path):
    kernel = trace(kernel_text(*(LOWERED | REFUSED)[name]), tmp_path)
    expected = "right" if name in LOWERED else "refused"
    assert outcome(kernel, small_integers(kernel), tmp_path) == expected


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("bool", True), ("uint8", 200), ("uint32", 2**32 - 5), ("int64", 2**40), ("bfloat16", 0.3)],
)
def test_scalar_argument(dtype, number, tmp_path):
    text = f"""
    def main(y: T.Tensor((20,), "float32"), number: T.{dtype}):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(20):
                y[j] = T.cast(number, "float32") * j
    """
    assert outcome(trace(text, tmp_path), [torch.zeros(20), number], tmp_path) == "right"
