"""The base of every operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

import torch

from tileops.kernels.kernel_base import Kernel
from tileops.manifest import load_manifest
from tileops.utils import dtype_name

from .compile_boundary import register_instance


class Op(ABC):
    """Checks its inputs, and builds a kernel for each shape and dtype that it meets."""

    # Of the last call.
    dtype: torch.dtype
    input_shapes: list[tuple]

    def __init_subclass__(cls, **kwargs) -> None:
        super().__init_subclass__(**kwargs)
        from tileops.ops._roofline import install_roofline

        install_roofline(cls)

    def __init__(self, kernel_map: dict[str, type[Kernel]] | None = None, tune: bool = False):
        self.tune = tune
        self.dispatch_kernel(kernel_map)

    @property
    @abstractmethod
    def default_kernel_map(self) -> dict[str, type[Kernel]]: ...

    def dispatch_kernel(self, kernel_map: dict[str, type[Kernel]] | None = None) -> None:
        self.kernel_map = {**self.default_kernel_map, **(kernel_map or {})}
        self._kernels: dict[Hashable, Kernel] = {}
        self._instance_key = register_instance(self)

    def get_or_build_kernel(self, key: Hashable, build: Callable[[], Kernel]) -> Kernel:
        if key not in self._kernels:
            self._kernels[key] = build()
        return self._kernels[key]

    def eval_roofline(self) -> tuple[int, int]:
        """The flops and bytes of the last call."""
        raise NotImplementedError(f"{type(self).__name__} has no manifest entry")

    def _validate(self, *inputs: torch.Tensor) -> None:
        op_name = type(self).__name__
        declared = load_manifest()[op_name]["signature"]["inputs"]
        dtypes = next(iter(declared.values()))["dtype"].split(" | ")
        for name, tensor in zip(declared, inputs, strict=True):
            if not tensor.is_cuda:
                raise ValueError(f"{name} must be a CUDA tensor")
            if dtype_name(tensor.dtype) not in dtypes or tensor.dtype != inputs[0].dtype:
                raise ValueError(f"{op_name} does not take {tensor.dtype} for {name}")

    @abstractmethod
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor: ...

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        self._validate(*inputs)
        self.dtype = inputs[0].dtype
        self.input_shapes = [tuple(tensor.shape) for tensor in inputs]
        return self.forward(*(tensor.contiguous() for tensor in inputs))
