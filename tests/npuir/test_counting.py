"""Counts from control flow alone are those of a run."""

import random

import pytest
import torch

from tileops.npuir import counting, machine, runs
from tileops.npuir.dialect import T
from tileops.npuir.mode import Mode
from tileops.sim import Counts


def require_agreement(kernel, tensors, name, launches):
    ran = sum((machine.run(kernel, [*tensors, value]) for value in launches), Counts())
    assert counting.count(kernel, [{name: value} for value in launches], Mode.DEVELOPER) == ran
    assert ran.bytes_read and ran.bytes_written and ran.operations


@pytest.mark.parametrize("seed", range(8))
def test_a_vector_kernel_with_tails_and_branches(seed, monkeypatch):
    monkeypatch.setattr(runs, "_BATCH", 7)
    draw = random.Random(seed).randint
    n, tile, cores = draw(1, 900), 8 * draw(1, 9), draw(1, 5)

    @T.prim_func
    def main(x: T.Tensor((n,), "float16"), y: T.Tensor((n,), "float32"), stop: T.int32):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            half = T.alloc_shared((tile,), "float16")
            wide = T.alloc_shared((tile,), "float32")
            for step in T.serial(T.ceildiv(n, tile * cores)):
                first = (step * cores + cid) * tile
                live = T.min(tile, n - first)
                if first < T.min(n, stop):
                    for _repeat in T.serial(cid + 1):
                        T.copy(x[first : first + live], half[0:live])
                    T.vcast(half, wide)
                    T.copy(wide[0:live], y[first : first + live])
                elif first < n:
                    y[first] = T.cast(x[first], "float32")

    tensors = torch.ones(n).half(), torch.ones(n)
    require_agreement(main.kernel, tensors, "stop", [draw(1, 900) for _ in range(3)])


@pytest.mark.parametrize("transposed", [False, True])
def test_products_that_a_slab_skips(transposed):
    left = (16, 32) if transposed else (32, 16)

    @T.prim_func
    def main(
        a: T.Tensor(left, "float16"),
        b: T.Tensor((16, 192), "float16"),
        c: T.Tensor((32, 192), "float32"),
        slab: T.int32,
    ):
        with T.Kernel(4, is_npu=True) as (cid, _):
            x = T.alloc_shared(left, "float16")
            y = T.alloc_shared((16, 48), "float16")
            total = T.alloc_fragment((32, 48), "float32")
            if cid <= slab:
                T.copy(a, x)
                T.copy(b[0:16, cid * 48 : cid * 48 + 48], y)
                T.gemm(x, y, total, initC=True, a_transpose=transposed)
                T.copy(total, c[0:32, cid * 48 : cid * 48 + 48])

    tensors = torch.ones(left).half(), torch.ones(16, 192).half(), torch.ones(32, 192)
    require_agreement(main.kernel, tensors, "slab", [0, 1, 3])


def test_what_data_decides_counts_in_full():
    @T.prim_func
    def main(length: T.Tensor((1,), "int32"), x: T.Tensor((256,), "float32")):
        with T.Kernel(4, is_npu=True) as (cid, _):
            tile = T.alloc_shared((64,), "float32")
            left = length[0] - cid * 64
            if cid < 3 and left > 0:
                live = T.min(64, left)
                T.copy(x[cid * 64 : cid * 64 + live], tile[0:live])

    ran = machine.run(main.kernel, [torch.tensor([256], dtype=torch.int32), torch.ones(256)])
    assert counting.count(main.kernel, [{}], Mode.DEVELOPER) == ran == Counts(4 * 4 + 192 * 4)
