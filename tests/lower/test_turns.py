"""Warp groups that meet at barriers inside one loop."""

import pytest

from tests.lower.running import outcome, small_integers, trace

KERNEL = """
def main(
    a: T.Tensor((16, 64), "float16"),
    b: T.Tensor((64, 16), "float16"),
    c: T.Tensor((16, 16), "float32"),
):
    with T.Kernel(1, threads=256):
        left, right = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
        total = T.alloc_fragment((16, 16), "float32")
        filled, used = T.alloc_barrier(128), T.alloc_barrier(128)

        def produce(k):
            with T.ws(0):
                T.barrier_wait(used, (k + 1) % 2)
                T.copy(a[0, k * 16], left)
                T.copy(b[k * 16, 0], right)
                T.barrier_arrive(filled)

        def consume(k):
            with T.ws(1):
                T.barrier_wait(filled, k % 2)
                T.gemm(left, right, total)
                T.barrier_arrive(used)

        with T.ws(1):
            T.clear(total)
        for k in T.serial(4):
            {}(k)
            {}(k)
        with T.ws(1):
            T.copy(total, c)
"""


@pytest.mark.parametrize(
    ("order", "expected"), [(("produce", "consume"), "right"), (("consume", "produce"), "refused")]
)
def test_they_run_in_turn_only_if_no_wait_would_block(order, expected, tmp_path):
    kernel = trace(KERNEL.format(*order), tmp_path)
    assert outcome(kernel, small_integers(kernel), tmp_path) == expected
