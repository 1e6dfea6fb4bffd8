"""Kernels that apply a subclass's `op_func` to every element."""

import functools
import math

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel


@functools.lru_cache(maxsize=32)
def _make_unary_direct(N, dtype, op_func):
    """One element for each thread."""

    @tilelang.jit(out_idx=[1])
    def kernel(threads_arg):
        @T.prim_func
        def main(x: T.Tensor((N,), dtype), y: T.Tensor((N,), dtype)):
            with T.Kernel(T.ceildiv(N, threads_arg), threads=threads_arg) as block:
                for thread in T.Parallel(threads_arg):
                    position = block * threads_arg + thread
                    y[position] = op_func(x[position])

        return main

    return kernel


@functools.lru_cache(maxsize=32)
def _make_unary_register_copy(N, dtype, op_func, threads=128, num_per_thread=8):
    """Several elements for each thread, moved through registers in wide copies."""
    block_size = threads * num_per_thread

    @tilelang.jit(out_idx=[1])
    def kernel(threads_arg, npt_arg):
        @T.prim_func
        def main(x: T.Tensor((N,), dtype), y: T.Tensor((N,), dtype)):
            with T.Kernel(T.ceildiv(N, block_size), threads=threads_arg) as block:
                values = T.alloc_fragment((block_size,), dtype)
                T.copy(x[block * block_size], values)
                for thread, slot in T.Parallel(threads_arg, npt_arg):
                    values[thread * npt_arg + slot] = op_func(values[thread * npt_arg + slot])
                T.copy(values, y[block * block_size])

        return main

    return kernel


def _broadcast_offset(position, shape, operand_shape):
    """Where an operand keeps the element that is at `position` of the flattened result."""
    if operand_shape == shape:
        return position
    offset, stride = 0, 1
    for extent, operand_extent in zip(reversed(shape), reversed(operand_shape), strict=False):
        if operand_extent != 1:
            offset = offset + position % extent * stride
        position = position // extent
        stride *= operand_extent
    return offset


@functools.lru_cache(maxsize=32)
def _make_binary(shape, a_shape, b_shape, dtype, op_func):
    N, a_size, b_size = math.prod(shape), math.prod(a_shape), math.prod(b_shape)

    @tilelang.jit(out_idx=[2])
    def kernel(threads, num_per_thread):
        @T.prim_func
        def main(
            a: T.Tensor((a_size,), dtype), b: T.Tensor((b_size,), dtype), y: T.Tensor((N,), dtype)
        ):
            with T.Kernel(T.ceildiv(N, threads * num_per_thread), threads=threads) as block:
                for thread, slot in T.Parallel(threads, num_per_thread):
                    position = (block * threads + thread) * num_per_thread + slot
                    y[position] = op_func(
                        a[_broadcast_offset(position, shape, a_shape)],
                        b[_broadcast_offset(position, shape, b_shape)],
                    )

        return main

    return kernel


class UnaryKernel(Kernel):
    supported_archs: list[int] = [80, 86, 89, 90]
    STRATEGIES = ["direct", "register_copy"]
    DEFAULT_STRATEGY = "register_copy"

    @staticmethod
    def op_func(x):
        raise NotImplementedError

    def __init__(self, N: int, dtype: torch.dtype, config: dict | None = None, tune: bool = False):
        super().__init__()
        self.dtype = dtype
        self.init_config(config, tune)
        cfg = self.config
        if cfg["strategy"] not in self.STRATEGIES:
            raise ValueError(f"the strategy must be one of {self.STRATEGIES}")
        if cfg["strategy"] == "direct":
            self.kernel = _make_unary_direct(N, self.dtype_str, self.op_func)
            self._compiled = self.kernel(cfg["threads"])
        else:
            self.kernel = _make_unary_register_copy(
                N,
                self.dtype_str,
                self.op_func,
                threads=cfg["threads"],
                num_per_thread=cfg["num_per_thread"],
            )
            self._compiled = self.kernel(cfg["threads"], cfg["num_per_thread"])

    @property
    def default_config(self) -> dict:
        return {"strategy": self.DEFAULT_STRATEGY, "threads": 128, "num_per_thread": 8}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._compiled(x.flatten()).view(x.shape)


class BinaryKernel(Kernel):
    supported_archs: list[int] = [80, 86, 89, 90]

    @staticmethod
    def op_func(a, b):
        raise NotImplementedError

    def __init__(
        self,
        a_shape: tuple,
        b_shape: tuple,
        dtype: torch.dtype,
        config: dict | None = None,
        tune: bool = False,
    ):
        super().__init__()
        self.shape = tuple(torch.broadcast_shapes(a_shape, b_shape))
        self.dtype = dtype
        self.kernel = _make_binary(self.shape, a_shape, b_shape, self.dtype_str, self.op_func)
        self.init_config(config, tune)

    @property
    def default_config(self) -> dict:
        return {"threads": 128, "num_per_thread": 4}

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        compiled = self.kernel(self.config["threads"], self.config["num_per_thread"])
        return compiled(a.flatten(), b.flatten()).view(self.shape)
