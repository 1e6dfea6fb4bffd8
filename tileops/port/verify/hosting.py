"""Runs a host's code in the simulator, in a process that also has our packages.

Both are called `tileops`, and both have a `tileops.device`. So the host's folder joins our
namespace, and an import statement means what the file that holds it expects:

| In a file of | `tilelang` is         | `tileops.device` is                   |
|--------------|-----------------------|---------------------------------------|
| a port       | `tileops.lang`        | the host's, with CPU tensors          |
| the host     | the fork's stand-in   | the same                              |
| ours         | whatever is installed | ours                                  |
"""

from __future__ import annotations

import builtins
import functools
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import tileops.device
from tileops import lang
from tileops.catalog.ported import State
from tileops.device import timing
from tileops.device.launches import Launch, note
from tileops.diagnostics import BadInput
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Compiled, Program
from tileops.lang.choice import prefers_integrated
from tileops.lang.record import current_rehearsal
from tileops.npuir.mode import Mode
from tileops.npuir.source import overlaid
from tileops.npuir.standin import PACKAGES, Fork, SimulatedKernel
from tileops.npuir.targets import TargetSoc, named_target
from tileops.npuir.units import labelled_unit
from tileops.port.verify import spelling
from tileops.port.verify.codes import HOSTS_DIALECT

_REDIRECTED = {*PACKAGES, "tvm_ffi", "torch", "tileops"}
# Where tensors are concerned, the simulator's back end answers for the host's.
_OF_TENSORS = ("name", "is_device_tensor", "manual_seed_all", "default_generators")
_DISPATCHER = "tileops.support.lowered"
_TIMER = "tileops.benchmark.benchmark_base"


class Hosting(ExitStack):
    """While it is entered, the host at `root` can be imported."""

    def __init__(self, root: Path, target: TargetSoc | None = None) -> None:
        super().__init__()
        self._root, self._import = root, builtins.__import__
        target = target or named_target()
        if target.dialect != "npuir":
            raise BadInput(HOSTS_DIALECT.at(f"a host's kernels cannot run on {target}.", root))
        self._fork = _Fork(target=target)
        self._torch = overlaid("torch", torch, npu=self._fork.npu)
        self._run = functools.cache(self._run_file)
        self._kind = functools.cache(self._kind_of)

    def __enter__(self) -> Hosting:
        package = vars(sys.modules["tileops"])
        self.callback(self._forget, package, dict(package))
        self.callback(setattr, builtins, "__import__", self._import)
        package["__path__"] = [str(self._root / "tileops"), *package["__path__"]]
        package["__getattr__"] = self._exported
        builtins.__import__ = self._redirect  # type: ignore[assignment]
        return self

    def _forget(self, package: dict[str, Any], before: dict[str, Any]) -> None:
        for name, module in list(sys.modules.items()):
            if name.startswith("tileops.") and self._kind(getattr(module, "__file__", None)):
                del sys.modules[name]
                package.pop(name.removeprefix("tileops."), None)
        del package["__getattr__"]
        package["__path__"] = before["__path__"]

    def _redirect(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        package, *inner = name.split(".")
        is_special = package in _REDIRECTED and globals and not level
        kind = self._kind(globals.get("__file__")) if is_special else None
        if kind and name == "tileops.device" and fromlist:
            return self._device
        if kind == "port" and package in ("tilelang", "tvm", "tvm_ffi"):
            return functools.reduce(getattr, inner if fromlist else (), getattr(lang, package))
        if kind == "host" and package in PACKAGES:
            return self._fork.module(name if fromlist else package)
        imported = self._import(name, globals, locals, fromlist, level)
        if name.startswith("tileops.support") and (dispatcher := sys.modules.get(_DISPATCHER)):
            vars(dispatcher)["prefers_npuir"] = prefers_integrated
        if kind != "host" or imported is not torch:
            return imported
        file = Path(globals["__file__"])
        # The device layer is answered for in `_device`.
        is_spelt = file.name != "device.py" and spelling.SPELT.search(file.read_bytes())
        return self._torch_for_npu if is_spelt else self._torch

    @functools.cached_property
    def _torch_for_npu(self) -> ModuleType:
        spelling.patch_tensors(self)
        return overlaid("torch", torch, npu=self._fork.npu, **spelling.torch_members())

    def _kind_of(self, file: str | None) -> str | None:
        path = Path(file).resolve() if file else None
        if not path or not path.is_relative_to(self._root) or "site-packages" in path.parts:
            return None
        if path.relative_to(self._root).as_posix() not in self._generated:
            return "host"
        # The conductor may have rewritten an extracted file where it lies.
        return "host" if b"is_npu=True" in path.read_bytes() else "port"

    @functools.cached_property
    def _generated(self) -> set[str]:
        paths = (path for op in State(self._root).operators.values() for path in op.files)
        # The support modules are written for the chip, as the host's are.
        return {path for path in paths if not path.startswith("tileops/support/")}

    @functools.cached_property
    def _device(self) -> ModuleType:
        """The host's own module and back end, which find the stand-in for an NPU."""
        module, simulator = self._run("device.py"), tileops.device.CPUBackend()
        backend = overlaid("backend", module.get_device_backend())
        vars(backend).update({name: getattr(simulator, name) for name in _OF_TENSORS})
        vars(module).update(get_device_backend=lambda: backend, DEFAULT_DEVICE=simulator.name)
        return module

    def _exported(self, name: str) -> Any:
        """What the host's `tileops/__init__.py` offers, which is run only if it is asked for."""
        folders = map(Path, sys.modules["tileops"].__path__)
        is_module = any((f / name).is_dir() or (f / f"{name}.py").is_file() for f in folders)
        if is_module or not (self._root / "tileops/__init__.py").is_file() or name[:1] == "_":
            raise AttributeError(f"module 'tileops' has no attribute {name!r}")
        return getattr(self._run("__init__.py"), name)

    def _run_file(self, name: str) -> ModuleType:
        """A file whose place in `sys.modules` is taken by ours."""
        file = self._root / "tileops" / name
        module = ModuleType(f"tileops.host_{file.stem}")
        sys.modules[module.__name__] = module
        module.__file__, module.__package__ = str(file), "tileops"
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
        return module


class _Noted(SimulatedKernel):
    """A kernel of the host's, whose launches are the evidence that Tier 2 asks for."""

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        name = Path(self.kernel.location.file).stem
        if rehearsal := current_rehearsal():
            rehearsal.note(name, self.program, self.mode, arguments, sizes)
            return
        super().launch(arguments, sizes)
        work = self.counts.bytes_moved, self.counts.operations
        note(Launch(name, "integrated", "sim", *work, labelled_unit(self.kernel, self.mode).word))


class _Fork(Fork):
    def launcher(self, program: Program) -> Compiled:
        return _Noted(program, Mode.current(), self)


def replace_timer(patch: Callable[[object, str, object], None]) -> None:
    """Have a host's benchmarks run each call once and count it, since a simulator has no clock."""

    def profile(
        self: Any, functor: Callable[..., Any], *inputs: Any, **_options: Any
    ) -> timing.Row:
        with torch.no_grad():
            measured = timing.measure(functor, *inputs)
        row = measured.row(self.calculate_flops(), self.calculate_memory())
        return {"latency_us": math.nan, **row}

    def record(_operator: Any, _parameters: Any, result: timing.Row, tag: str = "tileops") -> None:
        timing.publish(tag, result)

    defined = vars(sys.modules[_TIMER]) if _TIMER in sys.modules else {}
    if hasattr(base := defined.get("BenchmarkBase"), "profile"):
        patch(base, "profile", profile)
    if hasattr(report := defined.get("BenchmarkReport"), "record"):
        patch(report, "record", staticmethod(record))
    if copy := sys.modules.get("tileops.support.device.timing"):
        # It would listen to a launch log, and publish to a list, of its own.
        patch(copy, "listening", timing.listening)
        patch(copy, "published", timing.published)
