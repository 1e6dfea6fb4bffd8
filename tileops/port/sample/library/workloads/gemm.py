import torch

from workloads.workload_base import WorkloadBase


class GemmWorkload(WorkloadBase):
    """Two matrices, scaled so that their product has unit variance."""

    def __init__(self, m: int, n: int, k: int, dtype: torch.dtype):
        self.m = m
        self.n = n
        self.k = k
        self.dtype = dtype

    def gen_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        a = torch.randn(self.m, self.k, dtype=self.dtype, device="cuda")
        b = torch.randn(self.k, self.n, dtype=self.dtype, device="cuda")
        return a, b * self.k**-0.5
