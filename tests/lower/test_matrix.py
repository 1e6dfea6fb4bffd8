"""Kernels with matrix products give their originals' results, on tiles that suit the cube unit."""

import pytest

from tests.lower.matrices import MATRICES, Case, attention, case, chunks, convolution, gemm, grouped
from tests.lower.running import judged, retrace, retrace_all, trace
from tileops import hivm, ir
from tileops.lower import lower
from tileops.lower.matrix import cube, layout, slabs
from tileops.npuir import counting
from tileops.npuir.mode import Mode

PLAIN = {
    "batch": 1,
    "dtype": "float16",
    "operand": "loaded",
    "epilogue": "none",
    "splits": 1,
    "clears": False,
}
RAGGED = PLAIN | {"m": 47, "n": 70, "k": 24}
# Past the largest tiles, so that each side has whole tiles and then a remainder.
LARGE = PLAIN | {
    "m": 133,
    "n": 261,
    "k": 272,
    "rows": 128,
    "columns": 128,
    "depth": 128,
    "result": "float16",
}
FLASH = {
    "heads": 1,
    "group": 2,
    "size": 16,
    "rows": 16,
    "columns": 16,
    "queries": 21,
    "keys": 37,
    "dtype": "float16",
}
FLASH |= {"cache": "full", "mask": "none", "capped": False, "running": True, "scale": "0.0625"}

GEMMS = {
    "a b": {"flip_a": False, "flip_b": False},
    "a b'": {"flip_a": False, "flip_b": True},
    "a' b": {"flip_a": True, "flip_b": False},
    "a' b'": {"flip_a": True, "flip_b": True},
    "tails past whole tiles": LARGE,
    "one row": {"m": 1},
    "one column past every aligned width": LARGE | {"m": 34, "n": 385, "k": 560},
    "depth of one": {"k": 1, "operand": "rectified"},
    "batched": {"batch": 3, "shared": False},
    "int8": {"dtype": "int8"},
    "clear_accum": {"clears": True},
    "bias and activation": {"epilogue": "relu", "dtype": "bfloat16"},
    "residual in place": {"epilogue": "residual"},
    "computed operand": {"operand": "shifted"},
    "split depth": {"k": 70, "splits": 3},
}
ATTENTIONS = {
    "causal": {"mask": "causal", "masks_first": True},
    "window": {"mask": "window", "window": 3, "masks_first": False},
    "softcap and a passed scale": {"capped": True, "scale": "scale"},
    "one tile's maximum": {"running": False, "guarded": False},
    "rows with no key": {"mask": "causal", "queries": 40, "keys": 16},
    "NaN past the length": {"cache": "padded", "keys": 64, "lengths": [5, 40]},
    "NaN past the length, at a passed scale": {
        "cache": "padded",
        "mask": "causal",
        "scale": "scale",
        "keys": 48,
        "lengths": [5, 30],
    },
    "paged": {"cache": "paged", "queries": 1},
    "packed": {"cache": "packed", "mask": "causal"},
}


def lowered(made, folder):
    return lower(trace(made.text, folder))


@pytest.mark.parametrize("name", GEMMS)
def test_gemm(name, tmp_path):
    assert case(gemm, **RAGGED | GEMMS[name]).outcome(tmp_path) == "right"


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, tmp_path):
    assert case(attention, **FLASH | ATTENTIONS[name]).outcome(tmp_path) == "right"


@pytest.mark.parametrize("planar", [False, True])
def test_convolution(planar, tmp_path):
    made = case(convolution, planar=planar, taps=3, stride=2, pad=1, inputs=3)
    assert made.outcome(tmp_path) == "right"


def test_groups_may_be_empty_or_end_inside_a_tile(tmp_path):
    assert case(grouped, sizes=[19, 0, 40], searches=True).outcome(tmp_path) == "right"


DEPTH_IN_GROUPS = """
def main(
    a: T.Tensor((50, 64), "float16"),
    starts: T.Tensor((3,), "int32"),
    c: T.Tensor((2, 64, 64), "float32"),
):
    with T.Kernel(2, 16) as (group, tile):
        left, right = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
        total = T.alloc_fragment((16, 16), "float32")
        top, side, end = tile // 4 * 16, tile % 4 * 16, starts[group + 1]
        T.clear(total)
        for step in T.serial(T.ceildiv(end - starts[group], 16)):
            for i, j in T.Parallel(16, 16):
                row = starts[group] + step * 16 + i
                left[i, j] = T.if_then_else(row < end, a[row, top + j], 0)
                right[i, j] = T.if_then_else(row < end, a[row, side + j], 0)
            T.gemm(left, right, total, transpose_A=True)
        T.copy(total, c[group, top, side])
"""


def test_groups_along_the_depth_in_slabs_that_cut_a_row_of_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "MOST_SCRATCH_BYTES", 20_000)
    assert Case(DEPTH_IN_GROUPS, {"starts": [0, 20, 50]}).outcome(tmp_path) == "right"


@pytest.mark.parametrize("feeds", [False, True])
def test_the_host_loops_only_over_a_state_that_feeds_a_product(feeds, tmp_path):
    made = case(chunks, length=64, reads=False, feeds=feeds, decay="gated", counted=True)
    assert made.outcome(tmp_path) == "right"
    assert any(each.launches >= 4 for each in lowered(made, tmp_path).kernels) == feeds


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", MATRICES)
def test_random_kernel(family, seed, tmp_path, monkeypatch):
    # Small kernels then have several tiles on every side.
    monkeypatch.setattr(cube, "_LONGEST_SIDE", 32)
    monkeypatch.setattr(cube, "_LONGEST_DEPTH", 32)
    assert case(family, seed).outcome(tmp_path, seed) == "right"


@pytest.mark.parametrize(
    "made",
    [case(attention, **FLASH), case(gemm, **RAGGED | {"batch": 3, "k": 70, "splits": 3})],
    ids=["attention", "atomics"],
)
def test_slabs_bound_the_scratch(made, tmp_path, monkeypatch):
    whole = lowered(made, tmp_path).scratch_bytes
    monkeypatch.setattr(slabs, "MOST_SCRATCH_BYTES", whole // 3)
    assert lowered(made, tmp_path).scratch_bytes <= whole // 2
    assert made.outcome(tmp_path) == "right"


def test_a_large_gemm_is_one_launch_of_large_tiles(tmp_path):
    result = lowered(
        case(gemm, **LARGE | {"m": 4096, "n": 4096, "k": 7168, "flip_b": True}), tmp_path
    )
    assert [(each.unit, each.launches) for each in result.kernels] == [("cube", 1)]
    assert not result.scratch_bytes and not result.scalar_loops
    allocations = (n for n in ir.walk(retrace(result, tmp_path)) if isinstance(n, ir.Allocate))
    shapes = sorted(sorted(ir.static_shape(each.buffer.shape)) for each in allocations)
    assert shapes == [[128, 256], [128, 256], [256, 256]]


def test_causal_attention_skips_the_masked_products(tmp_path):
    sizes = {
        "heads": 32,
        "group": 1,
        "size": 128,
        "queries": 2048,
        "keys": 2048,
        "rows": 128,
        "columns": 128,
    }
    result = lowered(case(attention, **FLASH | sizes | {"mask": "causal"}), tmp_path)
    operations = 0
    for kernel, emitted in zip(result.kernels, retrace_all(result, tmp_path), strict=True):
        first = {var.name: 0 for var in ir.unknowns(emitted)}
        operations += counting.count(emitted, [first] * kernel.launches, Mode.DEVELOPER).operations
    unmasked = 2 * 2 * (2 * 32 * 2048 * 2048 * 128)
    assert 0.5 * unmasked <= operations <= 0.6 * unmasked
    assert result.scratch_bytes < 2**30


@pytest.mark.skipif(not hivm.installation(), reason="needs Huawei's compiler")
@pytest.mark.parametrize(
    "sizes", [{}, {"m": 1}, {"n": 1}, {"m": 257, "n": 257}, {"m": 1, "epilogue": "bias"}]
)
def test_the_compiler_accepts_tails_in_every_dimension(sizes, tmp_path):
    emitted = retrace_all(lowered(case(gemm, **LARGE | sizes), tmp_path), tmp_path)
    assert {hivm.check(each).compiler for each in emitted} == {"accepted"}


@pytest.mark.parametrize("most", [64, 128, 256])
def test_no_extent_leaves_a_tile_of_one_row(most):
    for extent in (*range(2, 1500), 13441, 11531521):
        length = cube._length(extent, most)
        assert 1 < length <= most and extent % length != 1


def test_a_lost_remainder_is_caught(tmp_path, monkeypatch):
    runs = cube._runs
    monkeypatch.setattr(cube, "_runs", lambda *sizes: runs(*sizes)[:1])
    with pytest.raises(AssertionError, match="not equal"):
        case(gemm, **LARGE).outcome(tmp_path)


def test_padding_that_is_left_unset_is_caught(tmp_path, monkeypatch):
    def unpadded(*arguments):
        nests, load = layout.staged(*arguments)
        return nests[:1], load

    monkeypatch.setattr("tileops.lower.matrix.multiplications.staged", unpadded)
    with pytest.raises(AssertionError, match="not equal"):
        case(gemm, **RAGGED | {"operand": "shifted"}).outcome(tmp_path)


def test_attention_s_tolerance_does_not_hide_one_key(tmp_path, monkeypatch):
    wide, narrow = (case(attention, **FLASH | {"mask": "window", "window": n}) for n in (21, 20))
    monkeypatch.setattr("tests.lower.running.lower", lambda _: lowered(narrow, tmp_path))
    with pytest.raises(AssertionError, match="not close"):
        wide.outcome(tmp_path)


def test_a_core_that_takes_tiles_of_several_sizes_holds_one_accumulator(tmp_path):
    kernel = trace(case(gemm, **PLAIN | {"m": 1901, "n": 751, "k": 64}).text, tmp_path)
    assert judged(lower(kernel), tmp_path) == []
