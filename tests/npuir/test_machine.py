"""The simulator computes what the device does."""

import itertools
import math
import random
import types

import numpy as np
import pytest
import torch

from tests.npuir.kernels import build, declared, source
from tileops.diagnostics import Refused
from tileops.npuir.findings import KernelWarning, collecting
from tileops.npuir.machine import launch
from tileops.npuir.mode import Mode


@pytest.fixture
def apply(tmp_path):
    """Loads `inputs` into tiles a, b, ..., runs `body`, and returns the tile `out`."""

    def apply(body, *inputs, out=None, tiles="", mode=Mode.DEVELOPER):
        def declare(name, like):
            return f"{name}:{str(like.dtype)[6:]}[{','.join(map(str, like.shape))}]"

        named = dict(zip("abc", inputs, strict=False), out=inputs[0] if out is None else out)
        loads = "".join(f"T.copy(g{name}, {name})\n" for name in list(named)[:-1])
        text = source(
            f"{loads}{body}\nT.copy(out, gout)",
            " ".join(declare(f"g{name}", like) for name, like in named.items()),
            " ".join([tiles, *itertools.starmap(declare, named.items())]),
            out_idx=[-1],
            allocator="alloc_ub" if mode is Mode.EXPERT else "alloc_shared",
        )
        with collecting():
            return build(tmp_path, text, mode)(*inputs)

    return apply


A, B = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0))
WHOLE = torch.arange(-16, 16, dtype=torch.int32).reshape(4, 8)
ORDER = torch.arange(7, -1, -1, dtype=torch.int32).expand(4, 8).contiguous()

OPERATIONS = {
    "T.vsub(a, b, out)": ((A, B), A - B),
    "T.vdiv(a, b[:, 0:1], out)": ((A, B), A / B[:, :1]),
    "T.vmul(a, b[2, 3], out)": ((A, B), A * B[2, 3]),
    "T.vclamp(a, out, -0.5, 0.5)": ((A,), A.clamp(-0.5, 0.5)),
    "T.vsigmoid(a, out)": ((A,), A.sigmoid()),
    "T.vexp2(a, out, b)": ((A, B), A.exp2()),
    "T.vlog2(a, out, b)": ((A.abs(), B), A.abs().log2()),
    "T.vand(a, b, out)": ((A, torch.full_like(A, -0.0)), A * 0),
    "T.vpow(a, 3, out)": ((WHOLE,), WHOLE**3),
    "T.vshr(a, T.int32(2), out, round=False)": ((WHOLE,), WHOLE >> 2),
    "T.vshr(a, T.int32(2), out)": ((WHOLE,), (WHOLE + 2) >> 2),
    "T.arange(out, [8, 1], -16)": ((WHOLE * 0,), WHOLE),
    "T.vbrc(a[1:2, :], out)": ((A,), A[1].expand(4, 8)),
    "T.cumsum(a, out, dim=1)": ((A,), A.cumsum(1)),
    'T.reduce(a, out, [0], "prod")': ((A,), A.prod(0, keepdim=True)),
    "T.reduce_absmax(a, out)": ((A,), A.abs().amax(1, keepdim=True)),
    "T.copy(b[:, 0:1], out); T.reduce_sum(a, out, clear=False)": (
        (A, B),
        A.sum(1, True) + B[:, :1],
    ),
    "T.reshape(a, out)": ((A,), A.reshape(2, 16)),
    "T.transpose(a, out, [1, 0])": ((A,), A.T),
    "T.flip(a, out, 1)": ((A,), A.flip(1)),
    "T.gather(a, out, b)": ((A, ORDER), A.flip(1)),
    "T.concat(a, b, out, 0)": ((A, B), torch.cat([A, B])),
    "T.interleave(a, b, out)": ((A, B), torch.stack([A, B], -1).reshape(4, 16)),
    'T.deinterleave(a, out, index_mode="CHANNEL_1")': ((A,), A[:, 1::2]),
    "T.pad(a, out, T.float32(0), [0, 1], [0, 2])": ((A,), torch.nn.functional.pad(A, (1, 2))),
    "T.gemm(a, b, out, initC=True, b_transpose=True)": ((A, B), A @ B.T),
    "T.clear(out); T.gemm(a, b, out, a_transpose=True); T.gemm(a, b, out, a_transpose=True)": (
        (A, B),
        2 * A.T @ B,
    ),
}


@pytest.mark.parametrize("body", OPERATIONS)
def test_operation_matches_torch(apply, body):
    inputs, expected = OPERATIONS[body]
    torch.testing.assert_close(apply(body, *inputs, out=expected), expected)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("rint", [-2, -2, 0, 2, 3]),
        ("round", [-3, -2, 1, 2, 3]),
        ("floor", [-3, -2, 0, 1, 2]),
        ("ceil", [-2, -1, 1, 2, 3]),
        ("trunc", [-2, -1, 0, 1, 2]),
    ],
)
def test_casts_to_integers_round_and_saturate(apply, mode, expected):
    values = torch.tensor([-2.5, -1.7, 0.5, 1.5, 2.7, 1e10, -math.inf, math.nan])
    result = apply(f'T.vcast(a, out, round_mode="{mode}")', values, out=values.int())
    assert result.tolist() == [*expected, 2**31 - 1, -(2**31), 0]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("rint", [2048, -2048, 2052, 2, math.inf]),
        ("round", [2050, -2050, 2052, 2, math.inf]),
        ("floor", [2048, -2050, 2050, 2, 65504]),
        ("ceil", [2050, -2048, 2052, 2, math.inf]),
        ("trunc", [2048, -2048, 2050, 2, 65504]),
        ("odd", [2050, -2050, 2050, 2, 65504]),
    ],
)
def test_casts_to_half_round_by_their_mode(apply, mode, expected):
    values = torch.tensor([2049.0, -2049.0, 2051.5, 2.0, 1e6])
    assert (
        apply(f'T.vcast(a, out, round_mode="{mode}")', values, out=values.half()).tolist()
        == expected
    )


def test_only_a_scalar_cast_truncates(apply):
    values = torch.tensor([1.7, -1.7])
    cast = 'for i in T.{}(2):\n    out[i] = T.cast(a[i], "int32")'
    assert apply(cast.format("serial"), values, out=values.int()).tolist() == [1, -1]
    assert apply(cast.format("Parallel"), values, out=values.int()).tolist() == [2, -2]
    assert apply("T.copy(a, out)", values, out=values.int()).tolist() == [2, -2]


@pytest.mark.parametrize(
    ("name", "at", "error"), [("erf", 1.0, 4.5e-3), ("sin", 3.0, 0.05), ("cos", 3.0, 0.15)]
)
def test_series_are_as_inexact_as_the_device_s(apply, name, at, error):
    values = torch.tensor([0.1, at])
    near, far = (apply(f"T.v{name}(a, out)", values) - getattr(torch, name)(values)).abs()
    assert near < 1e-6
    assert far.item() == pytest.approx(error, rel=0.05)


def test_rsqrt_is_an_estimate(apply):
    values = torch.logspace(-6, 6, 4096)
    assert 2.5e-3 < (apply("T.vrsqrt(a, out)", values) * values.sqrt() - 1).abs().max() < 2.95e-3


def test_tanh_is_a_series_only_in_expert_mode(apply):
    values = torch.tensor([2.0])
    torch.testing.assert_close(apply("T.vtanh(a, out)", values), values.tanh())
    assert apply("T.vtanh(a, out)", values, mode=Mode.EXPERT) < -3


def test_half_arithmetic_rounds_at_each_step(apply):
    values = torch.tensor([2048.0]).half()
    assert apply("T.vadd(a, 1.0, out); T.vadd(out, 1.0, out)", values) == 2048


def test_nan_compares_false_even_as_unequal(apply):
    body = 'T.vcmp(a, b, mask, "ne"); T.vcast(mask, out)'
    result = apply(body, torch.tensor([math.nan, 1]), torch.zeros(2), tiles="mask:bool[2]")
    assert result.tolist() == [0, 1]


def test_scalar_division_truncates(apply):
    body = "out[0] = a[0] // 2; out[1] = a[0] % 2"
    assert apply(body, torch.tensor([-7, 0]).int()).tolist() == [-3, -1]


def test_a_select_can_mask_a_stale_tail(apply):
    body = """\
T.copy(a[0:5], part[0:5])
T.vexp(part, part)
T.arange(a, [1])
T.vcmp(a, T.float32({}), mask, "lt")
T.vselect(mask, part, a, out)"""
    tiles = "part:float32[8] mask:bool[8]"
    assert apply(body.format(5), torch.zeros(8), tiles=tiles).tolist() == [1] * 5 + [5, 6, 7]
    with pytest.raises(Refused, match=r"reaches gout\[5\]"):
        apply(body.format(6), torch.zeros(8), tiles=tiles)


@pytest.mark.parametrize("seed", range(6))
def test_persistent_grids_give_one_result_in_any_batching(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    size, tile, cores = chance.randint(1, 900), chance.choice([8, 24]), chance.randint(1, 9)
    body = f"""
        for step in T.serial(T.ceildiv({size}, {tile * cores})):
            start = (step * {cores} + cid) * {tile}
            if start < {size}:
                live = T.min({tile}, {size} - start)
                T.copy(x[start : start + live], a[0:live])
                if cid % 3 == 1:
                    T.vmul(a, 2.0, a)
                T.copy(a[0:live], y[start : start + live])
    """
    tensors = f"x:float32[{size}] y:float32[{size}]"
    kernel = build(tmp_path, source(body, tensors, f"a:float32[{tile}]", str(cores), [1]))
    values = torch.arange(size) + 1.0
    expected = values * (1 + (torch.arange(size) // tile % cores % 3 == 1))
    for batch in (1, 4, 64):
        monkeypatch.setattr(launch, "MAX_BATCH", batch)
        assert torch.equal(kernel(values), expected)
        assert (kernel.counts.bytes_read, kernel.counts.bytes_written) == (4 * size, 4 * size)


@pytest.mark.parametrize("seed", range(40))
def test_scalar_loops_match_python(seed, tmp_path):
    """Loops run as array operations where that is safe, which these forms put to the test."""
    chance = random.Random(seed)

    def cell(*inner):
        indices = ["i", "j", "i", "j", "i + 1", "j + 1", "0", "(i + j) % 5", *inner]
        return f"{chance.choice('ab')}[{chance.choice(indices)}, {chance.choice(indices)}]"

    forms = [
        lambda: f"{cell()} = {cell()} + i",
        lambda: f"a[i, j] = a[i, j] + b[{chance.choice('ij0')}, j]",
        lambda: f"if {cell()} > 9: {cell()} = j",
        lambda: f"for k in T.serial(j): {cell('k')} += {cell('k')}",
        lambda: "for k in T.serial(i, 3): a[i, j] += b[k, j]",
    ]
    lines = [f"        {chance.choice(forms)()}" for _ in range(chance.randint(1, 2))]
    loops = "\n".join(["for i in T.serial(4):", "    for j in T.serial(4):", *lines])
    copies = "T.copy(x[cid, 0, :, :], a)\nT.copy(x[cid, 1, :, :], b)"
    stores = "T.copy(a, x[cid, 0, :, :])\nT.copy(b, x[cid, 1, :, :])"
    text = source(
        f"{copies}\n{loops}\n{stores}", "x:int32[3,2,5,5]", "a:int32[5,5] b:int32[5,5]", "3"
    )
    values = np.random.default_rng(seed).integers(0, 20, (3, 2, 5, 5), np.int32)
    result = torch.tensor(values)
    build(tmp_path, text)(result)
    for a, b in values:
        exec(loops, {"T": types.SimpleNamespace(serial=range), "a": a, "b": b})
    assert result.tolist() == values.tolist(), loops


def test_a_cube_core_and_two_vector_cores_take_turns(tmp_path):
    body = """
        with T.Scope("Vector"):
            half = T.alloc_ub((8, 16), "float32")
            with T.rs("PIPE_MTE2"):
                T.sync_block_wait(0)
            T.copy(y[cid * 16 + vid * 8, 0], half)
            T.vrelu(half, half)
            T.copy(half, y[cid * 16 + vid * 8, 0])
        with T.Scope("Cube"):
            square = T.alloc_L1((16, 16), "float16")
            total = T.alloc_L0C((16, 16), "float32")
            T.load_nd2nz(x[cid * 16, 0], square, [16, 16])
            T.gemm(square, square, total, initC=True)
            with T.rs("PIPE_FIX"):
                T.store_fixpipe(total, y[cid * 16, 0], [16, 16], enable_nz2nd=True)
                T.sync_block_set(0)
    """
    text = source(body, "x:float16[32,16] y:float32[32,16]", grid="2", out_idx=[1])
    values = torch.randn(2, 16, 16).half()
    result = build(tmp_path, text, Mode.EXPERT)(values.reshape(32, 16))
    torch.testing.assert_close(result, (values.float() @ values.float()).relu().reshape(32, 16))


def test_a_barrier_orders_the_blocks(tmp_path):
    body = """
        T.vbrc(cid, a)
        T.copy(a, x[cid, :])
        with T.rs("PIPE_MTE3"):
            T.block_barrier(0)
        T.copy(x[2 - cid, :], a)
        T.atomic_add(y[cid, :], a)
        T.atomic_add(y[3, :], a)
    """
    tensors = "x:float32[3,8] y:float32[4,8]"
    arguments = [torch.zeros(shape) for _, _, shape in declared(tensors)]
    build(tmp_path, source(body, tensors, "a:float32[8]", "3", None, "alloc_ub"), Mode.EXPERT)(
        *arguments
    )
    assert arguments[1][:, 0].tolist() == [2, 1, 0, 3]


def test_an_overrun_spills_into_the_next_row_if_the_run_keeps_going(tmp_path):
    body = "T.copy(x[0, 2:6], a); T.copy(a, y)"
    kernel = build(tmp_path, source(body, "x:int32[2,4] y:int32[4]", "a:int32[4]", out_idx=[1]))
    with collecting(keep_going=True) as findings:
        assert kernel(torch.arange(8).int().reshape(2, 4)).tolist() == [2, 3, 4, 5]
    assert [found.code for found in findings] == ["R10"]


def test_an_argument_may_have_another_shape_but_not_another_size(tmp_path):
    kernel = build(tmp_path, source("T.clear(a); T.copy(a, x)", "x:float32[4]", "a:float32[4]"))
    values = torch.ones(2, 2)
    kernel(values)
    assert not values.any()
    with pytest.raises(ValueError, match="must have shape"):
        kernel(torch.ones(3))


def test_outputs_that_the_caller_allocates_need_no_input(tmp_path):
    kernel = build(tmp_path, source("y[0] = 1", "y:float32[2]")).kernel
    with pytest.raises(Refused, match="R12"):
        launch.run(kernel, [torch.empty(2)], [0], out_idx=False)
    with pytest.raises(Refused, match="N24"):
        launch.run(kernel, [torch.empty(2)], [0])


def test_a_gpu_launch_runs_with_a_warning(tmp_path):
    text = source("T.clear(a); T.copy(a, x)", "x:float32[4]", "a:float32[4]")
    values = torch.ones(4)
    with pytest.warns(KernelWarning, match="N53"):
        build(tmp_path, text.replace("is_npu=True) as (cid, vid)", "threads=128) as cid"))(values)
    assert not values.any()


def test_a_strided_argument_is_refused_and_a_warning_is_python_s(tmp_path):
    body = "T.copy(x, a); T.vrsqrt(a, a)"
    kernel = build(tmp_path, source(body, "x:float32[4,4]", "a:float32[4,4]"))
    with pytest.warns(KernelWarning, match="N6"), pytest.raises(Refused, match="N49"):
        kernel(torch.ones(4, 4).T)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("while cid < 1: pass", "no `while`"),
        ("for i in T.Serial(2): pass", "T.Serial is not supported"),
        ("T.vbrc(T.bfloat16(0), a)", "T.bfloat16 is not supported"),
        ("T.gemm(a, a, a, transpose_B=True)", "transpose_B"),
        ("T.alloc_var('int32', init=0)", "init"),
        ("T.alloc_shared((cid + 1,), 'int32')", "must be constant"),
        ("T.vbrc(T.float32(3.4028235e38), a)", "exceeds float32"),
        ("T.vmul(a, -1e39, a)", "exceeds float32"),
        ("T.vsub(1.0, a, a)", "A must be a buffer"),
        ("T.vadd(a, cid + 1, a)", "a constant, a name or an element"),
        ("T.vcmp(a, 0.0, a, 'lt')", "no Python number"),
        ("T.vcast(a, a, round_mode='up')", "not one of"),
        ("T.cumsum(a, reverse=True)", "runs forwards"),
        ("T.copy(x[0:2], a, size=[2])", "slices or size=, not both"),
        ("if True:\n    scale = 2\nT.vmul(a, scale, a)", "outside the loop or branch"),
    ],
)
def test_what_the_fork_refuses_is_refused_at_its_line(tmp_path, body, complaint):
    text = source(body, "x:float32[4]", "a:float32[4]")
    with pytest.raises(Refused, match=complaint) as refusal:
        build(tmp_path, text)
    assert text.splitlines()[refusal.value.diagnostic.line - 1].strip() == body.splitlines()[-1]
