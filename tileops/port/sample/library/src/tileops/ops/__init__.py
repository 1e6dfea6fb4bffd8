from .elementwise import AddFwdOp, LerpTensorFwdOp, MulFwdOp, ReluFwdOp, SigmoidFwdOp
from .gemm import GemmFwdOp
from .norm import RMSNormFwdOp
from .op_base import Op
from .reduction import SoftmaxFwdOp

__all__ = [
    "AddFwdOp",
    "GemmFwdOp",
    "LerpTensorFwdOp",
    "MulFwdOp",
    "Op",
    "RMSNormFwdOp",
    "ReluFwdOp",
    "SigmoidFwdOp",
    "SoftmaxFwdOp",
]
