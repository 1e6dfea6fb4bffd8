import inspect

import pytest

from tileops import hivm
from tileops.hivm import compiler
from tileops.npuir.dialect import T
from tileops.npuir.mode import Mode

needs_compiler = pytest.mark.skipif(not hivm.installation(), reason="needs the `compiler` extra")
both_modes = pytest.mark.parametrize("mode", Mode)


def exponential(tile, dtype="float32", steps=4):
    @T.prim_func
    def main(x: T.Tensor((steps * tile,), dtype), y: T.Tensor((steps * tile,), dtype)):
        with T.Kernel(1, is_npu=True) as (cid, _):
            loaded = T.alloc_ub((tile,), dtype)
            result = T.alloc_ub((tile,), dtype)
            for step in T.serial(steps):
                T.copy(x[step * tile : (step + 1) * tile], loaded)
                T.vexp(loaded, result)
                T.copy(result, y[step * tile : (step + 1) * tile])

    return main.kernel


def codes(verdict):
    return [diagnostic.code for diagnostic in verdict.diagnostics]


@needs_compiler
@both_modes
def test_a_sound_kernel_is_accepted_and_double_buffered(mode):
    verdict = hivm.check(exponential(4096), mode=mode)
    # Two tiles, twice each.
    assert verdict == hivm.Verdict("accepted", 4 * 4096 * 4, True, 0)


@needs_compiler
def test_cann_s_own_last_stage_does_not_sway_the_verdict(tmp_path, monkeypatch):
    (tmp_path / "hivmc").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "hivmc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hivm.check(exponential(4096)).compiler == "accepted"


@needs_compiler
def test_an_acceptance_is_kept_for_its_text_and_chip_alone(tmp_path, monkeypatch):
    compiled, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *given: compiled.append(1) or real(*given))

    def judged(*kernel, target="910B2C"):
        return hivm.check(exponential(*kernel), target, shelf=tmp_path), len(compiled)

    verdict, _ = judged(4096)
    assert judged(4096) == (verdict, 1)
    [file] = tmp_path.iterdir()
    file.write_text(file.read_text().replace(str(verdict.ub_bytes), "1"))
    assert judged(4096) == (verdict, 2)
    assert judged(4096, target="910B3") == (verdict, 3)
    assert judged(2048)[0].ub_bytes == verdict.ub_bytes // 2
    assert [judged(4096, "int32")[1] for _ in range(2)] == [5, 6]


@needs_compiler
@both_modes
def test_an_illegal_dtype_is_rejected_at_its_line(mode):
    verdict = hivm.check(exponential(4096, "int32"), mode=mode)
    lines, first = inspect.getsourcelines(exponential)
    assert (verdict.compiler, codes(verdict)) == ("rejected", ["H1"])
    assert "T.vexp" in lines[verdict.diagnostics[0].line - first]


@needs_compiler
@both_modes
def test_the_unified_buffer_is_full_at_its_last_byte(mode):
    fits, overflows = (hivm.check(exponential(n, steps=1), mode=mode) for n in (49152, 49160))
    assert (fits.compiler, fits.ub_bytes, fits.retried) == ("accepted", 196608, False)
    assert (overflows.compiler, overflows.ub_bytes) == ("rejected", 196640)
    assert codes(overflows) == ["H2"]


@needs_compiler
def test_a_kernel_that_fits_only_once_is_marked():
    verdict = hivm.check(exponential(32768))
    assert (verdict.compiler, verdict.retried, verdict.double_buffered) == ("accepted", True, False)
    assert codes(verdict) == ["H3"]


def scaled(shift):
    @T.prim_func
    def main(x: T.Tensor((8, 64), "float32"), w: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, _):
            rows = T.alloc_shared((8, 64), "float32")
            weights = T.alloc_shared((64,), "float32")
            T.copy(x, rows)
            T.copy(w, weights)
            for i, j in T.Parallel(8, 64):
                rows[i, (j + shift) % 64 if shift else j] = T.exp(-rows[i, j]) * weights[j] + 1
            T.copy(rows, x)

    return main.kernel


@needs_compiler
@pytest.mark.parametrize(("shift", "loops"), [(0, 0), (1, 1)])
def test_a_parallel_loop_is_scalar_where_the_fork_cannot_vectorise_it(shift, loops):
    verdict = hivm.check(scaled(shift))
    assert (verdict.compiler, verdict.scalar_loops) == ("accepted", loops)
    assert codes(verdict) == ["H4"] * loops


@needs_compiler
@both_modes
def test_tails_dynamic_sizes_and_carried_tiles_render(mode):
    n = T.symbolic("n")

    @T.prim_func
    def main(x: T.Tensor((2, n), "float32"), y: T.Tensor((2, 1), "float32"), start: T.float32):
        with T.Kernel(2, is_npu=True) as (row, _):
            part = T.alloc_ub((1, 256), "float32")
            total = T.alloc_ub((1, 1), "float32")
            T.vbrc(start, total)
            for step in T.serial(T.ceildiv(n, 256)):
                live = T.min(256, n - step * 256)
                if live > 0:
                    T.vbrc(T.cast(0, "float32"), part)
                    T.copy(x[row : row + 1, step * 256 : step * 256 + live], part[0:1, 0:live])
                    T.reduce_sum(part, total, dim=1, clear=False)
            T.copy(total, y[row : row + 1, 0:1])

    assert hivm.check(main.kernel, mode=mode).compiler == "accepted"
    assert ("iter_args" in hivm.render(main.kernel, mode).text) == (mode is Mode.DEVELOPER)


def test_a_kernel_that_prints_is_not_judged():
    @T.prim_func
    def main(a: T.Tensor((16, 16), "float16")):
        with T.Kernel(1, is_npu=True) as (cid, _):
            T.print(cid)

    verdict = hivm.check(main.kernel)
    assert (verdict.compiler, codes(verdict)) == ("not-run", ["H5"])


def test_without_the_compiler_nothing_is_claimed(monkeypatch):
    monkeypatch.setattr(compiler, "installation", lambda: None)
    verdict = hivm.check(exponential(64))
    assert (verdict.compiler, verdict.ub_bytes, codes(verdict)) == ("not-run", None, ["H6"])
