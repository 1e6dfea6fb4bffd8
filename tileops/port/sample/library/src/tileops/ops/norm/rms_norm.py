import torch

from tileops.kernels.kernel_base import Kernel
from tileops.kernels.norm.rms_norm import RMSNormKernel
from tileops.ops.op_base import Op


class RMSNormFwdOp(Op):
    """Divides each row by its root mean square, and multiplies it by `weight`."""

    def __init__(self, eps: float = 1e-6, kernel_map: dict | None = None, tune: bool = False):
        super().__init__(kernel_map, tune=tune)
        self.eps = eps

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {"rms_norm": RMSNormKernel}

    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if weight.shape != x.shape[-1:]:
            raise ValueError("weight must have one element for each column of x")
        rows = x.view(-1, x.shape[-1])
        M, N = rows.shape
        kernel = self.get_or_build_kernel(
            (M, N, x.dtype), lambda: self.kernel_map["rms_norm"](M, N, self.eps, x.dtype, self.tune)
        )
        return kernel(rows, weight).view(x.shape)
