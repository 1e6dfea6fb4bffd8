"""Mainline's `tilelang` package, as scripts and test suites use it."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any

import torch

from tileops.frontend import Unavailable, builder, facades, testing
from tileops.frontend.common import Layout, ignore
from tileops.frontend.facades import Facade, T
from tileops.frontend.posing import Importer
from tileops.port.translate import GPU_VARIABLE, autotuning, journal, profiling
from tileops.port.translate.kernels import Translated, Untraced

_OTHER_PLATFORMS = ("rocm", "cdna", "gfx950", "metal", "llvm")


def install(names: Collection[str]) -> None:
    packages = {"tilelang": _tilelang(), "tvm": facades.tvm, "tvm_ffi": facades.tvm_ffi}

    def module(name: str) -> Any:
        package, *path = name.split(".")
        return functools.reduce(getattr, path, packages[package])

    Unavailable.is_strict = True
    builder.WATCHERS.append(lambda refusal: journal.note(found=(refusal,)))
    # pytest then shows the test's own lines, and none of ours.
    for name, loaded in sys.modules.items():
        if name.startswith("tileops."):
            vars(loaded)["__tracebackhide__"] = True
    sys.meta_path.insert(0, Importer(names, module))


def _tilelang() -> Facade:
    tilelang = facades.package(Translated, Untraced)
    tensors = {
        "TensorSupplyType": profiling.TensorSupplyType,
        "get_tensor_supply": profiling.get_tensor_supply,
        "torch_assert_close": testing.torch_assert_close,
    }
    switches = ("enable_cache", "disable_cache", "clear_cache", "set_log_level")
    members: dict[str, dict[str, Any]] = {
        "": {
            **dict.fromkeys(switches, ignore),
            "__version__": facades.VERSION,
            "__file__": __file__,
            "is_cache_enabled": lambda: False,
            "par_compile": lambda funcs, **options: [tilelang.compile(f, **options) for f in funcs],
            "JITKernel": Translated,
            "DataType": T.dtype,
            "autotune": autotuning.autotune,
            "Profiler": profiling.Profiler,
            "TensorSupplyType": profiling.TensorSupplyType,
            **dict.fromkeys(("Layout", "Fragment"), Layout),
        },
        "autotuner": autotuning.NAMES,
        "cache": {"clear_cache": ignore},
        "carver.arch.driver": _driver(),
        "contrib.nvcc": {
            "get_target_compute_version": lambda target=None: os.environ[GPU_VARIABLE],
            "parse_compute_version": lambda text: tuple(map(int, text.split("."))),
        },
        **{
            f"cuda.intrinsics{end}": {"make_mma_swizzle_layout": Layout}
            for end in ("", ".layout.mma_layout")
        },
        "jit": {"JITKernel": Translated, "compile": tilelang.compile},
        "engine.param": {"KernelParam": profiling.KernelParam},
        "language.fp8": {
            "determine_fp8_type": _float8,
            "determine_torch_fp8_type": lambda *kind: _float8(*kind).as_torch(),
        },
        "profiler": {"do_bench": testing.do_bench, "Profiler": profiling.Profiler},
        "profiler.bench": {"do_bench": testing.do_bench},
        "testing": _testing(),
        "tileop.base": {"GemmWarpPolicy": T.GemmWarpPolicy},
        "transform": {"simplify_prim_func": lambda function: function},
        "utils": tensors,
        "utils.target": {"determine_target": lambda *_, **__: "cuda"},
        "utils.tensor": tensors,
    }
    for path, names in members.items():
        vars(functools.reduce(_child, filter(None, path.split(".")), tilelang)).update(names)
    return tilelang


def _child(parent: Any, name: str) -> Any:
    return vars(parent).setdefault(name, getattr(parent, name))


def _float8(fp8_format: str = "e4m3") -> Any:
    return T.dtype(f"float8_{fp8_format}")


def _driver() -> dict[str, Any]:
    gpu = torch.cuda.get_device_properties()
    memories = ("get_shared_memory_per_block", "get_max_dynamic_shared_size_bytes")
    return {
        "get_num_sms": lambda device_id=0: gpu.multi_processor_count,
        "get_device_name": lambda device_id=0: gpu.name,
        "get_cuda_device_properties": lambda device_id=0: gpu,
        **dict.fromkeys(memories, lambda device_id=0: gpu.shared_memory_per_block),
    }


class _Requirement(SimpleNamespace):
    """A test's decorator. With no `reason` to skip the test, it lets it run."""

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        return functools.reduce(lambda marked, mark: mark(marked), self.marks(), test)

    def marks(self) -> list[Any]:
        return [importlib.import_module("pytest").mark.skip(self.reason)] if self.reason else []


def _testing() -> dict[str, Any]:
    def requires_package(*packages: str) -> _Requirement:
        missing = [name for name in packages if not importlib.util.find_spec(name)]
        return _Requirement(reason=missing and f"{missing[0]} is not installed")

    # A test for a newer GPU runs too. If its kernel needs that GPU, the refusal says so.
    met = _Requirement(reason="")
    versions = (
        f"requires_cuda_compute_version{end}" for end in ("", "_ge", "_gt", "_le", "_lt", "_eq")
    )
    return {
        **{f"requires_{name}": _Requirement(reason=f"needs {name}") for name in _OTHER_PLATFORMS},
        **dict.fromkeys(("requires_cuda", "requires_cuda_or_cdna"), met),
        **dict.fromkeys(versions, lambda *_version, **_mode: met),
        "requires_package": requires_package,
        "main": testing.main,
        "set_random_seed": testing.set_random_seed,
        "torch_assert_close": testing.torch_assert_close,
    }
