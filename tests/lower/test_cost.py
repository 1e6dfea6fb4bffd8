"""The cost model: what it reads from kernels, and what the lowering chooses by it."""

import re
import statistics

import pytest

from benchmarks import cost_model
from tests.lower.generator import broadcast, kernel_text, rows, scans, windows
from tests.lower.matrices import case, gemm
from tests.lower.running import retrace, retrace_all, trace
from tests.lower.test_kernels import LERP
from tests.lower.test_matrix import LARGE
from tileops.cost.model import estimate
from tileops.cost.speeds import Speeds
from tileops.lower import lower, pipeline
from tileops.lower.targets.npuir import Npuir
from tileops.lower.terms.nodes import workspace
from tileops.npuir import metering, runs
from tileops.npuir.dialect import T
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

N = 1 << 24


def timed(kernel, target=DEFAULT_TARGET, cached=()):
    return estimate(metering.measure(kernel, [{}], Mode.DEVELOPER, target, cached), target.speeds)


def exponential(tile=8192, cores=48, repeats=1, shared=False, by_element=False):
    @T.prim_func
    def main(x: T.Tensor((N,), "float16"), y: T.Tensor((N,), "float16")):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            source = T.alloc_shared((tile,), "float16")
            other = T.alloc_shared((tile,), "float16")
            result = source if shared else other
            for step in T.serial(T.ceildiv(N, tile * cores)):
                start = (step * cores + cid) * tile
                if start < N:
                    T.copy(x[start : start + tile], source)
                    for _repeat in T.serial(repeats):
                        T.vexp(source, result)
                    if by_element:
                        for lane in T.serial(tile):
                            result[lane] = source[tile - 1 - lane]
                    T.copy(result, y[start : start + tile])

    return main.kernel


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"tile": 2048}, "copies"),
        ({"cores": 12}, "copies"),
        ({"tile": 2048, "cores": N // 2048}, "copies"),
        ({"repeats": 20}, "vector"),
        ({"by_element": True}, "scalar"),
    ],
)
def test_each_known_waste_costs_time_and_is_named(options, limit):
    plain, wasteful = timed(exponential()), timed(exponential(**options))
    assert wasteful.limit == limit and wasteful.microseconds > 1.25 * plain.microseconds


def test_one_tile_for_input_and_output_stalls_the_arithmetic():
    apart, shared = (timed(exponential(4096, repeats=8, shared=each)) for each in (False, True))
    assert shared.microseconds > 1.3 * apart.microseconds


def test_memory_is_the_limit_unless_the_data_is_in_l2():
    kernel = exponential(16384)
    cold, slow = timed(kernel), timed(kernel, TargetSoc.parse("910B4"))
    assert (cold.limit, slow.limit) == ("memory", "memory")
    assert slow.microseconds > 1.8 * cold.microseconds
    assert timed(kernel, cached=("x",)).limit == "copies"


@pytest.mark.parametrize(("cores", "blocks"), [(4, 1), (48, 1), (49, 2), (1024, 22)])
def test_blocks_take_turns_on_the_cores(cores, blocks):
    kernel = exponential(cores=cores)
    found = runs.executions(kernel, [{}], 48)
    [first] = [each for statement, each in found if statement is kernel.body[0].body[0]]
    assert first.total(1) == cores and len({*first.core}) == min(cores, 48)
    assert metering.measure(kernel, [{}], Mode.DEVELOPER, DEFAULT_TARGET).blocks == blocks


def test_a_sample_of_the_trips_stands_for_them_all(monkeypatch):
    kernel = exponential(64, repeats=3)
    sampled = timed(kernel).microseconds
    monkeypatch.setattr(metering, "_MOST_RUNS", N)
    assert sampled == pytest.approx(timed(kernel).microseconds, rel=0.02)


def median_error(speeds):
    return statistics.median(abs(each.ratio(speeds) - 1) for each in cost_model.timings())


def test_the_constants_fit_the_published_timings():
    assert median_error(Speeds()) < 0.12 < median_error(Speeds(memory_bytes=1e6, wait=0.5))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", [broadcast, rows, windows, scans, gemm])
def test_the_tile_program_and_its_text_are_priced_alike(family, seed, tmp_path):
    text = case(gemm, seed).text if family is gemm else kernel_text(family, seed)
    kernel, target = trace(text, tmp_path), Npuir(DEFAULT_TARGET, turns=family is not gemm)
    with workspace():
        launches = pipeline.tile_program(kernel, target, {}, patient=family is gemm).steps
        planned = sum(target.estimate(launch).microseconds for launch in launches)
    lowered = lower(kernel)
    traced = zip(lowered.kernels, retrace_all(lowered, tmp_path), strict=True)
    printed = sum(each.launches * timed(kernel).microseconds for each, kernel in traced)
    assert planned == pytest.approx(printed, rel=0.25)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_tile_is_both_loaded_and_stored_in_a_loop(dtype, tmp_path):
    kernel = retrace(lower(trace(LERP.format(n=N, dtype=dtype), tmp_path)), tmp_path)
    work = metering.measure(kernel, [{}], Mode.DEVELOPER, DEFAULT_TARGET)
    assert (work.vector.stalls, timed(kernel).limit) == (0, "memory")


def test_a_product_of_few_rows_uses_every_cube_core(tmp_path):
    made = case(gemm, **LARGE | {"m": 4, "n": 3072, "k": 4096})
    lowered = lower(trace(made.text, tmp_path))
    assert lowered.cores >= DEFAULT_TARGET.cube_cores and not re.search(r"T\.v", lowered.source)
