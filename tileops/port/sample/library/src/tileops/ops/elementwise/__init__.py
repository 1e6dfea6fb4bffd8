from ._base import register_unary_custom_op
from .activations import ReluFwdOp, SigmoidFwdOp
from .arithmetic import AddFwdOp, LerpTensorFwdOp, MulFwdOp

__all__ = ["AddFwdOp", "LerpTensorFwdOp", "MulFwdOp", "ReluFwdOp", "SigmoidFwdOp"]

for _op_class in (ReluFwdOp, SigmoidFwdOp):
    register_unary_custom_op(_op_class)
