import torch

from workloads.workload_base import RandnWorkload, WorkloadBase


class ActivationWorkload(RandnWorkload):
    """Values on both sides of zero."""


class BroadcastWorkload(WorkloadBase):
    """Two tensors whose shapes broadcast."""

    def __init__(self, input_shape: tuple, other_shape: tuple, dtype: torch.dtype):
        self.input_shape = input_shape
        self.other_shape = other_shape
        self.dtype = dtype

    def gen_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        input = torch.randn(self.input_shape, dtype=self.dtype, device="cuda")
        other = torch.randn(self.other_shape, dtype=self.dtype, device="cuda")
        return input, other


class LerpWorkload(WorkloadBase):
    """Two end points, and weights between 0 and 1."""

    def __init__(self, shape: tuple, dtype: torch.dtype):
        self.shape = shape
        self.dtype = dtype

    def gen_inputs(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        start, end = (torch.randn(self.shape, dtype=self.dtype, device="cuda") for _ in range(2))
        return start, end, torch.rand(self.shape, dtype=self.dtype, device="cuda")
