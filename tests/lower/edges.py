"""Seeded random GPU kernels at the edges of what lowering may assume.

Their values show a missed rounding, wrap or infinity, and their stores show a lost order. Each is
exact in any order of a reduction. Lowering may refuse one, but never gives another result.
"""

from tests.lower.generator import SIZES, tensor

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INFINITY = 'T.infinity("float32")'


def integer(rng, leaves, dtype, numbers, depth=3):
    """Arithmetic in one integer dtype, with no division by zero and no shift past the width."""
    if depth == 0 or rng.random() < 0.1:
        return f'T.cast({rng.choice(leaves)}, "{dtype}")'
    a, b, c = (integer(rng, leaves, dtype, numbers, depth - 1) for _ in range(3))
    number, divisor, bits = (
        f'T.cast({rng.choice(each)}, "{dtype}")' for each in (numbers, (2, 3, 7, 100), (1, 3, 7))
    )
    other = rng.choice((*SIGNED, *UNSIGNED[:3]))
    return rng.choice(
        [
            *(f"({a} {op} {b})" for op in "+-*^"),
            *(f"({a} {op} {number})" for op in "+**&|"),
            *(f"({a} {op} {divisor})" for op in ("//", "%") if dtype != "uint64"),
            *(f"({a} {op} {bits})" for op in ("<<", ">>")),
            f"T.{rng.choice(['min', 'max'])}({a}, {rng.choice([b, number])})",
            f"T.if_then_else({a} {rng.choice(['<', '>=', '=='])} {b}, {c}, {a})",
            f'T.cast(T.cast({a}, "{other}"), "{dtype}")',
        ]
    )


def wide_indices(rng):
    """Arithmetic on loop and block indices that passes 32 bits, as a value and as an address."""
    n, dtype = rng.choice(SIZES[2:]), rng.choice(["int64", "int64", "int32"])
    numbers = (2**30, 10**9 + 7, -(2**29), 65537, 5, *((2**40, -(2**33)) * (dtype == "int64")))
    value = integer(rng, ["flat", "i", "bx"], dtype, numbers)
    place = integer(rng, ["flat", "bx"], dtype, numbers, 2)
    value = rng.choice([value, value, f"x[{place} % {n}]", f"x[{place}]", f"{value} < {place}"])
    result = rng.choice(["int64", "int64", "int32", "float32"])
    return f"""
def main({tensor("x", [n], "int32")}, {tensor("y", [n], result)}):
    with T.Kernel({-(-n // 32)}, threads=32) as bx:
        for i in T.Parallel(32):
            flat = bx * 32 + i
            y[flat] = {value}
"""


def narrow_buffers(rng):
    """Values that pass through buffers which round or wrap them."""
    n, dtype = rng.choice(SIZES[2:]), rng.choice(["float16", "bfloat16", *SIGNED, *UNSIGNED])
    source = rng.choice([dtype, dtype, "float32", "int32"])

    def step(*leaves):
        if "int" in dtype:
            return integer(rng, leaves, dtype, (100, 127, 37, 1), 2)
        # One operation, since a chain of them is meant to round only at its end.
        a, b = (f'T.cast({rng.choice(leaves)}, "{dtype}")' for _ in range(2))
        number = f'T.cast({rng.choice([0.3, 1536.0, 200.0, 1 / 3])}, "{dtype}")'
        return f"{a} {rng.choice('+-*')} {rng.choice([b, number, number])}"

    scope = rng.choice(["shared", "fragment"])
    return f"""
def main({tensor("x", [3, n], source)}, {tensor("y", [3, n], rng.choice([dtype, "int64"]))}):
    with T.Kernel(3, threads=32) as row:
        held = T.alloc_{scope}(({n},), "{dtype}")
        for j in T.Parallel({n}):
            held[j] = {step("x[row, j]")}
        for j in T.Parallel({n}):
            kept = T.alloc_var("{dtype}")
            kept = {step("held[j]", "held[j]", "x[row, j]")}
            for k in T.serial({rng.choice([1, 1, 3])}):
                kept = {step("kept", "kept", "held[j]")}
            named = {step("kept")}
            y[row, j] = {step("named", "named", "held[j]")}
"""


def overlapping_stores(rng):
    """One thread's stores, of which the last to each place must win."""
    n, steps = rng.choice((8, 20, 70)), rng.choice((3, 7, 20, 70))

    def store():
        place = rng.choice(
            [
                *("k", "k", f"{n - 1} - k", "k * 2", "k * 2 + 1", f"k + {n // 2}", "1", "k ^ 1"),
                *(f"k % {n}", "k % 4", "k // 2", "T.min(k, 5)", "k * k", f"k * 3 % {n}"),
                *("k % 4 * 2 + k // 4", "T.abs(k - 3)"),
            ]
        )
        value = rng.choice(["x[row, k]", "x[row, k] + k", f"x[row, {place}]", "7.0"])
        guard = rng.choice(["True"] * 4 + ["k % 2 == 0", "k < 4", "k > 2", "x[row, k] > 0"])
        return f"""
        for k in T.serial({steps}):
            if {guard} and {place} < {n} and {place} >= 0:
                {target}[{prefix}{place}] {rng.choice(["=", "=", "=", "+="])} {value}"""

    target, prefix = rng.choice([("y", "row, "), ("y", "row, "), ("held", "")])
    return f"""
def main({tensor("x", [3, max(n, steps)])}, {tensor("y", [3, n])}):
    with T.Kernel(3, threads=1) as row:
        held = T.alloc_local(({n},), "float32")
        for k in T.serial({n}):
            held[k] = 0.0{"".join(store() for _ in range(rng.choice((1, 1, 2))))}
        for k in T.serial({n * (target == "held")}):
            y[row, k] = held[k]
"""


def computed_indices(rng):
    """Addresses that come from data, from a running count, or from a reduction."""
    n, dtype = rng.choice((4, 9, 33, 70)), rng.choice(["int32", "int64", "int8"])
    chosen = rng.choice(
        [
            *("at[row, k]", f"at[row, k] % {n}", "k + at[row, 0]", "at[row, at[row, k]]"),
            *("count", "count", "k - count", "T.abs(at[row, k])", f"(k + at[row, 0]) % {n}"),
            *('T.cast(x[row, k] * 0.75, "int32")', "2", f"{n - 1} - k", "k // 2"),
        ]
    )
    advance = rng.choice(
        [
            "count += 1",
            "count += T.if_then_else(x[row, k] > 0, 1, 0)",
            f"count = (count + at[row, k]) % {n}",
            "count = T.max(count, at[row, k])",
            f"count = at[row, count] % {n}",
        ]
    )
    access = rng.choice(
        [
            *[f"y[row, k] = x[row, {chosen}]"] * 2,
            f"y[row, k] = x[{chosen}, k]",
            f"y[row, {chosen}] = x[row, k]",
            *[f"y[row, k] = held[({chosen}) % {n}]"] * 2,
            f"held[({chosen}) % {n}] {rng.choice(['=', '+='])} x[row, k]",
        ]
    )
    steps = [access, advance] if rng.random() < 0.5 else [advance, access]
    return f"""
def main({tensor("x", [3, n])}, {tensor("at", [3, n], dtype)}, {tensor("y", [3, n])}):
    with T.Kernel(3, threads=1) as row:
        held = T.alloc_local(({n},), "float32")
        count = T.alloc_var("int32", init=0)
        kept = T.alloc_var("float32", init=0.0)
        for k in T.serial({n}):
            kept = x[row, {n - 1} - k] {rng.choice(["", "", "+ kept", "- kept"])}
            held[k] = kept
        for k in T.serial({n}):
            if {rng.choice(["True", "True", "x[row, k] != 1"])}:
                {steps[0]}
                {steps[1]}
        for k in T.serial({n * access.startswith("held")}):
            y[row, k] = held[k]
"""


def infinities(rng):
    """Two reductions of a row that holds infinities, the second in terms of the first."""
    m, n = rng.choice((1, 5)), rng.choice((*SIZES[2:], 70001))
    special = rng.choice([INFINITY, f"-{INFINITY}"])
    where = rng.choice(["x[row, j] > 3", f"j < {n // 2}", f"j == {n - 1}", "row == 0", "False"])
    kind = rng.choice(["max", "max", "min"])
    safe = rng.choice(["top[0]", "T.if_then_else(T.isinf(top[0]), 0.0, top[0])", "0.0"])
    # Exponentials of multiples of 200 are 0, 1 or infinite, so their sum is exact.
    term = rng.choice(
        [
            *["T.exp(held[j] - safe)"] * 3,
            "(held[j] - safe) / 200.0",
            "held[j] * 0.0",
            "T.if_then_else(held[j] == top[0], 1.0, 0.0)",
            "T.if_then_else(T.isfinite(held[j]), held[j] / 200.0, 1.0 / held[j])",
        ]
    )
    padded = rng.choice([n, -(-n // 64) * 64])
    last = rng.choice(["total[0]", "total[0] + safe", "top[0] - total[0]", "total[0] * top[0]"])
    return f"""
def main({tensor("x", [m, n])}, {tensor("y", [m])}):
    with T.Kernel({m}, threads=64) as row:
        held = T.alloc_fragment(({padded},), "float32")
        top = T.alloc_fragment((1,), "float32")
        total = T.alloc_fragment((1,), "float32")
        for j in T.Parallel({padded}):
            value = T.if_then_else({where}, {special}, x[row, j] * 200.0)
            held[j] = T.if_then_else(j < {n}, value, {"-" * (kind == "max")}{INFINITY})
        T.reduce_{kind}(held, top, dim=0)
        safe = {safe}
        for j in T.Parallel({padded}):
            held[j] = {term}
        T.reduce_sum(held, total, dim=0)
        y[row] = {last}
"""


EDGES = (wide_indices, narrow_buffers, overlapping_stores, computed_indices, infinities)
