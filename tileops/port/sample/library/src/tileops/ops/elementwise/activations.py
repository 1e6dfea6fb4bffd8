from tileops.kernels.elementwise import ReluFwdKernel, SigmoidFwdKernel

from ._base import UnaryOp


class ReluFwdOp(UnaryOp):
    """max(input, 0)."""

    _op_name = "relu"
    kernel_cls = ReluFwdKernel


class SigmoidFwdOp(UnaryOp):
    """1 / (1 + exp(-input))."""

    _op_name = "sigmoid"
    kernel_cls = SigmoidFwdKernel
