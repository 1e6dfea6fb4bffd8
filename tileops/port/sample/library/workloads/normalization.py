import torch

from workloads.workload_base import WorkloadBase


class RMSNormWorkload(WorkloadBase):
    """Rows, and a weight for each column."""

    def __init__(self, shape: tuple, dtype: torch.dtype, eps: float = 1e-6):
        self.shape = shape
        self.dtype = dtype
        self.eps = eps

    def gen_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.randn(self.shape, dtype=self.dtype, device="cuda")
        weight = torch.randn(self.shape[-1], dtype=self.dtype).cuda()
        return x, weight

    def ref_program(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        normed = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], weight.float(), self.eps)
        return normed.to(x.dtype)
