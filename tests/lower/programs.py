"""Seeded random nests of products, copies, loops and branches, with no algorithm behind them.

Each block keeps to its own part of every tensor, a barrier follows every statement, and operands
are clamped to small integers. So each has one exact result, which lowering gives or refuses.
"""

import textwrap

from tests.lower.matrices import FLAGS, Case

OPERANDS, TOTALS = ("left", "right", "third"), ("total", "other")


def _tile(pick, loops):
    """A number from 0 to 3."""
    counted = [form.format(var) for var in loops for form in ("{}", "{}", "3 - {}", "{} // 2")]
    return pick.choice(["0", "2", f"n[h, {pick.choice(['1', *loops])}]", *counted, *counted])


def _condition(pick, loops, *variables):
    left, right = pick.choice([*variables, *loops, "h"]), _tile(pick, loops)
    return f"{left} {pick.choice(('<', '<=', '>', '==', '!='))} {right}"


def _element(pick, loops):
    row = f"({_tile(pick, loops)}) * 16 + i"
    held = [f"{name}[i, j]" for name in (*TOTALS, *TOTALS, *OPERANDS)]
    loaded = [f"a[h, {row}, j]", f"c[h, {row}, j]", "rows[i]", "rows[j]", "1"]
    return f'T.cast({pick.choice([*held, *loaded])}, "float32")'


def _value(pick, loops):
    a, b = _element(pick, loops), _element(pick, loops)
    chosen = f"T.if_then_else({_condition(pick, loops, 'i - j', 'i // 4')}, {a}, "
    return pick.choice([a, f"{a} + {b}", f"2 * {a} - {b}", chosen + "0)", f"{chosen}{b})"])


def _statement(pick, loops):
    operand, total, corner = pick.choice(OPERANDS), pick.choice(TOTALS), _tile(pick, loops)
    factors = f"{pick.choice(OPERANDS)}, {pick.choice(OPERANDS)}"
    clears = pick.choice(["False", "False", "True", *(f"{var} == 0" for var in loops)])
    product = f"T.gemm({factors}, {total}, {pick.choice(FLAGS)}, {pick.choice(FLAGS)}, "
    each, value = "for i, j in T.Parallel(16, 16):\n    ", _value(pick, loops)
    return pick.choice(
        [
            *[f"{product}clear_accum={clears})"] * 4,
            *[f"T.copy({pick.choice('ab')}[h, ({corner}) * 16, 0], {operand})"] * 2,
            *[f"{each}{operand}[i, j] = T.clamp({value}, -2, 2)"] * 2,
            f"{each}{total}[i, j] = {value}",
            f"{each}a[h, ({corner}) * 16 + i, j] = T.clamp({total}[i, j], -2, 2)",
            f"T.copy({total}, c[h, ({corner}) * 16, 0])",
            f"T.atomic_add(sums[h, 0, 0], {total})",
            f"T.reduce_{pick.choice(('sum', 'max'))}({total}, rows, dim={pick.choice((0, 1))})",
        ]
    )


def _body(pick, loops, depth):
    lines = []
    for _ in range(pick.randint(2, 3)):
        kind = pick.choice(["loop", "loop", "branch"] * bool(depth) + ["plain"] * 3)
        if kind == "plain":
            lines += [_statement(pick, loops), "T.sync_threads()"]
            continue
        var, limits = (
            "tu"[len(loops)],
            ("2", "4", "n[h, 0]", "n[h, 1], 4", *(f"{v} + 1" for v in loops)),
        )
        head = f"for {var} in T.serial({pick.choice(limits)}):"
        inner = _body(pick, [*loops, var] if kind == "loop" else loops, depth - 1)
        lines += [head if kind == "loop" else f"if {_condition(pick, loops)}:", inner]
    return textwrap.indent("\n".join(lines), "    ")


def program(pick):
    # The counts are clamped so that each loop has a bound, whatever it walks.
    body = _body(pick, [], 2).replace("serial(n[h, 0])", "serial(T.min(n[h, 0], 4))")
    body = body.replace("serial(n[h, 1],", "serial(T.max(n[h, 1], 0),")
    text = f"""
def main(
    a: T.Tensor((2, 64, 16), "float16"),
    b: T.Tensor((2, 64, 16), "float16"),
    n: T.Tensor((2, 4), "int32"),
    c: T.Tensor((2, 64, 16), "float32"),
    sums: T.Tensor((2, 16, 16), "float32"),
    out: T.Tensor((2, 16, 16), "float32"),
):
    with T.Kernel(2, threads=32) as h:
        left, right, third = [T.alloc_shared((16, 16), "float16") for _ in range(3)]
        total, other = [T.alloc_fragment((16, 16), "float32") for _ in range(2)]
        rows = T.alloc_fragment((16,), "float32")
        T.copy(a[h, 0, 0], left)
        T.copy(b[h, 0, 0], right)
        T.copy(b[h, 16, 0], third)
        T.clear(rows)
        T.clear(other)
        T.gemm(left, right, total, clear_accum=True)
        T.sync_threads()
{textwrap.indent(body, "    ")}
        for i, j in T.Parallel(16, 16):
            out[h, i, j] = total[i, j] + other[i, j] + rows[i] + left[i, j]
"""
    return Case(text, {"n": [[pick.randint(0, 3) for _ in range(4)] for _ in range(2)]})
