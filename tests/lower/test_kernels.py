"""What the emitted kernels look like, and what is refused."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.lower.generator import FAMILIES, kernel_text
from tests.lower.running import (
    assert_same,
    retrace,
    run_lowered,
    run_original,
    run_text,
    small_integers,
    trace,
)
from tileops import hivm, sim
from tileops.diagnostics import Refused
from tileops.lower import lower
from tileops.npuir.targets import TargetSoc

LERP = """
def main(
    a: T.Tensor(({n},), "{dtype}"),
    b: T.Tensor(({n},), "{dtype}"),
    w: T.Tensor(({n},), "{dtype}"),
    out: T.Tensor(({n},), "{dtype}"),
):
    with T.Kernel(T.ceildiv({n}, 1024), threads=128) as bx:
        start = T.alloc_fragment((1024,), "{dtype}")
        T.copy(a[bx * 1024 : (bx + 1) * 1024], start)
        for i, j in T.Parallel(128, 8):
            k = i * 8 + j
            start[k] = start[k] + w[bx * 1024 + k] * (b[bx * 1024 + k] - start[k])
        T.copy(start, out[bx * 1024 : (bx + 1) * 1024])
"""
SOFTMAX = """
def main(x: T.Tensor(({m}, {n}), "bfloat16"), y: T.Tensor(({m}, {n}), "bfloat16")):
    with T.Kernel({m}, threads=128) as row:
        values = T.alloc_fragment((1, T.ceildiv({n}, 256) * 256), "float32")
        row_max = T.alloc_fragment((1,), "float32")
        row_sum = T.alloc_fragment((1,), "float32")
        for j in T.Parallel(values.shape[1]):
            values[0, j] = T.if_then_else(j < {n}, x[row, j], -T.infinity("float32"))
        T.reduce_max(values, row_max, dim=1)
        for j in T.Parallel(values.shape[1]):
            values[0, j] = T.exp(values[0, j] - row_max[0])
        T.reduce_sum(values, row_sum, dim=1)
        for j in T.Parallel(values.shape[1]):
            y[row, j] = values[0, j] / row_sum[0]
"""
# Each warp's own maximum stays in its register, and is merged with all the warps'.
HELD_ROW = """
def main(x: T.Tensor((3, 1024), "float32"), y: T.Tensor((3, 1024), "float32")):
    with T.Kernel(3, threads=128) as row:
        tx = T.get_thread_binding()
        held = T.alloc_local((8,), "float32")
        part = T.alloc_local((1,), "float32")
        tops = T.alloc_shared((4,), "float32")
        sums = T.alloc_shared((4,), "float32")
        for i in T.unroll(8):
            held[i] = x[row, i // 4 * 512 + tx * 4 + i % 4]
        part[0] = held[0]
        for i in T.unroll(1, 8):
            part[0] = T.max(part[0], held[i])
        for stage in T.unroll(5):
            part[0] = T.max(part[0], T.shfl_xor(part[0], T.int32(16) >> stage))
        if tx % 32 == 0:
            tops[tx // 32] = part[0]
        T.sync_threads()
        for w in T.unroll({warps}):
            part[0] = T.max(part[0], tops[w])
        for i in T.unroll(8):
            held[i] = held[i] - part[0]
        part[0] = held[0]
        for i in T.unroll(1, 8):
            part[0] = part[0] + held[i]
        for stage in T.unroll(5):
            part[0] = part[0] + T.shfl_xor(part[0], T.int32(16) >> stage)
        if tx % 32 == 0:
            sums[tx // 32] = part[0]
        T.sync_threads()
        part[0] = sums[0]
        for w in T.unroll(1, 4):
            part[0] = part[0] + sums[w]
        for i in T.unroll(8):
            y[row, i // 4 * 512 + tx * 4 + i % 4] = held[i] + part[0]
"""
SPLIT_ROW = """
def main(
    x: T.Tensor((3, {n}), "float32"),
    tops: T.Tensor((12,), "float32"),
    y: T.Tensor((3, {n}), "float32"),
):
    with T.Kernel(4, 3, threads=128) as (segment, row):
        held = T.alloc_fragment((1, 512), "float32")
        top = T.alloc_fragment((1,), "float32")
        total = T.alloc_local((1,), "float32")
        for j in T.Parallel(512):
            held[0, j] = T.if_then_else(segment * 512 + j < {n}, x[row, segment * 512 + j], -9.0)
        T.reduce_max(held, top, dim=1)
        tops[row * 4 + segment] = top[0]
        T.sync_grid()
        total[0] = -99.0
        for other in T.serial(4):
            total[0] = T.max(total[0], tops[row * 4 + other])
        for j in T.Parallel(512):
            if segment * 512 + j < {n}:
                y[row, segment * 512 + j] = (held[0, j] - top[0]) * total[0]
"""
ARGMAX = """
def main(x: T.Tensor((5, 101), "float32"), out: T.Tensor((5,), "int64")):
    with T.Kernel(5, threads=32) as row:
        tx = T.get_thread_binding()
        top = T.alloc_local((1,), "float32")
        place = T.alloc_local((1,), "int32")
        top[0] = -T.infinity("float32")
        place[0] = 101
        for t in T.serial(4):
            if t * 32 + tx < 101:
                v, i = x[row, t * 32 + tx], t * 32 + tx
                if {better}:
                    top[0] = v
                    place[0] = i
        for stage in T.serial(5):
            v = T.shfl_xor(top[0], T.int32(16) >> stage)
            i = T.shfl_xor(place[0], T.int32(16) >> stage)
            if {better}:
                top[0] = v
                place[0] = i
        if tx == 0:
            out[row] = place[0]
"""
FIRST_GREATEST = (
    "v > top[0] or (T.isnan(v) and not T.isnan(top[0])) "
    "or ((v == top[0] or (T.isnan(v) and T.isnan(top[0]))) and i < place[0])"
)


def over_rows(*lines, y="(6, 40)", dtype="float32"):
    body = "\n        ".join(lines)
    return f"""
def main(x: T.Tensor((6, 40), "{dtype}"), y: T.Tensor({y}, "float32")):
    with T.Kernel(6, threads=32) as row:
        {body}
"""


@pytest.mark.parametrize(("dtype", "operations"), [("float32", 3), ("float16", 7), ("bfloat16", 7)])
@pytest.mark.parametrize("chip", ["910B2C", "910B4"])
def test_lerp_takes_the_fewest_operations_on_every_core(dtype, operations, chip, tmp_path):
    kernel, target = trace(LERP.format(n=2**22 + 5, dtype=dtype), tmp_path), TargetSoc.parse(chip)
    lowered = lower(kernel, target)
    assert lowered.source.count("T.v") == operations
    assert lowered.cores == target.vector_cores
    moved = sim.count(retrace(lowered, tmp_path)).bytes_moved
    assert moved == 4 * (2**22 + 5) * getattr(torch, dtype).itemsize


@pytest.mark.parametrize(("n", "reads"), [(1, 1), (1009, 1), (32768, 1), (100003, 2)])
def test_softmax_reads_a_row_once_if_it_fits(n, reads, tmp_path):
    lowered = lower(trace(SOFTMAX.format(m=50, n=n), tmp_path))
    assert "vselect" not in lowered.source and not lowered.scalar_loops
    assert sim.count(retrace(lowered, tmp_path)).bytes_read == reads * 50 * n * 2
    x = torch.randn(50, n, generator=torch.Generator().manual_seed(0)).bfloat16()
    x[0, : n // 2] = -math.inf
    y = run_text(lowered, [x, torch.zeros_like(x)], tmp_path)[1]
    torch.testing.assert_close(y, x.float().softmax(1).bfloat16())


@pytest.mark.parametrize(("m", "n"), [(64, 512), (4096, 512), (256, 28672)])
def test_a_broadcast_row_is_seldom_read_again(m, n, tmp_path):
    text = f"""
        def main(x: T.Tensor(({m * n},), "float16"), bias: T.Tensor(({n},), "float16")):
            with T.Kernel({m * n // 256}, threads=256) as bx:
                for i in T.Parallel(256):
                    x[bx * 256 + i] += bias[(bx * 256 + i) % {n}]
    """
    moved = sim.count(retrace(lower(trace(text, tmp_path)), tmp_path)).bytes_moved
    assert moved <= 1.1 * (2 * m + 1) * n * 2


def test_the_text_keeps_the_names(tmp_path):
    text = lower(trace(SOFTMAX.format(m=50, n=300), tmp_path)).source
    assert 'x: T.Tensor((50, 300), "bfloat16")' in text
    assert 'T.reduce(values, row_max, dims=[1], reduce_mode="max")' in text


def test_argmax_over_threads_is_two_reductions(tmp_path):
    lowered = lower(trace(ARGMAX.format(better=FIRST_GREATEST), tmp_path))
    assert lowered.source.count("T.reduce(") == 2 and not lowered.scalar_loops
    x = torch.randn(5, 101, generator=torch.Generator().manual_seed(0))
    x[0, [7, 90]], x[1, [64, 33]], x[2], x[3, 100] = 9, math.nan, -math.inf, math.inf
    out = run_text(lowered, [x, torch.zeros(5, dtype=torch.int64)], tmp_path)[1]
    assert out.tolist() == x.argmax(1).tolist()


def test_another_tie_rule_is_not_taken_for_argmax(tmp_path):
    kernel = trace(
        ARGMAX.format(better="v >= top[0]").replace("T.serial(5)", "T.serial(2)"), tmp_path
    )
    arguments = small_integers(kernel)
    assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))


SOUND = {
    "first match": over_rows(
        "found = T.alloc_var('float32', init=-1.0)",
        "for j in T.serial(40):",
        "    if x[row, j] > 3:",
        "        found = j",
        "        T.loop_break()",
        "y[row] = found",
        y="(6,)",
    ),
    "halves swapped": over_rows(
        "for j in T.Parallel(40):",
        "    y[row, j] = T.if_then_else(j < 20, -x[row, j + 20], x[row, j - 20])",
    ),
    "equal digits": """
        def main(x: T.Tensor((4,), "float32"), y: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=64):
                for i in T.Parallel(64):
                    y[i] = x[i % 4] + x[i // 4 % 4] * 10 + x[i // 16] * 100
    """,
    "reversed": over_rows("for j in T.Parallel(40):", "    y[row, 39 - j] = x[row, j]"),
    "transposed": over_rows("for j in T.Parallel(40):", "    y[j, row] = x[row, j]", y="(40, 6)"),
    "row chosen by data": over_rows(
        "for j in T.Parallel(40):", "    y[row, j] = x[x[row, 0] + 2, j]", dtype="int32"
    ),
    "column chosen by data": over_rows(
        "for j in T.Parallel(40):", "    y[row, j] = x[row, x[row, j] * 12]", dtype="int32"
    ),
    "in place": over_rows("for j in T.Parallel(40):", "    y[row, j] = y[row, j] * 2 + x[row, j]"),
    "in place across elements": over_rows(
        "first = x[row, 0]", "for j in T.Parallel(40):", "    x[row, j] = x[row, j] - first"
    ),
    "reads its own store": over_rows(
        "for j in T.Parallel(40):", "    y[row, j] = x[row, j] + 1", "    x[row, j] = y[row, j] * 2"
    ),
    "states that swap": over_rows(
        "a = T.alloc_var('float32', init=1.0)",
        "b = T.alloc_var('float32', init=2.0)",
        "for j in T.serial(5):",
        "    held = a + x[row, j]",
        "    a = b",
        "    b = held",
        "y[row] = a * 100 + b",
        y="(6,)",
    ),
    "triangular loop": over_rows(
        "total = T.alloc_var('float32', init=0.0)",
        "for j in T.serial(row * 3):",
        "    total += x[row, j]",
        "y[row] = total",
        y="(6,)",
    ),
    "flag over a block, then a function with steps": over_rows(
        "small = T.alloc_local((1,), 'bool')",
        "small[0] = True",
        "for j in T.serial(40):",
        "    small[0] = small[0] and x[row, j] < 4",
        "for j in T.Parallel(40):",
        "    y[row, j] = T.if_then_else(small[0], x[row, j], T.fmod(x[row, j], 3.0))",
    ),
    "a cell that the loop only reads": over_rows(
        "kept = T.alloc_local((2,), 'float32')",
        "kept[0] = x[row, 0]",
        "for j in T.serial(40):",
        "    kept[1] += x[row, j // 8 + j % 8 * 5] - kept[0]",
        "y[row] = kept[1]",
        y="(6,)",
    ),
    "cumsum": over_rows(
        "values = T.alloc_fragment((40,), 'float32')",
        "T.copy(x[row, :], values)",
        "T.cumsum(values, dim=0)",
        "T.copy(values, y[row, :])",
    ),
    "tree in shared memory": over_rows(
        "tx = T.get_thread_binding()",
        "parts = T.alloc_shared((32,), 'float32')",
        "parts[tx] = x[row, tx]",
        "for level in T.serial(5):",
        "    T.sync_threads()",
        "    if tx < (16 >> level):",
        "        parts[tx] = parts[tx] + parts[tx + (16 >> level)]",
        "if tx == 0:",
        "    y[row] = parts[0]",
        y="(6,)",
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_idiom(name, tmp_path):
    kernel = trace(SOUND[name], tmp_path)
    arguments = small_integers(kernel)
    assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))


def test_a_running_product_keeps_its_order(tmp_path):
    text = over_rows(
        "product = T.alloc_var('float32', init=1.0)",
        "for t in T.serial(2):",
        "    for j in T.serial(20):",
        "        product = product * x[row, t * 20 + j]",
        "        y[row, t * 20 + j] = product",
    )
    kernel, x = trace(text, tmp_path), torch.full((6, 40), 1e4)
    x[0, 3], x[1, :20], x[2] = 0, 0.03, -1.5
    arguments = [x, torch.zeros_like(x)]
    assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))


def test_a_gather_is_reported_with_its_line(tmp_path):
    (loop,) = lower(trace(SOUND["column chosen by data"], tmp_path)).scalar_loops
    assert (loop.code, loop.line, loop.severity) == ("L5", 8, "warning")
    assert "`x` is gathered" in loop.message


def test_dynamic_sizes_and_scalar_arguments(tmp_path):
    text = """
        def main(x: T.Tensor((T.dynamic("n"),), "float32"), scale: T.float32, shift: T.int32):
            with T.Kernel(T.ceildiv(x.shape[0], 64), threads=64) as bx:
                for i in T.Parallel(64):
                    x[bx * 64 + i] = x[bx * 64 + i] * scale + shift
    """
    kernel, x = trace(text, tmp_path), torch.arange(100.0)
    assert_same(run_text(lower(kernel, sizes={"n": 100}), [x, 0.5, 3], tmp_path)[0], x * 0.5 + 3)
    with pytest.raises(Refused, match="dynamic size `n`"):
        lower(kernel)


REFUSED = {
    "float64": (over_rows("y[row, 0] = x[row, 0]", dtype="float64"), "L2", 5, "`x` is float64"),
    "float8": (over_rows("y[row, 0] = x[row, 0]", dtype="float8_e5m2"), "L2", 5, "float8_e5m2"),
    "atomic": (
        over_rows("y[row, 1] = T.atomic_max(x[0, 0], 1, return_prev=True)", dtype="int8"),
        "L1",
        7,
        "atomic max",
    ),
    "function": (over_rows("y[row, 0] = T.atan(x[row, 0])"), "L1", 7, "`atan`"),
    "while": (over_rows("while x[0, 0] > row:", "    x[0, 0] = 0"), "L1", 7, "`while`"),
    "overlapping stores": (
        over_rows("for j in T.Parallel(40):", "    y[row, j] = x[0, j]", "y[0, 3] = x[row, 0]"),
        "L3",
        9,
        "several blocks",
    ),
    "sliding store": (
        over_rows("for j in T.serial(4):", "    y[0, row + j] = x[row, j]"),
        "L3",
        8,
        "same place",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_construct_and_its_line(name, tmp_path):
    text, code, line, words = REFUSED[name]
    with pytest.raises(Refused) as refusal:
        lower(trace(text, tmp_path))
    diagnostic = refusal.value.diagnostic
    assert (diagnostic.code, diagnostic.line) == (code, line)
    assert words in diagnostic.message


@pytest.mark.parametrize("warps", [4, 3])
def test_a_partial_maximum_goes_only_if_the_whole_covers_it(warps, tmp_path):
    kernel = trace(HELD_ROW.format(warps=warps), tmp_path)
    arguments = small_integers(kernel)
    arguments[0][:, -1] = 9
    assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))
    if warps == 4:
        assert sim.count(retrace(lower(kernel), tmp_path)).bytes_read == arguments[0].nbytes


@pytest.mark.parametrize("n", [2048, 1801])
def test_blocks_read_each_others_results_after_a_grid_barrier(n, tmp_path):
    kernel = trace(SPLIT_ROW.format(n=n), tmp_path)
    arguments = small_integers(kernel)
    arguments[0] += torch.arange(3 * n).view(3, n) % 1999 // 100
    lowered = lower(kernel)
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))
    assert not lowered.scalar_loops
    assert sim.count(retrace(lowered, tmp_path)).bytes_read <= 3.1 * arguments[0].nbytes


@pytest.mark.parametrize("last", [3, 1])
def test_interleaved_accumulators_are_one_sum_if_each_counts_once(last, tmp_path):
    text = f"""
    def main(x: T.Tensor((3, 512), "float32"), y: T.Tensor((3,), "float32")):
        with T.Kernel(3, threads=1) as row:
            sums = T.alloc_local((4,), "float32")
            for k in T.serial(128):
                for lane in T.unroll(4):
                    sums[lane] = sums[lane] + x[row, k * 4 + lane]
            y[row] = sums[2] + sums[0] + (sums[1] + sums[{last}])
    """
    kernel = trace(text, tmp_path)
    arguments, lowered = small_integers(kernel), lower(kernel)
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))
    assert (lowered.source.count("T.copy(x") == 1) == (last == 3)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_condition_that_serves_as_an_index_is_zero_or_one(sign, tmp_path):
    text = """
    def main(
        flag: T.Tensor((1,), "float32"),
        x: T.Tensor((2, 64), "float32"),
        y: T.Tensor((64,), "float32"),
    ):
        with T.Kernel(1, threads=64) as _:
            row = T.cast(flag[0] > 0.5, "int32")
            for i in T.Parallel(64):
                y[i] = x[row, i]
    """
    kernel = trace(text, tmp_path)
    arguments = small_integers(kernel)
    arguments[0].fill_(sign)
    assert_same(run_text(lower(kernel), arguments, tmp_path), run_original(kernel, arguments))


def test_the_text_is_the_same_in_every_process(tmp_path):
    kernel = trace(ARGMAX.format(better=FIRST_GREATEST), tmp_path)
    script = "import gpu_0, tileops.lower as l; print(l.lower(gpu_0.main.kernel).source, end='')"
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": str(tmp_path)}
    root = Path(__file__).parents[2]
    text = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=root, text=True
    )
    assert text == lower(kernel).source


@pytest.mark.parametrize("family", FAMILIES)
def test_the_compiler_accepts_random_kernels(family, tmp_path):
    pytest.importorskip("ascendnpuir")
    for seed in range(3):
        verdict = hivm.check(retrace(lower(trace(kernel_text(family, seed), tmp_path)), tmp_path))
        assert (verdict.compiler, verdict.retried) == ("accepted", False), verdict.diagnostics
