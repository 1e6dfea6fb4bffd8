from .gemm import GemmFwdOp

__all__ = ["GemmFwdOp"]
