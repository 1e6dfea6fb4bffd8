import tilelang.language as T

from ._base import UnaryKernel


class ReluFwdKernel(UnaryKernel):
    @staticmethod
    def op_func(x):
        zero = T.cast(0, x.dtype)
        return T.if_then_else(x < zero, zero, x)


class SigmoidFwdKernel(UnaryKernel):
    # The exponential takes longer than the load, so wide copies gain nothing.
    DEFAULT_STRATEGY = "direct"

    @staticmethod
    def op_func(x):
        return T.cast(1.0 / (1.0 + T.exp(-T.cast(x, "float32"))), x.dtype)
