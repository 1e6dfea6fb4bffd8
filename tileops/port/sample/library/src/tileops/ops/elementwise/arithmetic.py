import torch

from tileops.kernels.elementwise import AddFwdKernel, LerpTensorFwdKernel, MulFwdKernel

from ._base import BinaryOp, ElementwiseOp


class AddFwdOp(BinaryOp):
    """input + other."""

    _op_name = "add"
    kernel_cls = AddFwdKernel


class MulFwdOp(BinaryOp):
    """input * other."""

    _op_name = "mul"
    kernel_cls = MulFwdKernel


class LerpTensorFwdOp(ElementwiseOp):
    """input + weight * (end - input)."""

    _op_name = "lerp_tensor"
    kernel_cls = LerpTensorFwdKernel

    def forward(self, input: torch.Tensor, end: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if not input.shape == end.shape == weight.shape:
            raise ValueError("input, end and weight must have one shape")
        return self._kernel_for(input.numel(), input.dtype)(input, end, weight)
