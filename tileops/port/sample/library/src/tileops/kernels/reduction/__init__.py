from .softmax import SoftmaxKernel

__all__ = ["SoftmaxKernel"]
