from .elementwise import (
    AddFwdKernel,
    LerpTensorFwdKernel,
    MulFwdKernel,
    ReluFwdKernel,
    SigmoidFwdKernel,
)
from .gemm import GemmKernel, GemmSm90Kernel
from .kernel_base import Kernel
from .norm import RMSNormKernel
from .reduction import SoftmaxKernel

__all__ = [
    "AddFwdKernel",
    "GemmKernel",
    "GemmSm90Kernel",
    "Kernel",
    "LerpTensorFwdKernel",
    "MulFwdKernel",
    "RMSNormKernel",
    "ReluFwdKernel",
    "SigmoidFwdKernel",
    "SoftmaxKernel",
]
