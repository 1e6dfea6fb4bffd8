"""Seeded random GPU kernels. On small integers, each is exact in any order of evaluation."""

import random
from math import prod

FLOATS = ("float32", "float16", "bfloat16")
SIZES = (1, 2, 3, 7, 16, 31, 48, 100, 257)


def expression(rng, leaves, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves)
    a, b, c = (expression(rng, leaves, depth - 1) for _ in range(3))
    return rng.choice(
        [
            f"({a} + {b})",
            f"({a} - {b})",
            f"({rng.randint(-3, 3)}.0 - {a})",
            f"({rng.choice(leaves)} * {rng.choice(leaves)})",
            f"T.max({a}, {b})",
            f"T.min({a}, {rng.randint(-2, 2)}.0)",
            f"T.abs({a})",
            f"-{a}",
            f"T.floor({a} / 4.0)",
            f"T.if_then_else({a} {rng.choice(['<', '>=', '==', '!='])} {b}, {c}, {a})",
        ]
    )


def wide(text):
    return f'T.cast({text}, "float32")'


def tensor(name, shape, dtype="float32"):
    return f'{name}: T.Tensor({tuple(shape)}, "{dtype}")'


def mapping(rng, source, result):
    """The parameters of a kernel from `x`, of any float type, to `y`."""
    return f"{tensor('x', source, rng.choice(FLOATS))}, {tensor('y', result)}"


def broadcast(rng):
    """A flat kernel whose inputs are addressed by division and remainder."""
    shape = [rng.choice(SIZES[:5]) for _ in range(rng.randint(0, 2))] + [rng.choice(SIZES[:7])]
    size, threads, each = prod(shape), rng.choice([32, 64]), rng.choice([1, 2, 8])
    parameters, leaves = [], [wide("flat % 5")]
    for name in "ab":
        own = [extent if rng.random() < 0.6 else 1 for extent in shape]
        digits = [
            f"flat // {prod(shape[axis + 1 :])} % {extent} * {prod(own[axis + 1 :])}"
            for axis, extent in enumerate(own)
        ]
        parameters.append(tensor(name, [prod(own)], rng.choice([*FLOATS, "int8", "int32", "bool"])))
        leaves += [wide(f"{name}[{' + '.join(digits)}]")] * 2
    return f"""
def main({", ".join(parameters)}, {tensor("y", [size], rng.choice([*FLOATS, "int32", "int64"]))}):
    with T.Kernel({-(-size // (threads * each))}, threads={threads}) as bx:
        for i, j in T.Parallel({threads}, {each}):
            flat = (bx * {threads} + i) * {each} + j
            if {rng.choice(["True", f"flat < {size}", "flat % 3 != 1", "a[0] != 0"])}:
                y[flat] = {expression(rng, leaves)}
"""


def rows(rng, lengths=SIZES):
    """Two passes over padded column tiles: a reduction, then an output that uses it."""
    m, n, block, tile = (rng.choice(each) for each in (SIZES[:7], lengths, (1, 4), (16, 64, 512)))
    kind, empty = rng.choice([("sum", "0.0"), ("max", "-1000.0"), ("min", "1000.0")])
    merge = "total[i] + part[i]" if kind == "sum" else f"T.{kind}(total[i], part[i])"
    merge = rng.choice([merge, merge, "T.max(total[i], 0.0) - part[i]"])
    row, column = f"bx * {block} + i", f"t * {tile} + j"
    leaves = [wide(f"x[{row}, {column}]"), wide(f"w[{column}]")]
    return f"""
def main({mapping(rng, [m, n], [m, n])}, {tensor("w", [n])}, {tensor("z", [m])}):
    with T.Kernel({-(-m // block)}, threads=64) as bx:
        values = T.alloc_fragment(({block}, {tile}), "float32")
        part = T.alloc_fragment(({block},), "float32")
        total = T.alloc_fragment(({block},), "float32")
        T.fill(total, {empty})
        for t in T.serial({-(-n // tile)}):
            for i, j in T.Parallel({block}, {tile}):
                values[i, j] = T.if_then_else({column} < {n}, {expression(rng, leaves, 2)}, {empty})
            T.reduce_{kind}(values, part, dim=1)
            for i in T.Parallel({block}):
                total[i] = {merge}
        for t in T.serial({-(-n // tile)}):
            for i, j in T.Parallel({block}, {tile}):
                values[i, j] = total[i] + {expression(rng, leaves, 2)}
            T.copy(values, y[bx * {block}, t * {tile}])
        T.copy(total, z[bx * {block}])
"""


def windows(rng):
    """A padded, strided window with a recurrence over its taps."""
    planes, height, width = rng.choice((1, 3)), rng.choice((4, 9)), rng.choice((5, 12, 33))
    taps, stride, pad = rng.randint(1, 3), rng.randint(1, 3), rng.randint(0, 1)
    high, long = ((size + 2 * pad - taps) // stride + 1 for size in (height, width))
    guard = rng.choice(["True", f"h >= 0 and h < {height} and w >= 0 and w < {width}"])
    step = rng.choice(["kept + v", "T.max(kept, v)", "v - kept", "T.if_then_else(v > kept, v, -v)"])
    return f"""
def main({mapping(rng, [planes, height, width], [planes, high, long])}):
    with T.Kernel({-(-planes * high * long // 32)}, threads=32) as bx:
        for i in T.Parallel(32):
            flat = bx * 32 + i
            plane, oh, ow = flat // {high * long}, flat // {long} % {high}, flat % {long}
            kept = T.alloc_var("float32")
            kept = 0.0
            for kh in T.serial({taps}):
                for kw in T.serial({taps}):
                    h, w = oh * {stride} + kh - {pad}, ow * {stride} + kw - {pad}
                    if {guard}:
                        v = {wide("x[plane, h, w]")}
                        kept = {step}
            y[plane, oh, ow] = kept
"""


def scans(rng):
    """A running result that is carried along a row, from tile to tile."""
    m, n, tile = rng.choice(SIZES[:6]), rng.choice(SIZES[:8]), rng.choice((8, 32))
    step = rng.choice(["kept[i] + v", "T.max(kept[i], v)", "v - kept[i]"])
    return f"""
def main({mapping(rng, [m, n], [m, n])}):
    with T.Kernel({-(-m // 4)}, threads=32) as bx:
        kept = T.alloc_fragment((4,), "float32")
        results = T.alloc_fragment((4, {tile}), "float32")
        T.clear(kept)
        for t in T.serial({-(-n // tile)}):
            for i in T.Parallel(4):
                for j in T.serial({tile}):
                    v = {wide(f"x[bx * 4 + i, t * {tile} + j]")}
                    kept[i] = {step}
                    results[i, j] = kept[i]
            T.copy(results, y[bx * 4, t * {tile}])
"""


def warps(rng):
    """Threads that stride along a row, then merge by shuffles and shared memory."""
    m, n, count = rng.choice(SIZES[:5]), rng.choice(SIZES[3:]), rng.choice((1, 2))
    merge = rng.choice(["{} + {}", "T.max({}, {})"]).format
    shuffle = rng.choice(["shfl_xor", "shfl_down"])
    return f"""
def main({mapping(rng, [m, n], [m])}):
    with T.Kernel({m}, threads={32 * count}) as row:
        tx = T.get_thread_binding()
        own = T.alloc_local((1,), "float32")
        parts = T.alloc_shared(({count},), "float32")
        own[0] = 0.0
        for t in T.serial({-(-n // (32 * count))}):
            if t * {32 * count} + tx < {n}:
                own[0] = {merge("own[0]", wide(f"x[row, t * {32 * count} + tx]"))}
        for stage in T.serial(5):
            own[0] = {merge("own[0]", f"T.{shuffle}(own[0], T.int32(16) >> stage)")}
        if tx % 32 == 0:
            parts[tx // 32] = own[0]
        T.sync_threads()
        if tx == 0:
            for warp in T.serial(1, {count}):
                own[0] = {merge("own[0]", "parts[warp]")}
            y[row] = own[0]
"""


FAMILIES = (broadcast, rows, windows, scans, warps)


def kernel_text(family, seed, *options):
    return family(random.Random(f"{family.__name__} {seed}"), *options)
