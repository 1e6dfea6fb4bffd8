"""Hand-written kernels for the Ascend 950: what `lint` finds, and what they compute."""

import json
import subprocess
import sys
import textwrap

import pytest
import torch

from tileops.diagnostics import DiagnosticError
from tileops.npuir.source import load
from tileops.npuir.targets import ASCEND_950

KERNEL = """\
import tilelang
import tilelang.ascend.language as T

F, H = "float32", "float16"


@tilelang.jit(target="ascend")
def build():
    @T.prim_func
    def main({parameters}):
        with {launch}:
{body}

    return main
"""
ONE_CORE, MIXED = "T.Kernel(1) as core", "T.MixedKernel(1) as (core, sid)"


def written(folder, body, launch, **tensors):
    parameters = ", ".join(f"{name}: T.Tensor({form})" for name, form in tensors.items())
    lines = textwrap.indent(textwrap.dedent(body).strip(), " " * 12)
    path = folder / "kernel.py"
    path.write_text(KERNEL.format(parameters=parameters, launch=launch, body=lines))
    return path


@pytest.fixture
def lint(run, tmp_path):
    def lint(body, launch=ONE_CORE):
        path = written(tmp_path, body, launch, x="(4096, 4096), F", h="(4096, 4096), H")
        result = run("lint", "--target", "Ascend950", "--json", path)
        found = json.loads(result.stdout)["diagnostics"]
        assert result.exit_code == any(each["severity"] == "error" for each in found)
        return [f"{each['severity']} {each['code']}: {each['message']}" for each in found]

    return lint


@pytest.fixture
def simulate(tmp_path):
    """Runs a body on these tensors, in place."""

    def simulate(body, launch=ONE_CORE, **tensors):
        forms = {name: f"{(*t.shape,)}, '{str(t.dtype)[6:]}'" for name, t in tensors.items()}
        path = written(tmp_path, body, launch, **forms)
        load(path, target=ASCEND_950).build()(*tensors.values())

    return simulate


def product(rows="16", columns="16", depth="16", scope="l0c", dtype="H", turned="True"):
    return f"""
        a = T.alloc_l1(({rows}, {depth}), H)
        b = T.alloc_l1(({columns}, {depth}), {dtype})
        c = T.alloc_{scope}(({rows}, {columns}), F)
        T.gemm(a, b, c, transpose_B={turned}, clear_accum=True)
        """


def through_l0(rows="16", columns="16"):
    return f"""
        a, b = T.alloc_l0a(({rows}, 128), H), T.alloc_l0b(({columns}, 128), H)
        c = T.alloc_l0c(({rows}, {columns}), F)
        T.gemm(a, b, c, transpose_B=True, clear_accum=True)
        """


FILLED = "t = T.alloc_{}(({{}}, 256), F)\nT.copy(x[0, 0], t)\n"
IN_UB, IN_L1 = FILLED.format("shared"), FILLED.format("l1")
TILE, REGION = "t = T.alloc_shared((8, 8), F)\n", "with T.SimtVF(threads=32):\n    "
FRAGMENT = f"{TILE}f = T.alloc_fragment((8, 8), F)\n{REGION}T.clear(f)\n{{}}T.copy(f, t)"
FROM_L0C = "c = T.alloc_l0c((32, 16), F)\nt = T.alloc_shared(({}, 16), {})\nT.{}(c, t)"

# What is said, a body with a gap, and what fills it in the faulty kernel and in the sound one.
FAULTS = [
    ("A1: the tiles need 254,976 bytes of UB", IN_UB.format, 249, 248),
    ("A1: the tiles need 222,208 bytes of UB", f"{IN_UB}{REGION}T.clear(t)".format, 217, 216),
    (
        "A1: the tiles need 307,200",
        f"{IN_UB.format(100)}T.annotate_buffer_versions({{t: %d}})".__mod__,
        3,
        2,
    ),
    ("A1: the tiles need 525,312 bytes of L1", IN_L1.format, 513, 512),
    ("A1: the tiles need 69,632 bytes of L0A", through_l0, 272, 256),
    ("A1: the tiles need 69,632 bytes of L0B", lambda n: through_l0(columns=n), 272, 256),
    ("A1: the tiles need 278,528 bytes of L0C", lambda n: product(256, n), 272, 256),
    ("A2: `f` is used outside every region", FRAGMENT.format, "", "    "),
    ("A2: `f` is used in a region that has not set it", FRAGMENT.format, REGION, "    "),
    ("A3: this copy would turn float16", f"{TILE}{{}}T.copy(h[0, 0], t)".format, "", REGION),
    (
        "A3: this copy would turn float32",
        lambda how: FROM_L0C.format(*how),
        (16, "H", "dual_copy"),
        (32, "H", "copy"),
    ),
    ("A4: T.Parallel stands outside", "{}for i in T.Parallel(8): x[0, i] = 0".format, "", REGION),
    (
        "A4: T.get_thread_binding stands outside",
        "{}x[0, T.get_thread_binding()] = 0".format,
        "",
        REGION,
    ),
    ("A4: T.alloc_l1 stands inside", "{}t = T.alloc_l1((16, 16), H)".format, REGION, ""),
    ("A4: T.SimtVF stands inside", "{}with T.SimtVF(threads=8): x[0, 0] = 0".format, REGION, ""),
    ("A4: a region has 1 to 2048", "with T.SimtVF(threads={}): x[0, 0] = 0".format, 4096, 2048),
    (
        "A5: no DMA goes from global memory to L0A",
        lambda to: FILLED.format(to).format(16),
        "l0a",
        "l1",
    ),
    (
        "A5: no DMA goes from L1 to global",
        "t = T.alloc_{}((16, 16), F)\nT.copy(t, x[0, 0])".format,
        "l1",
        "l0c",
    ),
    (
        "A6: T.gemm cannot run: its tiles are in",
        lambda scope: product(scope=scope),
        "shared",
        "l0c",
    ),
    ("A6: T.gemm cannot run: an operand in L1", lambda turned: product(turned=turned), False, True),
    ("A6: T.gemm cannot run: the cube unit has no", lambda dtype: product(dtype=dtype), "F", "H"),
    ("A6: T.gemm cannot run: a depth of 24", lambda depth: product(depth=depth), 24, 32),
    (
        "A10: T.simd.vld is register-level SIMD",
        f"{TILE}with T.SimdVF(): {{}}(t)".format,
        "T.simd.vld",
        "T.clear",
    ),
    (
        "A10: T.vmi.vload is register-level SIMD",
        f"{TILE}with T.SimdVF(): {{}}(t)".format,
        "T.vmi.vload",
        "T.clear",
    ),
    ("A10: the C++ function f is not", "T.evaluate({})".format, "T.call_extern(F, 'f')", 0),
    ("F4: ValueError: T.set_atomic takes", "T.set_atomic({!r})".format, "mul", "max"),
]


@pytest.mark.parametrize(
    ("said", "body", "faulty", "sound"), FAULTS, ids=[row[0] for row in FAULTS]
)
def test_a_fault_is_found_and_its_twin_passes(lint, said, body, faulty, sound):
    (found,) = lint(body(faulty))
    assert found.startswith(f"error {said}")
    assert lint(body(sound)) == []


@pytest.mark.parametrize("launch", ["T.Kernel(2, 2)", "T.Kernel(2, threads=128)"])
def test_a_gpu_launch_is_refused(lint, launch):
    (found,) = lint("x[0, 0] = 0", launch)
    assert found.startswith("error A4")


def test_tiles_that_might_share_memory_are_a_warning(lint):
    (found,) = lint(IN_UB.format(200) * 2)
    assert found.startswith("warning A1")


def test_layouts_are_hints(lint):
    assert lint(f"{TILE}T.annotate_layout({{t: tilelang.layout.make_ascend_nz_layout(t)}})") == []


@pytest.mark.parametrize("command", ["lint", "sim"])
def test_a_file_for_the_950_needs_its_target(run, tmp_path, monkeypatch, command):
    monkeypatch.setattr(sys, "path", [*sys.path])
    result = run(command, written(tmp_path, "x[0] = 0", ONE_CORE, x="(1,), F"))
    assert result.exit_code != 0
    assert "its kernels are for Ascend950" in result.output
    assert "Pass --target Ascend950." in result.output


def numbers(*shape, dtype=torch.float32):
    """Small whole ones, so that every sum and product is exact."""
    return torch.randint(1, 9, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def test_a_dma_stops_at_the_edge_of_a_tensor(simulate):
    x, tile, memory = numbers(5, 12), torch.zeros(4, 16), torch.zeros(7, 12)
    body = """
        t = T.alloc_shared((4, 16), F)
        T.fill(t, -1)
        T.copy(x[3, 0], t)
        T.copy(t, tile)
        T.copy(t, y[4, 0])
        """
    simulate(body, x=x, tile=tile, y=memory[:5])
    assert torch.equal(tile, torch.nn.functional.pad(x[3:], (0, 4, 0, 2), value=-1))
    assert torch.equal(memory, torch.nn.functional.pad(x[3:4], (0, 0, 4, 2)))


PRODUCT = """
a_l1, b_l1 = T.alloc_l1((32, 16), H), T.alloc_l1((32, 16), H)
total = T.alloc_l0c((32, 32), F)
T.copy(a[0, 0], a_l1)
T.copy(b[0, 0], b_l1)
T.gemm(a_l1, b_l1, total, transpose_B=True, clear_accum=True)
"""


@pytest.fixture
def multiplied(simulate):
    """Runs a body after `PRODUCT`. Gives what it left in `y`, and the product."""

    def multiplied(body, launch=ONE_CORE, rows=32, depth=16):
        a, b, y = numbers(rows, depth), numbers(32, depth).flip(0), torch.zeros(32, 32)
        simulate(PRODUCT + textwrap.dedent(body), launch, a=a.half(), b=b.half(), y=y)
        return y, a @ b.T

    return multiplied


def test_l1_is_filled_with_zeros_beyond_a_tensor(multiplied):
    y, expected = multiplied("T.copy(total, y)", rows=20, depth=11)
    assert torch.equal(y[:20], expected) and not y[20:].any()


@pytest.mark.parametrize(
    "copy",
    [
        "T.copy(x, t[:, :5], pad_value=7)",
        "T.ascend_set_copy_pad_value(7, dtype=F); T.copy(x, t[:, :5], data_select=True)",
        "T.copy(x, t[:, :5], pad_value=7); T.clear(t); T.copy(x, t[:, :5], data_select=True)",
    ],
)
def test_padding_ends_at_32_bytes(simulate, copy):
    x, y = numbers(2, 5), torch.ones(2, 16)
    simulate(f"t = T.alloc_shared((2, 16), F)\nT.clear(t)\n{copy}\nT.copy(t, y)", x=x, y=y)
    assert torch.equal(y, torch.cat([x, torch.full((2, 3), 7), torch.zeros(2, 8)], 1))


@pytest.mark.parametrize(("half", "axis"), [("16, 32", 0), ("32, 16", 1)])
def test_each_vector_core_takes_a_half(multiplied, half, axis):
    body = f"""
        t = T.alloc_shared(({half}), F)
        T.dual_copy(total, t)
        with T.SimtVF(threads=64):
            for i, j in T.Parallel({half}):
                t[i, j] += 1000 * sid
        T.dual_copy(t, y)
        """
    y, expected = multiplied(body, MIXED)
    expected.narrow(axis, 16, 16).add_(1000)
    assert torch.equal(y, expected)


def test_each_vector_core_has_variables_of_its_own(multiplied):
    body = """
        t = T.alloc_shared((16, 32), F)
        row = T.alloc_var("int32", init=0)
        if sid == 1:
            row += 16
        T.dual_copy(total, t)
        T.copy(t, y[row, 0])
        """
    assert torch.equal(*multiplied(body, MIXED))


@pytest.mark.parametrize(("option", "core"), [("", 0), (", sub_blockid=1", 1)])
def test_a_plain_copy_from_l0c_reaches_one_vector_core(multiplied, option, core):
    body = f"""
        t = T.alloc_shared((16, 32), F)
        T.clear(t)
        T.copy(total[:16, :], t{option})
        T.dual_copy(t, y)
        """
    y, expected = multiplied(body, MIXED)
    assert torch.equal(y.chunk(2)[core], expected[:16]) and not y.chunk(2)[1 - core].any()


@pytest.mark.parametrize(
    ("launch", "count"), [(ONE_CORE, 1), (MIXED, 2), ("T.MixedKernel(1, sids=1) as (core, sid)", 1)]
)
def test_only_the_vector_cores_that_are_asked_for_run(multiplied, launch, count):
    y, _ = multiplied(f"{REGION}T.atomic_add(y[0, 0], 1.0)", launch)
    assert y[0, 0] == 32 * count


@pytest.mark.parametrize(("by", "result"), [("add", 5 + 9), ("max", 5), ("min", 2)])
def test_dmas_accumulate_while_an_atomic_mode_is_set(simulate, by, result):
    y = torch.full((2, 8), 5.0)
    body = f"""
        t = T.alloc_shared((8,), F)
        T.fill(t, core + 2)
        T.set_atomic({by!r}, F)
        T.copy(t, y[0, :])
        T.set_atomic_none()
        if core == 2:
            T.copy(t, y[1, :])
        """
    simulate(body, "T.Kernel(3) as core", y=y)
    assert y.tolist() == [[result] * 8, [4] * 8]


def test_a_branch_sets_the_atomic_mode_of_some_cores(simulate):
    """The tile is so large that the cores would not run in step, but for the barrier."""
    y = torch.full((32768,), 100.0)
    body = """
        t = T.alloc_shared((32768,), F)
        T.fill(t, 1)
        if core != 31:
            T.set_atomic("add", F)
        for phase in T.serial(2):
            if (core == 31) == (phase == 0):
                T.copy(t, y)
            T.ascend_sync_inter_arrive("PIPE_MTE3", 0)
            T.ascend_sync_inter_wait("PIPE_MTE3", 0)
        """
    simulate(body, "T.Kernel(32) as core", y=y)
    assert y.unique().tolist() == [32]


@pytest.mark.parametrize(
    ("kind", "more", "batch"), [("", "", "0"), ("Batched", "num_groups=2", "tiles.batch()")]
)
def test_a_scheduler_deals_each_tile_once(simulate, kind, more, batch):
    y = torch.zeros(2 if more else 1, 10, 20)
    body = f"""
        tiles = T.Ascend{kind}TileScheduler(
            block_m=4, block_n=8, num_cores=4, shape_m=9, shape_n=19, {more}
        )
        tiles.init(core)
        while tiles.valid():
            top, left, height, width = tiles.tile()
            for i, j in T.grid(height, width):
                y[{batch}, top + i, left + j] += 1 + tiles.m_idx
            tiles.next_block()
        """
    simulate(body, "T.Kernel(4) as core", y=y)
    expected = torch.zeros_like(y)
    expected[:, :9, :19] = 1 + torch.arange(9)[:, None] // 4
    assert torch.equal(y, expected)


def test_lowering_with_no_launch_is_checked(tmp_path):
    path = written(tmp_path, IN_UB.format(249), ONE_CORE, x="(256, 256), F")
    module = load(path, target=ASCEND_950)
    with pytest.raises(DiagnosticError, match="bytes of UB"):
        module.tilelang.lower(module.build.get_tir(), target="ascend")


HANDSHAKE = """
a_l1, total = T.alloc_l1((32, 16), H), T.alloc_l0c((32, 32), F)
t = T.alloc_shared((16, 32), F)
with T.Cube():
    for step in T.serial(3):
        T.copy(a[core, step, :, :], a_l1)
        T.gemm(a_l1, a_l1, total, transpose_B=True, clear_accum=True)
        for flag in {ready}:
            T.ascend_cross_core_wait_flag({mode}, "PIPE_FIX", flag * 16 + 1)
        T.dual_copy(total, t)
        for flag in {full}:
            T.ascend_cross_core_set_flag({mode}, "PIPE_FIX", flag * 16 + 2)
with T.Vector() as sid:
    for step in T.serial(3):
        T.ascend_cross_core_set_flag({mode}, "PIPE_MTE3", 1)
        T.ascend_cross_core_wait_flag({mode}, "PIPE_MTE3", 2)
        T.copy(t, y[core, step, sid * 16, 0])
"""


@pytest.mark.parametrize(("mode", "flags"), [(4, "range(2)"), (2, "range(1)")])
def test_the_parts_of_a_mixed_kernel_take_turns_at_flags(simulate, mode, flags):
    a, y = numbers(2, 3, 32, 16), torch.zeros(2, 3, 32, 32)
    body = HANDSHAKE.format(mode=mode, ready=flags, full=flags)
    simulate(body, "T.Kernel(2) as core", a=a.half(), y=y)
    assert torch.equal(y, a @ a.mT)


def test_a_flag_that_is_never_set_is_an_error(simulate):
    body = HANDSHAKE.format(mode=4, ready="range(2)", full="range(1)")
    with pytest.raises(DiagnosticError, match="the wait for this flag never ends"):
        simulate(body, a=numbers(1, 3, 32, 16).half(), y=torch.zeros(1, 3, 32, 32))


SCRIPT = """\
import contextlib
import math

import tilelang
import tilelang.ascend.language as T
import torch
from tilelang.carver.arch.driver import get_num_cube_cores, get_num_vector_cores
from tilelang.profiler import do_bench


@tilelang.jit
def doubled(x):
    n = T.const("n")
    x: T.Tensor((n,), "float32")
    y = T.empty((n,), "float32")
    with T.Kernel(1), T.SimtVF(threads=8):
        for i in T.Parallel(n):
            y[i] = 2 * x[i]
    return y


@T.prim_func
def numbered(y: T.Tensor((2,), "float32")):
    with T.Kernel(2) as core:
        y[core] = core


print(get_num_cube_cores(), get_num_vector_cores(device_id=0))
print(doubled(torch.ones(3, device="npu")).tolist())
kernel = tilelang.compile(numbered, target="ascend", out_idx=0)
print(kernel().device, kernel().tolist())
profile = do_bench(kernel, backend="msprof_detail", _n_repeat=50)
print(do_bench(kernel, backend="msprof"), profile.dur_us, profile.aic_mad, profile.tflops(1))

with contextlib.suppress(Exception):
    tilelang.compile(math.sin)
with contextlib.suppress(Exception):

    @T.prim_func
    def registers(x: T.Tensor((64,), "float32")):
        with T.Kernel(1), T.SimdVF():
            T.simd.pset(32)
"""


def test_sim_stands_in_for_the_host_and_keeps_errors_that_a_script_catches(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tileops.port", "sim", "--target", "Ascend950", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    said = ["32 64", "[2.0, 2.0, 2.0]", "npu:0 [0.0, 1.0]", "nan nan nan nan"]
    assert (done.stdout.splitlines(), done.returncode) == (said, 1), done.stderr
    assert "error F4: tilelang.compile takes a T.prim_func" in done.stderr
    assert "script.py:42: error A10: T.simd.pset is register-level SIMD" in done.stderr
    assert "Traceback" not in done.stderr


GAP = """\
import tilelang
import tilelang.ascend.language as T


@T.prim_func
def half_written(y: T.Tensor((2,), "float32")):
    with T.Kernel(1):
        y[0] = 1


print(tilelang.compile(half_written, target="ascend", out_idx=0)().tolist())
"""


def test_a_gap_in_an_output_is_nan_in_a_run_that_keeps_going(tmp_path):
    (tmp_path / "script.py").write_text(GAP)
    options = "--target", "Ascend950", "--keep-going"
    command = [sys.executable, "-m", "tileops.port", "sim", *options, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.returncode) == (["[1.0, nan]"], 1), done.stderr
    assert "error R12: 1 of 2 output elements are never written" in done.stderr
