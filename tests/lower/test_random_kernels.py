"""Random kernels give the same numbers before and after every pass."""

from dataclasses import replace

import pytest

from tests.lower.edges import EDGES, narrow_buffers
from tests.lower.generator import FAMILIES, kernel_text, rows
from tests.lower.running import (
    assert_same,
    outcome,
    run_lowered,
    run_original,
    run_program,
    run_text,
    small_integers,
    trace,
)
from tileops.lower import lower, pipeline
from tileops.lower.dataflow.kernels import Source
from tileops.lower.terms import algebra
from tileops.lower.terms.nodes import workspace
from tileops.npuir.targets import DEFAULT_TARGET


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", FAMILIES)
def test_lowered_equals_original(family, seed, tmp_path):
    kernel = trace(kernel_text(family, seed), tmp_path)
    arguments = small_integers(kernel, seed)
    assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))


@pytest.mark.parametrize("family", EDGES)
def test_at_the_edges_lowering_is_right_or_refuses(family, tmp_path):
    kernels = [trace(kernel_text(family, seed), tmp_path) for seed in range(8)]
    assert "right" in [outcome(each, small_integers(each), tmp_path) for each in kernels]


def test_a_lost_rounding_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(algebra, "NARROW_FLOATS", ())
    kernels = (trace(kernel_text(narrow_buffers, seed), tmp_path) for seed in range(50))
    with pytest.raises(AssertionError, match="not equal"):
        for kernel in kernels:
            outcome(kernel, small_integers(kernel), tmp_path)


@pytest.mark.parametrize("seed", range(100, 104))
@pytest.mark.parametrize("family", FAMILIES)
def test_each_pass_keeps_the_result(family, seed, tmp_path):
    kernel = trace(kernel_text(family, seed), tmp_path)
    arguments = small_integers(kernel, seed)
    expected = run_original(kernel, arguments)
    with workspace():
        source = Source(kernel, {}, patient=False)
        (program,) = source.steps(*source.launches)
        assert_same(run_program(program, source.parameters, arguments), expected)
        for step in (*pipeline.SHAPING, *pipeline.legalising()):
            program = step(program)
            assert_same(run_program(program, source.parameters, arguments), expected)


@pytest.mark.parametrize("seed", range(200, 206))
def test_a_small_buffer_splits_rows_and_keeps_the_result(seed, tmp_path):
    kernel = trace(kernel_text(rows, seed, (1024, 1031, 5003)), tmp_path)
    arguments = small_integers(kernel, seed)
    lowered = lower(kernel, replace(DEFAULT_TARGET, ub_bytes=16384, cube_cores=2))
    assert lowered.ub_bytes <= 16384
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))


def test_a_pass_that_drops_a_store_is_caught(tmp_path):
    kernel = trace(kernel_text(rows, 0), tmp_path)
    arguments = small_integers(kernel)
    with workspace():
        source = Source(kernel, {}, patient=False)
        (program,) = source.steps(*source.launches)
        broken = run_program(program.having(program.nests[1:]), source.parameters, arguments)
    with pytest.raises(AssertionError):
        assert_same(broken, run_original(kernel, arguments))
