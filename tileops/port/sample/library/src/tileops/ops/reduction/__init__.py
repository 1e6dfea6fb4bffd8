from .softmax import SoftmaxFwdOp

__all__ = ["SoftmaxFwdOp"]
