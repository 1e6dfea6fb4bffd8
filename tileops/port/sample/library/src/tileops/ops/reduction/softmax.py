import torch

from tileops.kernels import Kernel
from tileops.kernels.reduction import SoftmaxKernel

from ..op_base import Op


class SoftmaxFwdOp(Op):
    """Softmax along one axis.

    Args:
        dim: The axis.
        kernel_map: Kernel classes to use in place of the default ones.
        tune: Whether to autotune each kernel as it is built.
    """

    def __init__(self, dim: int = -1, *, kernel_map: dict | None = None, tune: bool = False):
        super().__init__(kernel_map, tune)
        self.dim = dim

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {"softmax_fwd": SoftmaxKernel}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The kernel reduces the last axis of a matrix.
        moved = x.movedim(self.dim, -1)
        rows = moved.reshape(-1, moved.shape[-1]).contiguous()
        M, N = rows.shape
        kernel = self.get_or_build_kernel(
            (M, N, x.dtype), lambda: self.kernel_map["softmax_fwd"](M, N, x.dtype, tune=self.tune)
        )
        return kernel(rows).view(moved.shape).movedim(-1, self.dim)
