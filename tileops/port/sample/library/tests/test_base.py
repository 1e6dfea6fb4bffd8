"""Comparing an operator with its PyTorch reference."""

from abc import abstractmethod

import torch

from workloads.workload_base import FixtureBase, WorkloadBase

__all__ = ["FixtureBase", "TestBase", "tolerances"]

_TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def tolerances(dtype: torch.dtype) -> dict[str, float]:
    return {"atol": _TOLERANCE[dtype], "rtol": _TOLERANCE[dtype]}


class TestBase(WorkloadBase):
    __test__ = False

    @abstractmethod
    def ref_program(self, *inputs: torch.Tensor) -> torch.Tensor:
        """What the operator should return."""

    def check(self, op, *inputs: torch.Tensor, atol: float, rtol: float) -> None:
        expected = self.ref_program(*inputs)
        actual = op(*inputs)
        torch.cuda.synchronize()
        torch.testing.assert_close(actual, expected, atol=atol, rtol=rtol)
