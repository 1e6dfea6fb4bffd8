"""TileLang as people write it. `test_language.py` runs these tests under `translate`."""

import math

import pytest
import tilelang
import tilelang.language as T
import torch
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.profiler import do_bench
from torch.testing import assert_close


def randn(*shape):
    return torch.randn(*shape, device="cuda", generator=torch.Generator("cuda").manual_seed(1))


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def scaled(x, factor: T.float32, block=32, dtype: T.dtype = T.float32):
    rows, (columns, step) = T.dynamic("rows"), T.const("columns, step")
    x: T.StridedTensor[[rows, columns], [step, 1], dtype]
    low, high = T.empty(rows, columns, dtype=dtype), T.empty((rows, columns), dtype)
    with T.Kernel(rows, T.ceildiv(columns, block)) as (row, part):
        tile = T.alloc_shared(block, dtype)
        T.annotate_layout({tile: tilelang.layout.make_swizzled_layout(tile).repeat([2, 1])})
        T.copy(x[row, part * block], tile)
        for j in T.Parallel(block):
            low[row, part * block + j] = tile[j] * factor
            high[row, part * block + j] = tile[j] + step
    return high, low


@pytest.mark.parametrize("rows", [0, 3])
def test_the_eager_form_takes_sizes_and_strides_from_its_tensors(rows):
    x = randn(rows, 50)[:, :40]
    assert_close(scaled(x, 3.0), [x + 50, x * 3])
    assert_close(scaled.compile(columns=40, step=50)(x, 3.0), [x + 50, x * 3])
    with pytest.raises(ValueError, match="`columns` has no value"):
        scaled.compile(step=50)


def row_sums(block):
    assert block <= 16, "too large"

    @T.prim_func
    def main(x: T.Tensor((20, 24), "float32"), y: T.Tensor((20,), "float32")):
        with T.Kernel(T.ceildiv(20, block)) as part:
            total = T.alloc_reducer(block, "float32", replication="all")
            T.clear(total)
            for i, j in T.Parallel(block, 24):
                total[i] += x[part * block + i, j]
            T.finalize_reducer(total)
            T.copy(total, y[part * block])

    return main


CONFIGS = [{"block": 64}, {"block": 8, "pass_configs": {}}]


def test_tuners_take_the_first_configuration_that_works_and_check_it():
    def tuned(reference):
        jitted = tilelang.jit(out_idx=-1)(row_sums)
        return tilelang.autotune(configs=CONFIGS, ref_prog=reference)(jitted)

    assert tuned(lambda x: x.sum(1))().config == {"block": 8}
    with pytest.raises(AssertionError, match="elements differ"), set_autotune_inputs(randn(20, 24)):
        tuned(lambda x: x.sum(1) + 1)()
    tuner = AutoTuner.from_kernel(row_sums, CONFIGS).set_compile_args(out_idx=[-1])
    assert_close(tuner.run().kernel(x := randn(20, 24)), x.sum(1))


def test_the_profiler_checks_results_and_gives_no_time():
    kernel = tilelang.compile(row_sums(8), out_idx=[1], target="cuda")
    profiler = kernel.get_profiler(tilelang.TensorSupplyType.Integer)
    profiler.assert_allclose(lambda x: x.sum(1))
    with pytest.raises(AssertionError, match="elements differ"):
        profiler.assert_allclose(lambda x: x.amax(1))
    assert math.isnan(profiler.do_bench()) and math.isnan(do_bench(lambda: kernel(randn(20, 24))))


@T.macro
def bump(value: T.Ref, by):
    value += by


@tilelang.jit
def staged(x: T.ptr, unused: T.Tensor((4,), T.int32), count: T.int32):
    x = T.make_tensor(x, (count,), T.float32)
    halfway, y = T.alloc_global((count,), T.float32), T.empty(count)
    with T.Kernel(1):
        for i in T.Parallel(count):
            halfway[i] = x[i]
            bump(halfway[i], 1)
    with T.Kernel(1):
        for i in T.Parallel(count):
            y[i] = halfway[i] * 2
    return y


def test_pointers_workspaces_references_and_absent_tensors():
    assert_close(staged(x := randn(9), None, 9), (x + 1) * 2)


@tilelang.jit
def positive_sums(x: T.Tensor((6, 10), T.float32), y: T.Tensor((6,), T.float32)):
    with T.Kernel(1, threads=8):
        row = T.thread_binding(0, 8, thread="threadIdx.x")
        if row >= 5:
            T.thread_return()
        T.device_assert(x[row, 0] < 100, "too large")
        for j in range(10):
            if j > 0:  # noqa: SIM102
                if x[row, j] < 0:
                    continue
            y[row] += x[row, j]


def test_early_exits_and_a_launch_that_is_repeated():
    x, y = randn(6, 10), torch.zeros(6, device="cuda")
    once = (x[:, 0] + x[:, 1:].relu().sum(1)) * (torch.arange(6, device=x.device) < 5)
    for times in (1, 2):
        positive_sums(x, y)
        assert_close(y, times * once)
    for _ in range(2):
        positive_sums(x, y.zero_())
        assert_close(y, once)


@tilelang.jit
def collectives(x: T.Tensor((4, 30), T.float32), counts: T.Tensor((3,), T.float32)):
    tails, peaks = T.empty(4, 30), T.empty(3)
    with T.Kernel(1):
        tile, best = T.alloc_fragment((4, 30), T.float32), T.alloc_reducer(3, T.float32, "max")
        T.copy(x, tile)
        T.reducer_init(best)
        for i, j in T.Parallel(4, 30):
            T.reducer_update(best[T.min(2, j // 7)], tile[i, j])
        T.finalize_reducer(best, peaks)
        T.cumsum(tile, dim=1, reverse=True)
        T.copy(tile, tails)
        T.atomic_add(counts, 1.0)
    return tails, peaks


def test_reducers_reverse_scans_and_an_atomic_on_a_whole_tile():
    tails, peaks = collectives(x := randn(4, 30), counts := torch.ones(3, device="cuda"))
    assert_close(tails, x.flip(1).cumsum(1).flip(1))
    assert peaks.tolist() == [part.max().item() for part in x.tensor_split([7, 14], 1)]
    assert counts.tolist() == [2, 2, 2]


@tilelang.jit
def hashed(x: T.Tensor((2, 6, 16), T.int64), y: T.Tensor((2, 6, 16), T.int64)):
    with T.Kernel(1):
        for i, j, k in T.Parallel(2, 6, 16):
            y[i, j, k] = T.if_then_else(x[0, 0, k] > 0, x[i, j, k], y[i, j, k])


def test_a_choice_of_wide_integers_by_one_row():
    x, y = (randn(2, 6, 16) * 1e12).long(), torch.ones(2, 6, 16, device="cuda").long()
    hashed(x, y)
    assert y.equal(x.where(x[0, 0] > 0, 1))


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scaled(x, 3.0)[1]

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.is_cuda
        return scaled(gradient + torch.zeros(3, 40, device="cuda"), 3.0)[1]


@torch.library.custom_op("suite::triple", mutates_args=(), device_types="cuda")
def triple(x: torch.Tensor) -> torch.Tensor:
    return scaled(x + torch.zeros(1, device="cuda"), 3.0)[1]


def test_code_that_torch_calls_back_sees_the_device_too():
    x = randn(3, 40).requires_grad_()
    torch.compile(Scaled.apply)(x).sum().backward()
    assert x.grad.eq(3).all()
    assert_close(triple(x.detach()), 3 * x.detach())
