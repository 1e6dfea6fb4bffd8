"""`tilelang.jit`: specialise a kernel, allocate its outputs, and launch it by the chosen route."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tileops import ir
from tileops.device import get_device_backend
from tileops.diagnostics import Refused
from tileops.frontend import PrimFunc
from tileops.frontend.codes import INVALID_KERNEL
from tileops.sim.arguments import bind_sizes, reject, sized
from tileops.sim.numeric import TORCH

from . import routes


@dataclass(frozen=True, eq=False)
class Program:
    """One specialisation of a jit function."""

    kernel: ir.Kernel
    # The undecorated function and what it was called with. `tilelang.compile` has none.
    factory: Callable[..., Any] | None
    arguments: Mapping[str, Any]
    # Positions of the parameters that a call allocates and returns.
    outputs: tuple[int, ...]
    options: Mapping[str, Any]


class Compiled:
    """A kernel that takes its inputs and returns the outputs that `out_idx` names."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.prim_func = PrimFunc(program.kernel)

    @functools.cached_property
    def _launch(self) -> Callable[[list[Any]], None]:
        return routes.build(self.program)

    def __call__(self, *inputs: Any) -> Any:
        kernel, outputs = self.program.kernel, self.program.outputs
        taken = [param for at, param in enumerate(kernel.params) if at not in outputs]
        if len(inputs) != len(taken):
            reject(kernel, f"takes {len(taken)} arguments, not {len(inputs)}")
        given = dict(zip(taken, inputs, strict=True))
        sizes = bind_sizes(kernel, given)
        devices = (each.device for each in inputs if isinstance(each, torch.Tensor))
        device = next(devices, None) or torch.device(get_device_backend().name)
        arguments = [
            given[param] if param in given else _output(kernel, param, sizes, device)
            for param in kernel.params
        ]
        self._launch(arguments)
        results = [arguments[at] for at in outputs]
        return results[0] if len(results) == 1 else results


def _output(
    kernel: ir.Kernel, param: Any, sizes: Mapping[ir.Var, Any], device: torch.device
) -> torch.Tensor:
    shape = sized(param.shape, sizes) if isinstance(param, ir.Buffer) else None
    if shape is None:
        reject(kernel, f"the inputs do not decide a shape for the output `{param.name}`")
    tensor = torch.empty(shape, dtype=TORCH[param.dtype], device=device)
    if device.type == "cpu":
        # Fresh memory may hold a reference's results, which would hide a missing store.
        tensor.fill_(math.nan if tensor.is_floating_point() else 0x55)
    return tensor


def compile_kernel(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    *,
    _factory: Callable[..., Any] | None = None,
    _arguments: Mapping[str, Any] | None = None,
    **options: Any,
) -> Compiled:
    kernel = func.kernel
    positions = [out_idx] if isinstance(out_idx, int) else list(out_idx or ())
    count = len(kernel.params)
    if not all(-count <= at < count for at in positions):
        reject(kernel, f"out_idx={out_idx} does not fit its {count} parameters")
    outputs = tuple(at % count for at in positions)
    return Compiled(Program(kernel, _factory, _arguments or {}, outputs, options))


class _Unusable:
    """A refusal waits for the launch: a kernel class may build variants that it never runs."""

    def __init__(self, refusal: Refused) -> None:
        self.refusal = refusal

    def __call__(self, *_inputs: Any) -> Any:
        raise self.refusal


class JitFunction:
    """A function that returns a `T.prim_func`. Calling it gives the kernel, once for each key."""

    def __init__(self, factory: Callable[..., Any], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, factory)
        self.func = factory
        self.signature = inspect.signature(factory)
        self.options = options
        self._kernels: dict[Hashable, Callable[..., Any]] = {}

    def get_tir(self, *arguments: Any, **keywords: Any) -> PrimFunc:
        traced = self.func(*arguments, **keywords)
        if not isinstance(traced, PrimFunc):
            code = inspect.unwrap(self.func).__code__
            message = f"{code.co_name} must return a T.prim_func, not {traced!r}"
            raise Refused(INVALID_KERNEL.at(message, code.co_filename, code.co_firstlineno))
        return traced

    def __call__(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        call = self.signature.bind(*arguments, **keywords)
        call.apply_defaults()
        key = argument_key(call.arguments)
        if key not in self._kernels:
            try:
                traced = self.get_tir(*arguments, **keywords)
            except Refused as refusal:
                return _Unusable(refusal)
            self._kernels[key] = compile_kernel(
                traced, _factory=self.func, _arguments=call.arguments, **self.options
            )
        return self._kernels[key]


def argument_key(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return tuple((name, argument_key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(argument_key, value))
    # Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but they trace differently.
    return ("number", repr(value)) if isinstance(value, int | float) else value


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """The decorator, with or without options."""
    if function is None:
        return functools.partial(jit, **options)
    return JitFunction(function, options)
