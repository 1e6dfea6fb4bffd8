from .activations import ReluFwdKernel, SigmoidFwdKernel
from .arithmetic import AddFwdKernel, LerpTensorFwdKernel, MulFwdKernel

__all__ = [
    "AddFwdKernel",
    "LerpTensorFwdKernel",
    "MulFwdKernel",
    "ReluFwdKernel",
    "SigmoidFwdKernel",
]
