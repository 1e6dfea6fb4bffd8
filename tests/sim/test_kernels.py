"""Whole kernels against torch, and the rules that a GPU has and NumPy lacks."""

import pytest
import torch

from tileops import sim
from tileops.diagnostics import DiagnosticError
from tileops.frontend.facades import T
from tileops.sim import plan


@pytest.fixture(autouse=True, params=["together", "block by block"])
def batches(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "block by block":
        monkeypatch.setattr(plan, "TYPICAL_LANES", 1)


def run(function, *arguments):
    return sim.run(function.kernel, arguments)


def test_global_accesses_are_guarded_on_each_axis():
    @T.prim_func
    def main(
        x: T.Tensor((3, 5), "int32"), y: T.Tensor((5, 7), "int32"), z: T.Tensor((3, 5), "int32")
    ):
        with T.Kernel(5) as bx:
            for j in T.Parallel(7):
                y[bx, j] = x[bx - 1, j - 1]
                z[bx - 1, j - 1] = bx * 7 + j

    x = torch.arange(1, 16, dtype=torch.int32).view(3, 5)
    y, z = torch.full((5, 7), -1, dtype=torch.int32), torch.zeros_like(x)
    counts = run(main, x, y, z)
    assert torch.equal(y, torch.nn.functional.pad(x, (1, 1, 1, 1)))
    assert torch.equal(z, torch.arange(35, dtype=torch.int32).view(5, 7)[1:4, 1:6])
    assert counts == sim.count(main.kernel) == sim.Counts(15 * 4, (35 + 15) * 4, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("transposed", [False, True])
def test_gemm_with_ragged_edges(dtype, transposed):
    m, n, k = 20, 13, 37

    @T.prim_func
    def main(
        a: T.Tensor((m, k), dtype),
        b: T.Tensor((n, k) if transposed else (k, n), dtype),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(2, 2) as (bx, by):
            left = T.alloc_shared((16, 16), dtype)
            right = T.alloc_shared((8, 16) if transposed else (16, 8), dtype)
            total = T.alloc_fragment((16, 8), "float32")
            for step in T.Pipelined(3, num_stages=2):
                T.copy(a[bx * 16, step * 16], left)
                T.copy(b[by * 8, step * 16] if transposed else b[step * 16, by * 8], right)
                T.gemm(left, right, total, transpose_B=transposed, clear_accum=step == 0)
            T.copy(total, c[bx * 16, by * 8])

    a, b = (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((m, k), (k, n)))
    c = torch.empty(m, n)
    counts = run(main, a, b.T if transposed else b, c)
    torch.testing.assert_close(c, a.float() @ b.float())
    assert counts == sim.count(main.kernel)
    assert counts.operations == 2 * 32 * 16 * 48


@pytest.mark.parametrize("dim", [0, 1])
def test_reductions_and_scans(dim):
    @T.prim_func
    def main(x: T.Tensor((3, 4, 4), "float32"), y: T.Tensor((3, 7, 4), "float32")):
        with T.Kernel(3) as bx:
            tile = T.alloc_fragment((4, 4), "float32")
            line = T.alloc_fragment((4,), "float32")
            T.copy(x[bx, :, :], tile)
            T.reduce_sum(tile, line, dim=dim)
            T.copy(line, y[bx, 0, :])
            T.reduce_absmax(tile, line, dim=dim)
            T.copy(line, y[bx, 1, :])
            T.fill(line, -0.5)
            T.reduce_min(tile, line, dim=dim, clear=False)
            T.copy(line, y[bx, 2, :])
            T.cumsum(tile, dim=dim, reverse=True)
            T.copy(tile, y[bx, 3:7, :])

    x, y, axis = torch.randn(3, 4, 4), torch.empty(3, 7, 4), dim + 1
    run(main, x, y)
    lines = torch.stack([x.sum(axis), x.abs().amax(axis), x.amin(axis).clamp(max=-0.5)], 1)
    torch.testing.assert_close(y, torch.cat([lines, x.flip(axis).cumsum(axis).flip(axis)], 1))


def test_a_variable_in_a_parallel_loop_is_private_and_lanes_leave_loops_alone():
    @T.prim_func
    def main(x: T.Tensor((2, 9), "int32"), steps: T.Tensor((2, 9), "int32")):
        with T.Kernel(2, threads=4) as bx:
            for i in T.Parallel(9):
                value, taken = T.alloc_var("int32", x[bx, i]), T.alloc_var("int32")
                while value != 1:
                    if taken == 12:
                        break
                    value = value // 2 if value % 2 == 0 else 3 * value + 1
                    taken += 1
                for _ in T.serial(i):
                    taken += 100
                steps[bx, i] = taken

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    x = torch.arange(1, 19, dtype=torch.int32).view(2, 9)
    steps = torch.empty_like(x)
    run(main, x, steps)
    assert steps.flatten().tolist() == [min(collatz(n + 1), 12) + n % 9 * 100 for n in range(18)]


def test_threads_accumulate_over_a_parallel_loop_and_meet_by_shuffles_and_atomics():
    @T.prim_func
    def main(x: T.Tensor((3, 150), "int32"), y: T.Tensor((3,), "int32")):
        with T.Kernel(3, threads=64) as bx:
            total = T.alloc_var("int32")
            for i in T.Parallel(150):
                total += x[bx, i]
            for stage in T.serial(5):
                total += T.shfl_xor(total, 16 >> stage)
            if T.get_thread_binding() % 32 == 0:
                T.atomic_add(y[bx], total)

    x, y = torch.randint(100, (3, 150), dtype=torch.int32), torch.zeros(3, dtype=torch.int32)
    run(main, x, y)
    assert y.tolist() == x.sum(1).tolist()


def test_shuffles_stay_in_their_group():
    @T.prim_func
    def main(y: T.Tensor((4, 8), "int32")):
        with T.Kernel(1, threads=8):
            tx = T.get_thread_binding()
            y[0, tx] = T.shfl_up(tx, 1, width=4)
            y[1, tx] = T.shfl_down(tx, 2, width=4)
            y[2, tx] = T.shfl_sync(tx, 5, width=4)
            y[3, tx] = T.ballot(tx % 3 == 0)

    y = torch.empty(4, 8, dtype=torch.int32)
    run(main, y)
    expected = [[0, 0, 1, 2, 4, 4, 5, 6], [2, 3, 2, 3, 6, 7, 6, 7], [1] * 4 + [5] * 4, [73] * 8]
    assert y.tolist() == expected


def test_each_atomic_sees_those_before_it():
    @T.prim_func
    def main(
        key: T.Tensor((40,), "int32"), sums: T.Tensor((3,), "int32"), seen: T.Tensor((40,), "int32")
    ):
        with T.Kernel(4) as bx:
            for i in T.Parallel(10):
                at = bx * 10 + i
                seen[at] = T.atomic_add(sums[key[at]], at, return_prev=True)

    key = torch.randint(3, (40,), dtype=torch.int32)
    sums, seen = torch.full((3,), 7, dtype=torch.int32), torch.empty_like(key)
    run(main, key, sums, seen)
    expected = [7, 7, 7]
    for at, bucket in enumerate(key.tolist()):
        assert seen[at] == expected[bucket]
        expected[bucket] += at
    assert sums.tolist() == expected


def test_a_serial_loop_that_carries_a_value_runs_in_order():
    @T.prim_func
    def main(x: T.Tensor((2, 8), "int32")):
        with T.Kernel(2) as bx:
            for j in T.serial(7):
                x[bx, j + 1] += x[bx, j]

    x = torch.ones(2, 8, dtype=torch.int32)
    run(main, x)
    assert x.tolist() == [list(range(1, 9))] * 2


@pytest.mark.parametrize("back", [0, 1])
def test_rows_of_a_tile_run_in_order_when_one_needs_another(back):
    @T.prim_func
    def main(x: T.Tensor((4, 3), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((4, 3), "int32")
            T.copy(x, tile)
            for i in T.serial(3):
                for j in T.Parallel(3):
                    tile[i + 1, j] += tile[i + 1 - back, j]
            T.copy(tile, x)

    x = torch.ones(4, 3, dtype=torch.int32)
    run(main, x)
    assert x[:, 0].tolist() == ([1, 2, 3, 4] if back else [1, 2, 2, 2])


def test_a_bound_value_outlives_a_store_and_unwritten_tiles_are_nan():
    @T.prim_func
    def main(x: T.Tensor((3, 4), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((4,), "float32")
            for i in T.Parallel(4):
                old = x[0, i]
                x[0, i] = x[1, i]
                x[1, i] = old
                x[2, i] = tile[i]

    x = torch.arange(12.0).view(3, 4)
    run(main, x)
    assert x[:2].tolist() == [[4, 5, 6, 7], [0, 1, 2, 3]] and x[2].isnan().all()


def test_a_branch_is_decided_before_its_body_changes_the_condition():
    @T.prim_func
    def main(flag: T.Tensor((4,), "bool"), y: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                if flag[i]:
                    flag[i] = False
                    y[i] = 1
                else:
                    y[i] = 2

    y = torch.zeros(4, dtype=torch.int32)
    run(main, torch.tensor([True, False, True, False]), y)
    assert y.tolist() == [1, 2, 1, 2]


def test_a_vector_load_through_pointers():
    @T.prim_func
    def main(x: T.Tensor((4, 6), "float16"), y: T.Tensor((3, 4), "int32")):
        with T.Kernel(1, threads=3):
            tx = T.get_thread_binding()
            words = T.alloc_local((4,), "int32")
            source = T.address_of(x[tx * 8 // 6, tx * 8 % 6])
            T.call_extern("handle", "tileops::load16", T.address_of(words[0]), source)
            for k in T.vectorized(4):
                y[tx, k] = words[k]

    x, y = torch.randn(4, 6).half(), torch.empty(3, 4, dtype=torch.int32)
    run(main, x, y)
    assert torch.equal(y.view(torch.float16).view(4, 6), x)


def test_c_functions_on_half_words():
    @T.prim_func
    def main(x: T.Tensor((5,), "uint32")):
        with T.Kernel(1):
            x[2] = T.call_extern("uint32", "__vmaxu2", x[0], x[1])
            x[3] = T.call_extern("uint32", "__vcmpgtu2", x[0], x[1])
            x[4] = T.call_extern("uint32", "__umulhi", x[0], x[1])

    x = torch.tensor([0x8000_0001, 0x0002_FFFF, 0, 0, 0], dtype=torch.uint32)
    run(main, x)
    assert x[2:].tolist() == [0x8000_FFFF, 0xFFFF_0000, 0x8000_0001 * 0x0002_FFFF >> 32]


def test_a_parallel_loop_stops_at_the_edge_of_its_fragment():
    @T.prim_func
    def main(x: T.Tensor((2, 3), "float32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((2, 3), "float32")
            for i, j in T.Parallel(2, 6):
                tile[i, j] = i * 10 + j
            T.copy(tile, x)

    x = torch.empty(2, 3)
    run(main, x)
    assert x.tolist() == [[0, 1, 2], [10, 11, 12]]


def test_a_fragment_starts_at_zero():
    @T.prim_func
    def main(x: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            T.copy(T.alloc_fragment((4,), "float32"), x)

    x = torch.ones(4)
    run(main, x)
    assert not x.any()


def pipeline(arrivals):
    @T.prim_func
    def main(x: T.Tensor((2, 5, 4), "float32"), y: T.Tensor((2, 4), "float32")):
        with T.Kernel(2, threads=256) as bx:
            stage, total = T.alloc_shared((4,), "float32"), T.alloc_fragment((4,), "float32")
            full, empty = T.alloc_barrier(arrivals), T.alloc_barrier(128)
            with T.ws(0):
                T.clear(total)
                for step in T.serial(5):
                    T.barrier_wait(full, step % 2)
                    for i in T.Parallel(4):
                        total[i] += stage[i]
                    T.barrier_arrive(empty)
                T.copy(total, y[bx, :])
            with T.ws(1):
                for step in T.serial(5):
                    T.barrier_wait(empty, (step + 1) % 2)
                    T.tma_copy(x[bx, step, :], stage, barrier=full)
                    T.barrier_arrive(full)

    return main


def test_a_producer_and_a_consumer_take_turns():
    x, y = torch.randn(2, 5, 4), torch.empty(2, 4)
    run(pipeline(128), x, y)
    torch.testing.assert_close(y, x.sum(1))


def test_blocks_may_meet_a_barrier_different_numbers_of_times():
    @T.prim_func
    def main(y: T.Tensor((3,), "int32")):
        with T.Kernel(3, threads=256) as bx:
            cell = T.alloc_shared((1,), "int32")
            for _ in T.serial(bx + 1):
                if T.get_thread_binding() < 128:
                    T.sync_threads(1, 256)
                    y[bx] = cell[0]
                else:
                    cell[0] = (bx + 1) * 10
                    T.named_barrier_arrive(1, 256)

    y = torch.zeros(3, dtype=torch.int32)
    run(main, y)
    assert y.tolist() == [10, 20, 30]


def test_a_sync_among_some_threads_leaves_blocks_batched():
    @T.prim_func
    def main(x: T.Tensor((8,), "int32")):
        with T.Kernel(8, threads=64) as bx:
            if T.get_thread_binding() < x[bx]:
                T.sync_threads(3, 32)

    assert not plan.plan(main.kernel.body[0], lambda size: None).divergent


def test_a_barrier_that_never_completes_is_reported():
    with pytest.raises(DiagnosticError, match=r"test_kernels.py:\d+: error R4.*`full`"):
        run(pipeline(256), torch.randn(2, 5, 4), torch.empty(2, 4))


@pytest.mark.parametrize(("limit", "code"), [(4, None), (5, "R2"), (-1, "R3")])
def test_run_time_faults(limit, code):
    @T.prim_func
    def main(count: T.int32):
        with T.Kernel(2):
            tile = T.alloc_shared((4,), "float32")
            assert count >= 0
            for i in T.Parallel(8):
                if i < count:
                    tile[i] = 0

    if code is None:
        assert run(main, limit) == sim.Counts()
    else:
        with pytest.raises(DiagnosticError, match=f"error {code}"):
            run(main, limit)


def test_random_numbers_are_uniform_and_follow_the_seed():
    @T.prim_func
    def main(seed: T.int32, y: T.Tensor((8, 500), "float32")):
        with T.Kernel(8) as bx:
            T.rng_init(seed)
            for i in T.Parallel(500):
                y[bx, i] = T.rng_rand_float()

    first, again, other = torch.empty(3, 8, 500)
    for seed, y in ((1, first), (1, again), (2, other)):
        run(main, seed, y)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert abs(first.mean() - 0.5) < 0.02 and first.unique().numel() > 3990


def test_counting_needs_no_memory_for_the_tensors():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n,), "float16"), y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 4096)) as bx:
            for i in T.Parallel(4096):
                value = x[bx * 4096 + i]
                y[bx * 4096 + i] = T.exp(value) * value

    size = 2**24 - 5
    assert sim.count(main.kernel, {"n": size}) == sim.Counts(2 * size, 4 * size, 2 * 2**24)
    with pytest.raises(ValueError, match="needs a value for n"):
        sim.count(main.kernel)
