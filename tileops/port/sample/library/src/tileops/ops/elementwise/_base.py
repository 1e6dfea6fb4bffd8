"""Elementwise operators, which differ only in their name and kernel class."""

import torch

from tileops.kernels.kernel_base import Kernel

from ..compile_boundary import get_instance
from ..op_base import Op


class ElementwiseOp(Op):
    _op_name: str
    kernel_cls: type[Kernel]

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return {self._op_name: self.kernel_cls}

    def _kernel_for(self, *key) -> Kernel:
        kernel_cls = self.kernel_map[self._op_name]
        return self.get_or_build_kernel(key, lambda: kernel_cls(*key, tune=self.tune))


class UnaryOp(ElementwiseOp):
    """Runs through a custom op, which `register_unary_custom_op` makes for each subclass."""

    def _eager_forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._kernel_for(input.numel(), input.dtype)(input)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return type(self)._custom_op(input, self._instance_key)


class BinaryOp(ElementwiseOp):
    """Broadcasts its inputs as PyTorch does."""

    def forward(self, input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return self._kernel_for(tuple(input.shape), tuple(other.shape), input.dtype)(input, other)


def register_unary_custom_op(op_class: type[UnaryOp]) -> None:
    @torch.library.custom_op(f"top::{op_class._op_name}_fwd", mutates_args=())
    def custom_op(input: torch.Tensor, instance_key: str) -> torch.Tensor:
        return get_instance(instance_key)._eager_forward(input)

    @custom_op.register_fake
    def _(input, instance_key):
        return torch.empty_like(input)

    op_class._custom_op = custom_op
