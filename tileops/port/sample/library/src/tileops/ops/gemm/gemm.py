import torch

from tileops.kernels.gemm import GemmKernel, GemmSm90Kernel
from tileops.kernels.kernel_base import Kernel
from tileops.ops.op_base import Op
from tileops.utils import get_sm_version


class GemmFwdOp(Op):
    """The product of two matrices."""

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {"gemm": GemmSm90Kernel if get_sm_version() == 90 else GemmKernel}

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        (M, K), (depth, N) = a.shape, b.shape
        if depth != K:
            raise ValueError(f"a has {K} columns, but b has {depth} rows")
        kernel = self.get_or_build_kernel(
            (M, N, K, a.dtype), lambda: self.kernel_map["gemm"](M, N, K, a.dtype, tune=self.tune)
        )
        return kernel(a, b)
