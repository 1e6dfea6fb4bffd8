"""The fork's `tilelang` package, with the simulator where the compiler and the NPU would be."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from tileops import frontend, ir
from tileops.diagnostics import DiagnosticError
from tileops.frontend import PrimFunc, common, facades, jit, testing
from tileops.frontend.arguments import Sizes
from tileops.frontend.builder import is_tracing
from tileops.frontend.codes import INVALID_KERNEL
from tileops.frontend.facades import Facade
from tileops.frontend.gpu import tir
from tileops.npuir import chip, codes
from tileops.npuir.arguments import as_declared
from tileops.npuir.dialect import DIALECT
from tileops.npuir.findings import fail, finding, record
from tileops.npuir.mode import Mode
from tileops.npuir.platform import platform_of
from tileops.npuir.targets import DEFAULT_TARGET, TargetSoc

PACKAGES = ("tilelang", "tvm", "torch_npu")

_MULTI_BUFFER_KEYS = ("NPUIR_ENABLE_AUTO_MULTI_BUFFER", "npuir.enable_auto_multi_buffer")
_STAND_INS = [Path(package).parent for package in (__file__, frontend.__file__, ir.__file__)]


@contextlib.contextmanager
def _recorded(location: ir.Location, runs_the_program: bool = False) -> Iterator[None]:
    """Keep what the stand-in raises. The program's own exceptions are its own to handle."""
    try:
        yield
    except DiagnosticError as error:
        record(error.diagnostic)
        raise
    except Exception as error:
        origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if not runs_the_program or any(map(origin.is_relative_to, _STAND_INS)):
            record(finding(INVALID_KERNEL, f"{type(error).__name__}: {error}", location))
        raise


class SimulatedKernel(jit.Compiled):
    """What the fork's `tilelang.compile` returns."""

    def __init__(self, program: jit.Program, mode: Mode, fork: Fork) -> None:
        super().__init__(program)
        self.kernel, self.outputs = program.kernel, program.outputs
        self.mode, self.target, self.fork = mode, fork.target, fork

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        # Under `sim`, tensors pose as being on an NPU. The simulator needs them as they are.
        with torch._C.DisableTorchFunction():
            self.counts = self.fork.platform.run(self.kernel, arguments, self.outputs, self.mode)

    def default_device(self) -> torch.device:
        return self.fork.device()

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        taken = self.program.inputs
        with _recorded(self.kernel.location):
            self.fork.before_launch(self.kernel, dict(zip(taken, inputs, strict=False)))
            results = super().__call__(*as_declared(self.kernel, taken, inputs), **keywords)
        return results if self.outputs else None

    @property
    def mix_mode(self) -> str:
        return self.fork.platform.unit(self.kernel, self.mode).value.lower()

    def get_kernel_source(self) -> str:
        return ir.show(self.kernel)

    def benchmark(self, *_counts: Any, **_options: Any) -> float:
        return math.nan

    def get_profiler(self, *_supply: Any, **_options: Any) -> SimpleNamespace:
        return SimpleNamespace(do_bench=self.benchmark)


class Factory(jit.JitFunction):
    """A function under the fork's `tilelang.jit`."""

    def __init__(self, factory: Callable[..., Any], build: Callable[..., jit.Compiled]) -> None:
        super().__init__(factory, build)
        code = inspect.unwrap(factory).__code__
        self.location = ir.Location(code.co_filename, code.co_firstlineno)

    def __call__(self, *arguments: Any, **keywords: Any) -> jit.Compiled:
        with _recorded(self.location):
            self.signature.bind(*arguments, **keywords)
        with _recorded(self.location, runs_the_program=True):
            return self.build(self.get_tir(*arguments, **keywords))


def _variable(name: str, dtype: str) -> Any:
    """`tir.Var`, which outside a kernel is a dynamic size."""
    return tir.Var(name, dtype) if is_tracing() else common.dynamic(name, dtype)


def _tvm() -> Facade:
    scalar = {name: value for name, value in DIALECT.names.items() if name in ir.build.OPERATORS}
    named = {name: DIALECT.names[name] for name in ("Select", "ceildiv", "min_value", "max_value")}
    names = scalar | tir.NAMES | named | {"Var": _variable, "infinity": DIALECT.names["infinity"]}
    shared = facades.tvm
    return Facade("tvm", tir=Facade("tvm.tir", **names), ir=shared.ir, DataType=shared.DataType)


def _configured(func: PrimFunc, pass_configs: Mapping[str, Any] | None) -> PrimFunc:
    """The kernel, marked if the compiler is told not to double its buffers."""
    if all((pass_configs or {}).get(key, True) for key in _MULTI_BUFFER_KEYS):
        return func

    def mark(node: ir.Node) -> ir.Launch | None:
        if isinstance(node, ir.Launch):
            return replace(node, attributes={**node.attributes, "multi_buffer": False})
        return None

    return PrimFunc(ir.rewrite(func.kernel, mark))


class Fork:
    """The stand-in packages. With no `mode`, the environment gives it, as on a device."""

    def __init__(self, mode: Mode | None = None, target: TargetSoc = DEFAULT_TARGET) -> None:
        self.mode, self.target, self.platform = mode, target, platform_of(target)
        self.npu, tvm = chip.torch_npu(target), _tvm()
        utilities = {
            "npu_utils": chip.npu_utils(target),
            "npu_arch": chip.npu_arch(target),
            "tensor": {"torch_assert_close": testing.torch_assert_close},
        }
        utils = Facade("tilelang.utils")
        for name, members in utilities.items():
            vars(utils).update(members, **{name: Facade(f"tilelang.utils.{name}", **members)})
        bench = Facade("tilelang.profiler.bench", do_bench=testing.do_bench)
        tilelang = Facade(
            "tilelang",
            # Its own, since a script may assign to `T`.
            language=frontend.Language(DIALECT),
            jit=self.jit,
            compile=self.compile,
            tvm=tvm,
            DataType=tvm.DataType,
            utils=utils,
            cache=Facade("tilelang.cache", clear_cache=common.ignore),
            profiler=Facade("tilelang.profiler", bench=bench, do_bench=testing.do_bench),
            testing=Facade(
                "tilelang.testing",
                main=testing.main,
                set_random_seed=testing.set_random_seed,
                **utilities["tensor"],
            ),
            __version__="0.1.2",
            is_cache_enabled=lambda: False,
            **dict.fromkeys(("enable_cache", "disable_cache", "set_log_level"), common.ignore),
            **facades.SHARED,
        )
        self.packages = {
            "tilelang": tilelang,
            "tvm": tvm,
            "torch_npu": Facade("torch_npu", npu=self.npu),
        }
        self.platform.equip(self)

    def module(self, name: str) -> Any:
        """The stand-in for a dotted name under one of `PACKAGES`."""
        package, *path = name.split(".")
        return functools.reduce(getattr, path, self.packages[package])

    def before_launch(self, kernel: ir.Kernel, given: Mapping[Any, Any]) -> None:
        """Called with a launch's inputs by parameter, for a host that has checks of its own."""

    def device(self) -> torch.device:
        """Where the outputs of a kernel go that takes no tensor."""
        return torch.device("cpu")

    def launcher(self, program: jit.Program) -> jit.Compiled:
        return SimulatedKernel(program, self.mode or Mode.current(), self)

    def compile(
        self, func: PrimFunc, out_idx: Any = None, *, target: str = "npuir", **options: Any
    ) -> jit.Compiled:
        if not isinstance(func, PrimFunc):
            fail(INVALID_KERNEL.at(f"tilelang.compile takes a T.prim_func, not {func!r}."))
        with _recorded(func.kernel.location):
            if target != "npuir":
                message = f'the target is "{target}", and the simulator stands in for "npuir" only.'
                fail(finding(codes.NOT_IN_DIALECT, message, func.kernel.location))
            configured = _configured(func, options.get("pass_configs"))
            program = jit.Program.of(configured, out_idx)
        return self.launcher(program)

    def jit(self, func: Callable[..., Any] | None = None, **options: Any) -> Any:
        if func is None:
            return functools.partial(self.jit, **options)
        return Factory(func, functools.partial(self.compile, **options))
