import gc
import linecache
import os
import sys
import types
import weakref
from dataclasses import replace

import pytest
import torch

from tests.lang.gpu_kernels import halve_and_mark, product, scale
from tileops import ir, lower
from tileops.diagnostics import BadInput, Diagnostic, Refused
from tileops.frontend import recent
from tileops.lang import cache, history
from tileops.lang.choice import using
from tileops.lang.record import recording
from tileops.npuir.targets import DEFAULT_TARGET
from tileops.ownership import sealed, unsealed

PACKAGE = "tests.lang"
X = torch.linspace(-3, 3, 1000)


def fresh(factor=2.0, n=1000):
    """A kernel with no memory of earlier launches, as in a new process."""
    return scale(n, factor)(64, 4)


@pytest.fixture
def lowerings(monkeypatch):
    made, real = [], lower.lower
    monkeypatch.setattr(
        lower, "lower", lambda *given, **more: made.append(given) or real(*given, **more)
    )
    return made


def test_kernels_are_chosen_at_each_launch(monkeypatch):
    kernel = fresh()
    with recording() as launches:
        results = [kernel(X)]
        with using("original"):
            results.append(kernel(X))
        monkeypatch.setenv("TILEOPS_KERNELS", "original")
        results.append(kernel(X))
    assert all(torch.equal(result, X * 2) for result in results)
    assert [launch.kernels for launch in launches] == ["lowered", "original", "original"]
    assert {(each.name, each.device, each.bytes_moved) for each in launches} == {
        ("scale", "sim", 8000)
    }


def test_an_unknown_choice_is_an_error(monkeypatch):
    monkeypatch.setenv("TILEOPS_KERNELS", "fastest")
    with pytest.raises(BadInput, match="I1.*fastest"):
        fresh()(X)


def test_what_cannot_be_lowered_does_not_fall_back():
    square = torch.ones(16, 16).to(torch.float8_e5m2)
    with recording() as launches, pytest.raises(Refused, match="float8"):
        product("float8_e5m2")(square, square)
    assert launches == []


def test_a_product_runs_on_the_cube_unit():
    square = torch.arange(256).view(16, 16).remainder(5).half()
    with recording() as launches:
        assert torch.equal(product()(square, square), square @ square)
    assert [(each.kernels, each.unit) for each in launches] == [("lowered", "cube")]


def test_it_is_the_cached_text_that_runs():
    fresh()(X)
    [(path, _)] = cache.entries(PACKAGE)
    text = unsealed(path.read_text())
    assert text.count("2.0") == 1
    path.write_text(sealed(text.replace("2.0", "5.0")))
    assert torch.equal(fresh()(X), X * 5)


def test_the_cache_is_keyed_on_kernel_chip_and_toolchain(lowerings, monkeypatch):
    fresh()(X), fresh()(X)
    assert len(lowerings) == 1
    assert torch.equal(fresh(3.0)(X), X * 3)
    fresh(n=10)(X[:10])
    history._FAMILIES.clear()
    monkeypatch.setenv("TILEOPS_TARGET", "910B3")
    fresh()(X)
    assert len(lowerings) == 4
    monkeypatch.setattr(cache, "_toolchain", lambda: "another")
    fresh()(X)
    assert len(lowerings) == 5
    assert sorted(state for _, state in cache.entries(PACKAGE)) == ["current", *["outdated"] * 4]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b.replace(b"2.0", b"5.0"),
        lambda b: b"\xff" + b,
        lambda b: b"",
    ],
    ids=["truncated", "altered", "not text", "empty"],
)
def test_a_corrupt_entry_is_rebuilt(damage):
    fresh()(X)
    [(path, _)] = cache.entries(PACKAGE)
    path.write_bytes(damage(path.read_bytes()))
    assert list(cache.entries(PACKAGE)) == [(path, "corrupt")]
    assert torch.equal(fresh()(X), X * 2)
    assert list(cache.entries(PACKAGE)) == [(path, "current")]


def test_a_full_cache_loses_what_was_used_longest_ago(lowerings, monkeypatch):
    fresh(1.5)(X)
    [(path, _)] = cache.entries(PACKAGE)
    yours = path.with_name("notes.py")
    yours.write_text("x = 1\n" * 10_000)
    monkeypatch.setenv("TILEOPS_CACHE_MB", str(3.5 * path.stat().st_size / 1e6))
    for factor in (2.5, 3.5, 1.5, 4.5, 5.5):
        for path in yours.parent.iterdir():
            os.utime(path, (path.stat().st_atime - 1, 0))
        assert torch.equal(fresh(factor)(X), X * factor)
    assert len(lowerings) == 5 and len([*cache.entries(PACKAGE)]) == 3 and yours.exists()
    fresh(1.5)(X)
    assert len(lowerings) == 5
    fresh(2.5)(X)
    assert len(lowerings) == 6


@pytest.mark.parametrize("size", ["much", "-1", "nan"])
def test_a_limit_that_is_no_size_is_an_error(size, monkeypatch):
    monkeypatch.setenv("TILEOPS_CACHE_MB", size)
    with pytest.raises(BadInput, match="TILEOPS_CACHE_MB"):
        fresh()(X)


def test_a_process_keeps_only_so_many_kernels(monkeypatch):
    monkeypatch.setattr(recent, "MOST_ENTRIES", 4)
    function = scale(1000, 2.0)
    first = weakref.ref(function(64, 4))
    for threads in (32, 64, 96, 128):
        assert torch.equal(function(threads, 8)(X), X * 2)
    gc.collect()
    cached = str(cache.directory())
    assert first() is None and not any(path.startswith(cached) for path in linecache.cache)


def test_a_warm_kernel_still_checks_each_new_input():
    kernel = fresh()
    assert torch.equal(kernel(X), X * 2)
    for wrong in (X[:10], X.half(), 3):
        with pytest.raises(ValueError, match="must"):
            kernel(wrong)
    assert torch.equal(kernel(torch.stack([X, -X], 1)[:, 1].requires_grad_()), X * -2)


def test_a_cached_warning_follows_its_statement_to_another_line(monkeypatch):
    program, real = fresh().program, lower.lower
    *_, store = ir.locations(program.kernel)
    slow = [Diagnostic("L9", store.file, store.line, "slow")]

    def warning(*given, rank):
        return types.SimpleNamespace(**vars(real(*given)), scalar_loops=slow)

    def moved(node):
        if isinstance(node, ir.Stmt):
            return replace(node, location=ir.Location("moved.py", node.location.line + 5))

    monkeypatch.setattr(lower, "lower", warning)
    cache.fetch(program, DEFAULT_TARGET, {})
    monkeypatch.delattr(lower, "lower")
    later = replace(program, kernel=ir.rewrite(program.kernel, moved))
    [found] = cache.fetch(later, DEFAULT_TARGET, {}).scalar_loops(later.kernel)
    assert (found.file, found.line, found.message) == ("moved.py", store.line + 5, "slow")


def test_an_unwritable_cache_is_one_clear_error(monkeypatch):
    monkeypatch.setenv("TILEOPS_CACHE_DIR", __file__)
    with pytest.raises(BadInput, match="I9"):
        fresh()(X)


def check_in_place_on_a_strided_tensor():
    table = torch.stack([X, X], dim=1)
    positive = halve_and_mark(1000)(table[:, 0])
    assert positive.dtype == torch.bool and torch.equal(positive, X > 0)
    assert torch.equal(table, torch.stack([X / 2, X], dim=1))


def test_in_place_writes_reach_a_strided_tensor():
    check_in_place_on_a_strided_tensor()


@pytest.mark.parametrize("ambient", [None, "Expert"])
def test_on_an_npu_the_fork_compiles_once_in_developer_mode(npu, monkeypatch, ambient):
    if ambient:
        monkeypatch.setenv("TILELANG_ASCEND_MODE", ambient)
    x = torch.randn(1 << 20)
    kernel = fresh(n=len(x))
    with recording() as launches:
        assert torch.equal(kernel(x), x * 2) and torch.equal(kernel(-x), x * -2)
    # The stand-in's chip is a 910B3, which has 40 vector cores.
    assert npu == [("compile", "Developer", "npuir", 40), *[("launch", 7)] * 2]
    assert os.environ.get("TILELANG_ASCEND_MODE") == ambient
    assert {(each.kernels, each.device, each.bytes_moved) for each in launches} == {
        ("lowered", "npu", None)
    }


def test_on_an_npu_inputs_are_made_contiguous_and_written_back(npu):
    check_in_place_on_a_strided_tensor()
    assert npu[-1][0] == "launch"


def test_an_npu_runs_no_original_kernel(npu, monkeypatch):
    monkeypatch.setenv("TILEOPS_KERNELS", "original")
    with pytest.raises(BadInput, match="I1"):
        fresh()(X)


def test_an_npu_needs_the_fork(npu, monkeypatch):
    monkeypatch.setitem(sys.modules, "tilelang.language", types.ModuleType("mainline"))
    with pytest.raises(BadInput, match="I2.*not the npuir fork"):
        fresh()(X)
