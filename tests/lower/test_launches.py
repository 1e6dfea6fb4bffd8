"""Kernels that take several launches, or a loop of the host, keep every order that they ask for."""

import textwrap

import pytest
import torch

from tests.lower.matrices import Case, case
from tests.lower.programs import program
from tests.lower.running import trace
from tileops.lower import lower

PARAMETERS = """
def main(
    a: T.Tensor((2, 64, 16), "float16"),
    b: T.Tensor((2, 64, 16), "float16"),
    x: T.Tensor((2, 64), "float32"),
    n: T.Tensor((2, 4), "int32"),
    scale: T.float32,
    c: T.Tensor((2, 64, 16), "float32"),
    y: T.Tensor((2, 64), "float32"),
):"""
LAUNCH = """
    with T.Kernel(2, threads=16) as h:
        tx = T.get_thread_binding()
        left = T.alloc_shared((16, 16), "float16")
        right = T.alloc_shared((16, 16), "float16")
        third = T.alloc_shared((16, 16), "float16")
        total = T.alloc_fragment((16, 16), "float32")
        other = T.alloc_fragment((16, 16), "float32")
        s = T.alloc_var("float32")
        count = T.alloc_var("int32")
        T.copy(a[h, 0, 0], left)
        T.copy(b[h, 0, 0], right)
"""


def kernel(*bodies, tolerance=0, **given):
    launches = (LAUNCH + textwrap.indent(textwrap.dedent(body), " " * 8) for body in bodies)
    given["n"] = [[3, 0, -1, 2], [1, 2, 3, -1]]
    return Case(PARAMETERS + "".join(launches), given, tolerance)


KERNELS = {
    "data picks tiles, and some that do not exist": """
        T.clear(total)
        for t in T.serial(4):
            T.copy(a[h, t * 16, 0], left)
            T.copy(b[h, n[h, t] * 16, 0], right)
            T.gemm(left, right, total)
        T.copy(total, c[h, 0, 0])
    """,
    "a loop that clears may not run": """
        T.fill(total, 1)
        for t in T.serial(n[h, 1]):
            T.copy(a[h, t * 16, 0], left)
            T.gemm(left, right, total, clear_accum=t == 0)
        T.copy(total, c[h, 0, 0])
    """,
    "each product is the next one's operand in memory": """
        for t in T.serial(3):
            T.copy(a[h, t * 16, 0], left)
            T.gemm(left, right, total, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                a[h, t * 16 + 16 + i, j] = T.clamp(total[i, j], -2, 2)
    """,
    "the same product, after its operand has changed": """
        T.gemm(left, right, total, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            a[h, i, j] = T.min(total[i, j], 2)
        T.sync_threads()
        T.copy(a[h, 0, 0], left)
        T.gemm(left, right, total)
        T.copy(total, c[h, 0, 0])
    """,
    "atomics under guards": """
        T.gemm(left, right, total, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            if total[i, j] > 0 and n[h, 1] > 0:
                T.atomic_add(c[0, i, j], total[i, j])
            T.atomic_max(y[0, i], total[i, j])
    """,
    "a store, then atomics": """
        T.gemm(left, right, total, clear_accum=True)
        T.copy(total, c[h, 0, 0])
        T.sync_threads()
        T.atomic_add(c[h, 0, 0], total)
    """,
    "atomics, then a store": """
        T.gemm(left, right, total, clear_accum=True)
        T.atomic_add(c[h, 0, 0], total)
        T.sync_threads()
        T.copy(total, c[h, 0, 0])
    """,
    "atomics in a loop of the host": """
        for t in T.serial(n[h, 0]):
            T.copy(a[h, t * 16, 0], third)
            T.gemm(left, third, total, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                left[i, j] = T.clamp(total[i, j], -2, 2)
            T.atomic_add(c[0, 0, 0], total)
    """,
    "each thread's state in a loop of the host": """
        for t in T.serial(4):
            T.gemm(left, right, total, clear_accum=True)
            T.copy(total, third)
            T.sync_threads()
            s = s * 0.5 + third[tx, t]
            count += 1
            left[tx, t] = T.min(T.abs(s), 3)
            T.sync_threads()
        y[h, tx] = s + count
    """,
    "a costly operand, first used in a loop": """
        T.gemm(left, right, total, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            third[i, j] = T.clamp(total[i, j], -2, 2)
        T.gemm(third, right, total, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            third[i, j] = T.clamp(total[i, j], -2, 2)
        for t in T.serial(n[h, 1]):
            T.copy(a[h, t * 16, 0], right)
            T.gemm(right, third, total)
        T.gemm(left, third, total)
        T.copy(total, c[h, 0, 0])
    """,
    "a loop of the host in a branch": """
        T.fill(total, 7)
        if n[h, 1] > 0:
            for t in T.serial(3):
                T.gemm(left, right, total, clear_accum=True)
                for i, j in T.Parallel(16, 16):
                    left[i, j] = T.clamp(total[i, j], -2, 2)
        T.copy(total, c[h, 0, 0])
    """,
    "nested loops of the host": """
        for u in T.serial(2):
            v = left[0, u]
            for t in T.serial(3):
                T.gemm(left, right, total, clear_accum=True)
                for i, j in T.Parallel(16, 16):
                    left[i, j] = T.clamp(total[i, j] + v, -2, 2)
            T.copy(total, c[h, u * 16, 0])
    """,
    "a tile is loaded one step ahead": """
        T.clear(total)
        for t in T.serial(4):
            T.gemm(left, right, total)
            T.copy(a[h, t * 16 + 16, 0], left)
        T.copy(total, c[h, 0, 0])
    """,
    "threads read each other's stores": """
        for t in T.serial(10):
            s = x[h, (tx + 1) % 16] + x[h, tx]
            T.sync_threads()
            x[h, tx] = s
            T.sync_threads()
    """,
    "blocks read each other's stores": """
        T.gemm(left, right, total, clear_accum=True)
        T.copy(total, c[h, 0, 0])
        T.sync_grid()
        for i, j in T.Parallel(16, 16):
            c[h, 16 + i, j] = c[1 - h, j, i] + total[i, j]
    """,
    "the mean of no products": """
        T.clear(other)
        for t in T.serial(n[h, 1]):
            T.copy(a[h, t * 16, 0], left)
            T.gemm(left, right, total, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                other[i, j] += total[i, j] * (1.0 / n[h, 1])
        T.copy(other, c[h, 0, 0])
    """,
    "a hash that overflows picks products": """
        T.gemm(left, right, total, clear_accum=True)
        for i, j in T.Parallel(16, 16):
            c[h, i, j] = T.if_then_else((n[h, 0] + i * 16 + j) * 1103515245 < 0, total[i, j], 0)
    """,
    "one product, wanted under two conditions": """
        T.gemm(left, right, total, clear_accum=True)
        T.copy(total, third)
        for i, j in T.Parallel(16, 16):
            c[h, i, j] = T.if_then_else(n[h, 1] > 0, total[i, j], 0)
        y[h, tx] = T.if_then_else(n[h, 2] < 0, third[tx, 3], 5)
    """,
    "blocks wait for each other in a loop": """
        for t in T.serial(3):
            T.copy(a[1 - h, t * 16, 0], left)
            T.gemm(left, right, total, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                a[h, t * 16 + 16 + i, j] = T.clamp(total[i, j], -2, 2)
            T.sync_grid()
    """,
    "an operand is a running sum in place": """
        for t in T.serial(1, 16):
            for j in T.Parallel(16):
                right[t, j] = right[t - 1, j] + right[t, j]
        T.gemm(left, right, total, clear_accum=True)
        T.copy(total, c[h, 0, 0])
    """,
    "a sum over a state that the host need not run": """
        sums = T.alloc_fragment((16,), "float32")
        T.clear(other)
        for t in T.serial(4):
            for i, j in T.Parallel(16, 16):
                other[i, j] = other[i, j] * 2 + b[h, t * 16 + i, j]
            T.gemm(left, right, total, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                total[i, j] = other[i, j] * total[i, j]
            T.reduce_sum(total, sums, dim=1)
            T.copy(sums, y[h, t * 16])
    """,
    "a tile that is skipped would overflow": """
        T.clear(total)
        for t in T.serial(4):
            if t <= h:
                for i, j in T.Parallel(16, 16):
                    third[i, j] = b[h, t * 16 + i, j] * T.max(1, (t - h) * 60000)
                T.gemm(left, third, total)
        T.copy(total, c[h, 0, 0])
    """,
    "an unrolled loop starts where data says": """
        for t in T.serial(T.max(n[h, 1], 0), T.max(n[h, 1], 0) + 1):
            y[h, tx] = x[h, t]
    """,
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, tmp_path):
    assert kernel(KERNELS[name]).outcome(tmp_path) == "right"


def test_a_random_program_is_right_or_refused(tmp_path):
    assert "right" in [case(program, seed).outcome(tmp_path, seed) for seed in range(4)]


@pytest.mark.parametrize("runs", ["h > 0 and n[h, t] > 0", "t < n[h, 1]"])
def test_a_tile_that_data_skips_may_hold_anything(runs, tmp_path):
    def stale(tiles):
        tiles[0], tiles[1, 48:] = torch.nan, torch.nan
        return tiles

    body = f"""
        T.clear(total)
        for t in T.serial(4):
            if {runs}:
                T.copy(a[h, t * 16, 0], left)
                T.copy(b[h, t * 16, 0], right)
                T.gemm(left, right, total)
        T.copy(total, c[h, 0, 0])
    """
    assert kernel(body, a=stale, b=stale).outcome(tmp_path) == "right"


def test_a_tensor_that_only_some_steps_read_does_not_bound_the_loop(tmp_path):
    text = """
        for t in T.serial(n[h, 0] * 5):
            s = s + 1
            if t < 4:
                s = s + n[h, t]
        y[h, 0] = s
    """
    assert kernel(text).outcome(tmp_path) == "right"


def test_floats_are_not_summed_in_integers(tmp_path):
    made = kernel("T.gemm(left, right, T.alloc_fragment((16, 16), 'int32'))")
    assert made.outcome(tmp_path) == "refused"


ROLES = """
def main(a: T.Tensor((64, 16), "float16"), c: T.Tensor((64, 16), "float32")):
    with T.Kernel(1, threads=256):
        ring = T.alloc_shared((2, 16, 16), "float16")
        result = T.alloc_shared((16, 16), "float32")
        total = T.alloc_fragment((16, 16), "float32")
        full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
        if T.get_thread_binding() < 128:
            for t in T.serial(4):
                T.barrier_wait(empty[t % 2], (t // 2 + 1) % 2)
                T.copy(a[t * 16 : t * 16 + 16, :], ring[t % 2, :, :])
                T.barrier_arrive(full[t % 2])
                {producer}
        else:
            T.clear(total)
            for t in T.serial(4):
                {early}
                T.barrier_wait(full[t % 2], t // 2 % 2)
                at = {tile}
                {consumer}
                T.gemm(ring[at % 2, :, :], ring[t % 2, :, :], total)
                T.copy(total, {result})
                T.barrier_arrive(empty[t % 2])
"""
IN_STEP = dict.fromkeys(("producer", "consumer", "early"), "pass")
IN_STEP |= {"tile": "t", "result": "c[t * 16, 0]"}
OUT_OF_STEP = {
    "the consumer reads before it waits": {"early": "T.copy(ring[t % 2, :, :], result)"},
    "the producer stores the result": {
        "producer": "T.barrier_wait(empty[t % 2], t // 2 % 2); T.copy(result, c[t * 16, 0])",
        "result": "result",
    },
    "the consumer looks ahead": {
        "tile": "T.min(t + 1, 3)",
        "consumer": "T.barrier_wait(full[at % 2], at // 2 % 2)",
    },
}
CONSUMER = """
            for w in T.serial(3):
                task = w * 2 + block
                if task < 5:
                    row[0] = task * 32
                    for k in T.serial(2):
                        slot = {count} % 3
                        T.barrier_wait(full[slot], {count} // 3 % 2)
                        T.gemm({ring}[slot, :, :], right[slot, :, :], {total}, clear_accum=k == 0)
                        T.barrier_arrive(empty[slot])
                        {count} = {count} + 1
                    T.copy({total}, c[row[0] + {offset}, 0])"""
PERSISTENT_ROLES = f"""
def main(
    a: T.Tensor((160, 32), "float16"),
    b: T.Tensor((32, 16), "float16"),
    c: T.Tensor((160, 16), "float32"),
):
    with T.Kernel(2, threads=384) as block:
        top, bottom, right = [T.alloc_shared((3, 16, 16), "float16") for _ in range(3)]
        upper, lower = [T.alloc_fragment((16, 16), "float32") for _ in range(2)]
        full, empty = T.alloc_barrier([128] * 3), T.alloc_barrier([256] * 3)
        row = T.alloc_local((1,), "int32")
        made = T.alloc_var("int32", init=0)
        first = T.alloc_var("int32", init=0)
        second = T.alloc_var("int32", init=0)
        tx = T.get_thread_binding()
        if tx < 128:
            for w in T.serial(3):
                task = w * 2 + block
                if task < 5:
                    row[0] = task * 32
                    for k in T.serial(2):
                        slot = made % 3
                        T.barrier_wait(empty[slot], (made // 3 + 1) % 2)
                        T.copy(a[row[0] : row[0] + 16, k * 16 : k * 16 + 16], top[slot, :, :])
                        T.copy(a[row[0] + 16, k * 16], bottom[slot, :, :])
                        T.copy(b[k * 16 : k * 16 + 16, :], right[slot, :, :])
                        T.barrier_arrive(full[slot])
                        made = made + 1
        elif tx < 256:{CONSUMER.format(count="first", ring="top", total="upper", offset=0)}
        else:{CONSUMER.format(count="second", ring="bottom", total="lower", offset=16)}
"""


@pytest.mark.parametrize("text", [ROLES.format(**IN_STEP), PERSISTENT_ROLES], ids=["one", "two"])
def test_a_producer_and_its_consumers_run_in_step(text, tmp_path):
    assert Case(text).outcome(tmp_path) == "right"


@pytest.mark.parametrize("name", OUT_OF_STEP)
def test_roles_that_cannot_run_in_step_are_refused(name, tmp_path):
    assert Case(ROLES.format(**IN_STEP | OUT_OF_STEP[name])).outcome(tmp_path) == "refused"


def test_a_second_kernel_sees_what_every_block_of_the_first_stored(tmp_path):
    made = kernel(
        "T.gemm(left, right, total, clear_accum=True)\nT.copy(total, a[1 - h, 0, 0])",
        "T.gemm(left, right, total, clear_accum=True)\nT.copy(total, c[h, 0, 0])",
    )
    assert made.outcome(tmp_path) == "right"
    kernels = lower(trace(made.text, tmp_path)).kernels
    assert sum(each.launches for each in kernels if each.unit == "cube") == 2


RESCALED = """
top = T.alloc_var("float32", init={start})
for t in T.serial(64):
    v, old = x[h, t], top + 0
    top = {top}
    s = {s}
y[h, 0], y[h, 1] = T.log(s), top
"""
SOFTMAX = {
    "start": -200.0,
    "top": "T.max(top, v)",
    "s": "s * T.exp(old - top) + T.exp(v - top)",
}
# Each looks like the sum of an online softmax.
NEAR_MISSES = {
    "softmax": {},
    "minimum": {
        "start": 200.0,
        "top": "T.min(top, v)",
        "s": "s * T.exp(top - old) + T.exp(top - v)",
    },
    "minimum at a negative scale": {
        "start": 200.0,
        "top": "T.min(top, v)",
        "s": "s * T.exp((old - top) * scale) + T.exp((v - top) * scale)",
    },
    "running sum": {
        "start": 0.0,
        "top": "top + T.abs(v) / 10",
        "s": "s * T.exp(old - top) + T.exp(t * 5.0 - top)",
    },
    "decay": {
        "start": 0.0,
        "top": "-3.0 * t",
        "s": "s * T.exp(top - old) + T.exp(top + 3.0 * t + v / 30)",
    },
    "another base": {"s": "s * T.exp2(old - top) + T.exp(v - top)"},
    "an addend that is sometimes plain": {
        "s": "s * T.exp(old - top) + T.if_then_else(x[1 - h, t] > 0, T.exp(v - top), 1.0)"
    },
    "a scale that is sometimes plain": {
        "s": "s * T.if_then_else(scale > 0, T.exp(old - top), 0.5) + T.exp(v - top)"
    },
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_rescaled_sum(name, tmp_path):
    text = RESCALED.format(**SOFTMAX | NEAR_MISSES[name])
    made = kernel(text, tolerance=1e-3, scale=-0.5, x=lambda x: x * 30 + torch.arange(64) / 8)
    assert made.outcome(tmp_path) == "right"


def test_a_softmax_goes_on_through_a_loop_that_takes_no_step(tmp_path):
    loop = """
for t in T.serial(T.min(n[h, {count}], 3)):
    v, old = x[h, t + {count} * 8], top + 0
    top = v
    s = s * T.exp(old - top) + T.exp(v - top)"""
    text = 'top = T.alloc_var("float32", init=-T.infinity("float32"))'
    text += loop.format(count=1) + loop.format(count=2) + "\ny[h, 0] = T.log(s) + top"
    assert kernel(text, tolerance=1e-3).outcome(tmp_path) == "right"
