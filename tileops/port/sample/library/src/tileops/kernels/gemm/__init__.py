from .gemm import GemmKernel, GemmSm90Kernel

__all__ = ["GemmKernel", "GemmSm90Kernel"]
