"""`tilelang.jit`: specialise a kernel and allocate its outputs. A subclass launches it."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tileops import ir
from tileops.diagnostics import Refused

from .arguments import bind_sizes, poisoned, reject
from .codes import INVALID_KERNEL
from .language import PrimFunc


@dataclass(frozen=True, eq=False)
class Program:
    """One specialisation of a jit function."""

    kernel: ir.Kernel
    # Positions of the parameters that a call allocates and returns.
    outputs: tuple[int, ...]
    # The undecorated function. `tilelang.compile` has none.
    factory: Callable[..., Any] | None = None

    @classmethod
    def of(
        cls,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        factory: Callable[..., Any] | None = None,
    ) -> Program:
        kernel = func.kernel
        positions = [out_idx] if isinstance(out_idx, int) else list(out_idx or ())
        count = len(kernel.params)
        if not all(-count <= at < count for at in positions):
            reject(kernel, f"out_idx={out_idx} does not fit its {count} parameters")
        return cls(kernel, tuple(at % count for at in positions), factory)

    @property
    def inputs(self) -> list[ir.Buffer | ir.Var]:
        return [param for at, param in enumerate(self.kernel.params) if at not in self.outputs]

    @property
    def function(self) -> str:
        """The top-level function that made it: in a project, an extracted function."""
        return self.factory.__qualname__.partition(".")[0] if self.factory else self.kernel.name

    @property
    def package(self) -> str:
        module = self.factory.__module__ if self.factory else ""
        return module.rpartition(".")[0] or "other"


class Compiled(abc.ABC):
    """A kernel that takes its inputs and returns the outputs that `out_idx` names."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.prim_func = PrimFunc(program.kernel)

    @abc.abstractmethod
    def launch(self, arguments: Sequence[Any]) -> None:
        """Run on one tensor or number for each parameter, outputs included."""

    def default_device(self) -> torch.device:
        """Where the outputs of a kernel go that takes no tensor."""
        return torch.device("cpu")

    def __call__(self, *inputs: Any) -> Any:
        kernel, outputs, taken = self.program.kernel, self.program.outputs, self.program.inputs
        if len(inputs) != len(taken):
            reject(kernel, f"takes {len(taken)} arguments, not {len(inputs)}")
        given = dict(zip(taken, inputs, strict=True))
        sizes = bind_sizes(kernel, given)
        devices = (each.device for each in inputs if isinstance(each, torch.Tensor))
        device = next(devices, None) or self.default_device()
        arguments = [
            given[param] if param in given else _output(kernel, param, sizes, device)
            for param in kernel.params
        ]
        self.launch(arguments)
        results = [arguments[at] for at in outputs]
        return results[0] if len(results) == 1 else results


Launcher = Callable[[Program], Compiled]


def _output(
    kernel: ir.Kernel, param: Any, sizes: Mapping[ir.Var, Any], device: torch.device
) -> torch.Tensor:
    shape = ir.sized(param.shape, sizes) if isinstance(param, ir.Buffer) else None
    if shape is None:
        reject(kernel, f"the inputs do not decide a shape for the output `{param.name}`")
    return poisoned(torch.empty(shape, dtype=getattr(torch, param.dtype), device=device))


class _Unusable:
    """A refusal waits for the launch: a kernel class may build variants that it never runs."""

    def __init__(self, refusal: Refused) -> None:
        self.refusal = refusal

    def __call__(self, *_inputs: Any) -> Any:
        raise self.refusal


class JitFunction:
    """A function that returns a `T.prim_func`. Calling it gives the kernel, once for each key."""

    def __init__(self, factory: Callable[..., Any], build: Callable[[PrimFunc], Compiled]) -> None:
        functools.update_wrapper(self, factory)
        self.func = factory
        self.signature = inspect.signature(factory)
        self.build = build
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
            self._kernels[key] = self.build(traced)
        return self._kernels[key]


def argument_key(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return tuple((name, argument_key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(argument_key, value))
    # Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but they trace differently.
    return ("number", repr(value)) if isinstance(value, int | float) else value
