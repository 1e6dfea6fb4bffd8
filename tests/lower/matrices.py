"""Seeded random GPU kernels that multiply matrices. A test may fix any of their choices by name."""

import math
import random
from dataclasses import dataclass, field
from itertools import accumulate

import torch

from tests.lower.generator import tensor, wide
from tests.lower.running import outcome, small_integers, trace

SIDES = (1, 5, 16, 24, 32, 47, 64, 70)
TILES = (16, 32)
HALVES = ("float16", "bfloat16")
FLAGS = (False, True)
LOWEST = '-T.infinity("float32")'


@dataclass
class Case:
    """`given` holds the arguments that small integers do not suit, as values or as edits."""

    text: str
    given: dict = field(default_factory=dict)
    tolerance: float = 0

    def arguments(self, kernel, seed):
        drawn = zip(kernel.params, small_integers(kernel, seed), strict=True)
        return [_argument(each, self.given.get(param.name)) for param, each in drawn]

    def outcome(self, folder, seed=0):
        kernel = trace(self.text, folder)
        return outcome(kernel, self.arguments(kernel, seed), folder, self.tolerance)


def _argument(drawn, given):
    if callable(given):
        return given(drawn)
    if isinstance(given, list):
        return torch.tensor(given, dtype=drawn.dtype)
    return drawn if given is None else given


class Choices(random.Random):
    fixed: dict

    def __call__(self, name, options):
        drawn = self.choice(options)
        return self.fixed.pop(name, drawn)


def case(family, seed=0, **fixed):
    pick = Choices(f"{family.__name__} {seed}")
    pick.fixed = fixed
    made = family(pick)
    assert not fixed, f"{family.__name__} has no such choice"
    return made


EPILOGUES = {
    "none": "total[i, j]",
    "bias": f"total[i, j] + {wide('bias[bx * {columns} + j]')}",
    "relu": f"T.max(total[i, j] - {wide('bias[bx * {columns} + j]')}, 0)",
    "residual": f"total[i, j] + 2 * {wide('c[bz, by * {rows} + i, bx * {columns} + j]')}",
    "triangle": "T.if_then_else(by * {rows} + i >= bx * {columns} + j, total[i, j], 0)",
}
OPERANDS = {
    "loaded": "left[i, j]",
    "shifted": "left[i, j] + 1",
    "rectified": "T.max(left[i, j], 0)",
    "checkered": "T.if_then_else((i + j + step) % 2 == 0, left[i, j], 0)",
}


def gemm(pick):
    batch, m, n, k = pick("batch", (1, 1, 3)), *(pick(name, SIDES) for name in "mnk")
    rows, columns, depth = (pick(name, TILES) for name in ("rows", "columns", "depth"))
    flip_a, flip_b, clears = (pick(name, FLAGS) for name in ("flip_a", "flip_b", "clears"))
    dtype = pick("dtype", (*HALVES, *HALVES, "float32", "int8"))
    summed = "int32" if dtype == "int8" else "float32"
    result = pick("result", (summed, summed if dtype == "int8" else dtype))
    operand = pick("operand", ("loaded", "loaded", *OPERANDS))
    epilogue, splits = pick("epilogue", ("none", "none", *EPILOGUES)), pick("splits", (1, 1, 1, 3))
    if splits > 1:
        result, epilogue = summed, "bias" if epilogue == "residual" else epilogue
    steps, shared = -(-k // (depth * splits)), pick("shared", FLAGS)
    along = f"(part * {steps} + step) * {depth}"

    def turned(flipped, *pair):
        return pair[:: -1 if flipped else 1]

    left, right = turned(flip_a, rows, depth), turned(flip_b, depth, columns)
    a_at = ", ".join(("bz", *turned(flip_a, f"by * {rows}", along)))
    b_at = ", ".join(("0" if shared else "bz", *turned(flip_b, along, f"bx * {columns}")))
    corner = f"c[bz, by * {rows}, bx * {columns}]"
    return Case(f"""
def main(
    {tensor("a", (batch, *turned(flip_a, m, k)), dtype)},
    {tensor("b", (batch, *turned(flip_b, k, n)), dtype)},
    {tensor("bias", [n], dtype)},
    {tensor("c", (batch, m, n), result)},
):
    with T.Kernel({-(-n // columns)}, {-(-m // rows)}, {batch * splits}) as (bx, by, z):
        bz, part = z // {splits}, z % {splits}
        left = T.alloc_shared({left}, "{dtype}")
        right = T.alloc_shared({right}, "{dtype}")
        total = T.alloc_fragment(({rows}, {columns}), "{summed}")
        {"pass" if clears else "T.clear(total)"}
        for step in T.Pipelined({steps}, num_stages=2):
            T.copy(a[{a_at}], left)
            T.copy(b[{b_at}], right)
            for i, j in T.Parallel{left}:
                left[i, j] = {OPERANDS[operand]}
            T.gemm(left, right, total, {flip_a}, {flip_b}, clear_accum={clears and "step == 0"})
        for i, j in T.Parallel({rows}, {columns}):
            total[i, j] = {EPILOGUES[epilogue].format(rows=rows, columns=columns)}
        {f"T.atomic_add({corner}, total)" if splits > 1 else f"T.copy(total, {corner})"}
""")


def convolution(pick):
    """Each tile of the left operand is gathered from an image's windows."""
    images, height, width = pick("images", (1, 2)), pick("height", (4, 7)), pick("width", (5, 9))
    inputs, outputs = pick("inputs", (1, 3, 16)), pick("outputs", (5, 16, 20))
    taps, stride, pad = pick("taps", (1, 2, 3)), pick("stride", (1, 2)), pick("pad", (0, 1))
    high, long = ((size + 2 * pad - taps) // stride + 1 for size in (height, width))
    planar, depth = pick("planar", FLAGS), taps * taps * inputs

    def laid_out(image, row, column, channel):
        return (image, channel, row, column) if planar else (image, row, column, channel)

    pixel = ", ".join(laid_out("image", "h", "w", f"tap % {inputs}"))
    result = ", ".join(laid_out("image", f"at // {long}", f"at % {long}", "bx * 16 + j"))
    return Case(f"""
def main(
    {tensor("x", laid_out(images, height, width, inputs), "float16")},
    {tensor("weights", (depth, outputs), "float16")},
    {tensor("y", laid_out(images, high, long, outputs), pick("result", ("float16", "float32")))},
):
    with T.Kernel({-(-outputs // 16)}, {-(-high * long // 16)}, {images}) as (bx, by, image):
        windows = T.alloc_shared((16, 16), "float16")
        filters = T.alloc_shared((16, 16), "float16")
        total = T.alloc_fragment((16, 16), "float32")
        T.clear(total)
        for step in T.Pipelined({-(-depth // 16)}):
            for i, j in T.Parallel(16, 16):
                at, tap = by * 16 + i, step * 16 + j
                h = at // {long} * {stride} + tap // {taps * inputs} - {pad}
                w = at % {long} * {stride} + tap // {inputs} % {taps} - {pad}
                inside = h >= 0 and h < {height} and w >= 0 and w < {width} and tap < {depth}
                windows[i, j] = T.if_then_else(inside, x[{pixel}], 0)
            T.copy(weights[step * 16, bx * 16], filters)
            T.gemm(windows, filters, total)
        for i, j in T.Parallel(16, 16):
            at = by * 16 + i
            if at < {high * long} and bx * 16 + j < {outputs}:
                y[{result}] = total[i, j]
""")


def attention(pick):
    """Flash attention. Keys lie in a padded cache, in pages, or packed end to end."""
    heads, group, size = pick("heads", (1, 2)), pick("group", (1, 2)), pick("size", (16, 32, 24))
    rows, columns, dtype = pick("rows", TILES), pick("columns", TILES), pick("dtype", HALVES)
    queries, keys = pick("queries", (1, 16, 21, 40)), pick("keys", (16, 37, 64, 90))
    cache = pick("cache", ("full", "full", "padded", "paged", "packed"))
    lengths = [keys if cache == "full" else pick.randint(1, keys) for _ in range(2)]
    lengths = pick("lengths", [lengths])
    mask, window = pick("mask", ("none", "causal", "window")), pick("window", (3, 20))
    capped, masks_first = pick("capped", (False, False, True)), pick("masks_first", FLAGS)
    # Some kernels rescale to each tile's own maximum, and some guard against rows with no key.
    running, guarded = pick("running", (True, True, False)), pick("guarded", FLAGS)
    scale = pick("scale", ("0.0625", "0.0625", "scale"))
    guarded |= mask != "none"

    pages = -(-keys // columns)
    table = pick.sample(range(2 * pages), 2 * pages)
    starts = [0, *accumulate(lengths)]
    slots, first = {
        "paged": (2 * pages * columns, f"table[b * {pages} + step] * {columns}"),
        "packed": (starts[-1] + 1, f"starts[b] + step * {columns}"),
    }.get(cache, (2 * keys, f"b * {keys} + step * {columns}"))
    length = {"full": keys, "packed": "starts[b + 1] - starts[b]"}.get(cache, "lengths[b]")
    key, diagonal = f"step * {columns} + j", f"bx * {rows} + i + length - {queries}"
    seen = [f"{key} < length", f"{key} <= {diagonal}", f"{key} > {diagonal} - {window}"]
    seen = " and ".join(seen[: ("none", "causal", "window").index(mask) + 1])
    end = "length" if mask == "none" else f"T.min(length, (bx + 1) * {rows} + length - {queries})"
    begin = f"T.max(0, bx * {rows} + length - {queries + window}) // {columns}"
    masks_first &= not capped
    score = "20 * T.tanh(scores[i, j] / 20)" if capped else "scores[i, j]"
    safe = f"T.if_then_else(top[i] == {LOWEST}, 0, top[i])" if guarded else "top[i]"
    if not running and guarded:
        safe = f"T.if_then_else(top[i] == {LOWEST}, T.max(old[i], -99), top[i])"

    def stale(values):
        """A cache holds anything past its lengths."""
        for b, used in enumerate(lengths if cache == "padded" else ()):
            values[b * keys + -(-used // columns) * columns : (b + 1) * keys] = math.nan
        return values

    text = f"""
def main(
    {tensor("q", (2, queries, heads * group, size), dtype)},
    {tensor("k", (slots, heads, size), dtype)},
    {tensor("v", (slots, heads, size), dtype)},
    {tensor("lengths", [2], "int32")},
    {tensor("starts", [3], "int32")},
    {tensor("table", [2 * pages], "int32")},
    scale: T.float32,
    {tensor("out", (2, queries, heads * group, size), dtype)},
    {tensor("logsum", (2, heads * group, queries))},
):
    with T.Kernel({-(-queries // rows)}, {heads * group}, 2) as (bx, h, b):
        asked = T.alloc_shared(({rows}, {size}), "{dtype}")
        tile = T.alloc_shared(({columns}, {size}), "{dtype}")
        scores = T.alloc_fragment(({rows}, {columns}), "float32")
        weights = T.alloc_fragment(({rows}, {columns}), "{dtype}")
        mixed = T.alloc_fragment(({rows}, {size}), "float32")
        top = T.alloc_fragment(({rows},), "float32")
        old = T.alloc_fragment(({rows},), "float32")
        part = T.alloc_fragment(({rows},), "float32")
        shrink = T.alloc_fragment(({rows},), "float32")
        total = T.alloc_fragment(({rows},), "float32")
        length = {length}
        T.copy(q[b, bx * {rows} : (bx + 1) * {rows}, h, :], asked)
        T.clear(mixed)
        T.clear(total)
        T.fill(top, {LOWEST})
        for step in T.Pipelined({begin if mask == "window" else 0}, T.ceildiv({end}, {columns})):
            first = {first}
            T.copy(k[first : first + {columns}, h // {group}, :], tile)
            for i, j in T.Parallel({rows}, {columns}):
                scores[i, j] = {f"T.if_then_else({seen}, 0, {LOWEST})" if masks_first else 0}
            T.gemm(asked, tile, scores, transpose_B=True)
            for i, j in T.Parallel({rows}, {columns}):
                scores[i, j] = T.if_then_else({masks_first or seen}, {score}, {LOWEST})
            T.copy(top, old)
            T.reduce_max(scores, top, dim=1, clear={not running})
            for i in T.Parallel({rows}):
                top[i] = {safe}
                shrink[i] = T.exp2(old[i] * {scale} - top[i] * {scale})
            for i, j in T.Parallel({rows}, {columns}):
                scores[i, j] = T.exp2(scores[i, j] * {scale} - top[i] * {scale})
            T.reduce_sum(scores, part, dim=1)
            for i in T.Parallel({rows}):
                total[i] = total[i] * shrink[i] + part[i]
            T.copy(scores, weights)
            for i, j in T.Parallel({rows}, {size}):
                mixed[i, j] *= shrink[i]
            T.copy(v[first : first + {columns}, h // {group}, :], tile)
            T.gemm(weights, tile, mixed)
        for i, j in T.Parallel({rows}, {size}):
            mixed[i, j] = T.if_then_else(total[i] > 0, mixed[i, j] / total[i], 0)
        T.copy(mixed, out[b, bx * {rows} : (bx + 1) * {rows}, h, :])
        for i in T.Parallel({rows}):
            total[i] = T.log2(total[i]) + top[i] * {scale}
        T.copy(total, logsum[b, h, bx * {rows} : (bx + 1) * {rows}])
"""
    given = {"lengths": lengths, "starts": starts, "table": table, "scale": 0.0625}
    return Case(text, given | {"k": stale, "v": stale}, 0.04 if dtype == "bfloat16" else 0.005)


def grouped(pick):
    """Rows in groups of any size, each with weights of its own. Blocks look their group up."""
    n, k, rows, flipped = (
        pick("n", SIDES),
        pick("k", SIDES),
        pick("rows", TILES),
        pick("flip", FLAGS),
    )
    sizes = pick("sizes", [[pick.choice((0, 1, 16, 19, 40)) for _ in range(3)]])
    starts = [0, *accumulate(sizes)]
    tiles = [
        (g, at) for g, size in enumerate(sizes) for at in range(starts[g], starts[g + 1], rows)
    ]
    groups, firsts = map(list, zip(*tiles, (0, starts[-1]), strict=True))
    m, searches = starts[-1] + 3, pick("searches", FLAGS)
    corner = "bx * 16, step * 16" if flipped else "step * 16, bx * 16"
    found = "T.if_then_else(first >= starts[each], each, group)"
    text = f"""
def main(
    {tensor("a", (m, k), "float16")},
    {tensor("b", (3, n, k) if flipped else (3, k, n), "float16")},
    {tensor("starts", [4], "int32")},
    {tensor("groups", [len(groups)], "int32")},
    {tensor("firsts", [len(groups)], "int32")},
    {tensor("c", (m, n), pick("result", ("float16", "float32")))},
):
    with T.Kernel({-(-n // 16)}, {len(groups)}) as (bx, by):
        left = T.alloc_shared(({rows}, 16), "float16")
        right = T.alloc_shared((16, 16), "float16")
        total = T.alloc_fragment(({rows}, 16), "float32")
        first = firsts[by]
        group = T.alloc_var("int32", init={0 if searches else "groups[by]"})
        for each in T.serial({3 * searches}):
            group = {found}
        T.clear(total)
        for step in T.Pipelined({-(-k // 16)}):
            T.copy(a[first, step * 16], left)
            T.copy(b[group, {corner}], right)
            T.gemm(left, right, total, transpose_B={flipped})
        for i, j in T.Parallel({rows}, 16):
            if first + i < starts[group + 1] and bx * 16 + j < {n}:
                c[first + i, bx * 16 + j] = total[i, j]
"""
    return Case(text, {"starts": starts, "groups": groups, "firsts": firsts})


DECAYS = {
    "none": "state[i, j]",
    "constant": "state[i, j] * 0.5",
    "gated": "state[i, j] * T.if_then_else(gates[h, step] > 0, 1.0, 0.5)",
    "clipped": "T.min(state[i, j], 3.0)",
}


def chunks(pick):
    """Linear attention, whose state goes from chunk to chunk. It may feed its own update."""
    length, keys, values = pick("length", (16, 40, 64)), pick("keys", TILES), pick("values", TILES)
    reads, feeds, decay = pick("reads", FLAGS), pick("feeds", FLAGS), pick("decay", [*DECAYS])
    steps, starts, counted = -(-length // 16), pick("starts", FLAGS), pick("counted", FLAGS)
    text = f"""
def main(
    {tensor("q", (2, length, keys), "float16")},
    {tensor("k", (2, length, keys), "float16")},
    {tensor("v", (2, length, values), "float16")},
    {tensor("gates", (2, steps))},
    {tensor("counts", [2], "int32")},
    {tensor("out", (2, length, values))},
    {tensor("last", (2, keys, values))},
):
    with T.Kernel(2) as h:
        left = T.alloc_shared((16, {keys}), "float16")
        right = T.alloc_shared((16, {values}), "float16")
        narrow = T.alloc_shared(({keys}, {values}), "float16")
        state = T.alloc_fragment(({keys}, {values}), "float32")
        read = T.alloc_fragment((16, {values}), "float32")
        {"T.copy(last[h, :, :], state)" if starts else "T.clear(state)"}
        for step in T.serial({"counts[h]" if counted else steps}):
            T.copy(v[h, step * 16, 0], right)
            if {reads or feeds}:
                T.copy(state, narrow)
                T.copy(q[h, step * 16, 0], left)
                T.gemm(left, narrow, read, clear_accum=True)
                T.copy(read, out[h, step * 16, 0])
            if {feeds}:
                for i, j in T.Parallel(16, {values}):
                    right[i, j] -= T.if_then_else(read[i, j] > 0, 1, 0)
            for i, j in T.Parallel({keys}, {values}):
                state[i, j] = {DECAYS[decay]}
            T.copy(k[h, step * 16, 0], left)
            T.gemm(left, right, state, transpose_A=True)
        T.copy(state, last[h, :, :])
"""
    return Case(text, {"counts": [pick.randint(0, steps), steps]})


MATRICES = (gemm, convolution, attention, grouped, chunks)
