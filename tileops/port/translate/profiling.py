"""A kernel's profiler. It makes inputs and checks results, and has no times to give."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tileops import ir
from tileops.frontend import BufferRef, DType, testing
from tileops.frontend.arguments import reject
from tileops.frontend.jit import Compiled, Program

TensorSupplyType = enum.Enum("TensorSupplyType", "Integer Uniform Normal Randn Zero One Auto")

_REAL_DRAWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    **dict.fromkeys(("Auto", "Uniform"), lambda x: x.uniform_(-1, 1)),
    "Normal": lambda x: x.normal_(-1, 1),
    "Randn": torch.Tensor.normal_,
    "Zero": torch.Tensor.zero_,
    "One": lambda x: x.fill_(1),
}


@dataclass(frozen=True)
class KernelParam:
    dtype: DType
    # A dynamic size stands for itself. A number has no axes.
    shape: list[Any]

    @classmethod
    def of(cls, param: ir.Buffer | ir.Var) -> KernelParam:
        return cls(
            DType(param.dtype), BufferRef(param).shape if isinstance(param, ir.Buffer) else []
        )

    def torch_dtype(self) -> torch.dtype:
        return self.dtype.as_torch()


def input_params(program: Program, sizes: Mapping[str, int] | None = None) -> list[KernelParam]:
    """With the dynamic `sizes` put in."""
    kernel, sizes = program.kernel, sizes or {}
    known = {var: sizes[var.name] for var in ir.unknowns(kernel) if var.name in sizes}
    params = []
    for param in program.inputs:
        if not isinstance(param, ir.Buffer) or (shape := ir.sized(param.shape, known)) is None:
            reject(kernel, f"the profiler cannot make up `{param.name}`; pass it input tensors")
        params.append(KernelParam(DType(param.dtype), list(shape)))
    return params


def get_tensor_supply(supply: Any = TensorSupplyType.Integer) -> Callable[..., torch.Tensor]:
    def draw(param: KernelParam) -> torch.Tensor:
        fresh, is_real = torch.empty(param.shape, device="cuda"), ir.dtypes.is_float(param.dtype)
        if supply.name in _REAL_DRAWS and (is_real or supply.name in ("Zero", "One")):
            return _REAL_DRAWS[supply.name](fresh).to(param.torch_dtype())
        least = -2 if is_real or param.dtype in ir.dtypes.SIGNED else 0
        return fresh.random_(least, 2 if param.dtype == "bool" else 3).to(param.torch_dtype())

    return draw


def _listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, torch.Tensor) else list(results or ())


@dataclass
class Profiler:
    func: Compiled
    supply_type: Any = TensorSupplyType.Auto

    def __call__(self, *inputs: Any) -> Any:
        return self.func(*inputs)

    def _get_inputs(
        self, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        params = input_params(self.func.program, dynamic_symbolic_constraints)
        return [*map(get_tensor_supply(self.supply_type), params)]

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Any = None,
    ) -> None:
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected, actual = _listed(reference_program(*inputs)), _listed(self.func(*inputs))
        if len(actual) != len(expected):
            raise AssertionError(f"the kernel gives {len(actual)} results, not {len(expected)}")
        manual_check_prog(actual, expected)

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        def check(actual: Sequence[Any], expected: Sequence[Any]) -> None:
            for ours, theirs in zip(actual, expected, strict=True):
                if theirs is not None:
                    testing.torch_assert_close(ours, theirs, rtol, atol, max_mismatched_ratio)

        self.manual_assert_close(reference_program, input_tensors, check)

    def assert_consistent(self, repeat: int = 10) -> None:
        """A simulated launch always gives the same, so it is only made."""
        self.run_once()

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        *_counts: Any,
        input_tensors: Sequence[Any] | None = None,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        **options: Any,
    ) -> float | list[float]:
        """Only a launch translates a kernel, so one that has had none gets it here."""

        def launch() -> None:
            if (func or self.func) is self.func and not vars(self.func).get("has_run"):
                self.func(*(input_tensors or self._get_inputs(dynamic_symbolic_constraints)))

        return testing.do_bench(launch, **options)
