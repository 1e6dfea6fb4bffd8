import functools

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel

from ._base import BinaryKernel


class AddFwdKernel(BinaryKernel):
    @staticmethod
    def op_func(a, b):
        return a + b


class MulFwdKernel(BinaryKernel):
    @staticmethod
    def op_func(a, b):
        return a * b


@functools.lru_cache(maxsize=32)
def _make_lerp_tensor_kernel(N, dtype, threads=128, npt=8):
    block_size = threads * npt

    @tilelang.jit(out_idx=[3])
    def kernel(threads_arg, npt_arg):
        @T.prim_func
        def main(
            start: T.Tensor((N,), dtype),
            end: T.Tensor((N,), dtype),
            weight: T.Tensor((N,), dtype),
            y: T.Tensor((N,), dtype),
        ):
            with T.Kernel(T.ceildiv(N, block_size), threads=threads_arg) as block:
                for thread, slot in T.Parallel(threads_arg, npt_arg):
                    position = (block * threads_arg + thread) * npt_arg + slot
                    origin = T.cast(start[position], "float32")
                    distance = T.cast(end[position], "float32") - origin
                    step = T.cast(weight[position], "float32") * distance
                    y[position] = T.cast(origin + step, dtype)

        return main

    return kernel


class LerpTensorFwdKernel(Kernel):
    """start + weight * (end - start), for three tensors of one shape."""

    supported_archs: list[int] = [80, 86, 89, 90]

    def __init__(self, N: int, dtype: torch.dtype, config: dict | None = None, tune: bool = False):
        super().__init__()
        self.dtype = dtype
        self.init_config(config, tune)
        cfg = self.config
        self.kernel = _make_lerp_tensor_kernel(
            N, self.dtype_str, threads=cfg["threads"], npt=cfg["num_per_thread"]
        )
        self._compiled = self.kernel(cfg["threads"], cfg["num_per_thread"])

    @property
    def default_config(self) -> dict:
        return {"threads": 128, "num_per_thread": 8}

    def forward(self, start: torch.Tensor, end: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return self._compiled(start.flatten(), end.flatten(), weight.flatten()).view(start.shape)
