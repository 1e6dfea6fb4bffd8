"""Matrix products: one kernel for any GPU, and one for Hopper."""

import functools

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel


@functools.lru_cache(maxsize=32)
def _gemm_kernel(M: int, N: int, K: int, dtype: str):
    @tilelang.jit(out_idx=[2])
    def _func(block_m, block_n, block_k, threads):
        @T.prim_func
        def main(
            a: T.Tensor[(M, K), dtype], b: T.Tensor[(K, N), dtype], c: T.Tensor[(M, N), dtype]
        ):
            with T.Kernel(T.ceildiv(M, block_m), T.ceildiv(N, block_n), threads=threads) as (i, j):
                left = T.alloc_shared((block_m, block_k), dtype)
                right = T.alloc_shared((block_k, block_n), dtype)
                product = T.alloc_fragment((block_m, block_n), "float32")

                T.clear(product)
                for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=2):
                    T.copy(a[i * block_m, k * block_k], left)
                    T.copy(b[k * block_k, j * block_n], right)
                    T.gemm(left, right, product)
                T.copy(product, c[i * block_m, j * block_n])

        return main

    return _func


@functools.lru_cache(maxsize=32)
def _gemm_sm90_kernel(M: int, N: int, K: int, dtype: str):
    @tilelang.jit(out_idx=[2])
    def _func(block_m, block_n, block_k, threads):
        @T.prim_func
        def main(
            a: T.Tensor[(M, K), dtype], b: T.Tensor[(K, N), dtype], c: T.Tensor[(M, N), dtype]
        ):
            with T.Kernel(T.ceildiv(M, block_m), T.ceildiv(N, block_n), threads=threads) as (i, j):
                left = T.alloc_shared((block_m, block_k), dtype)
                right = T.alloc_shared((block_k, block_n), dtype)
                product = T.alloc_fragment((block_m, block_n), "float32")

                T.clear(product)
                for k in T.serial(T.ceildiv(K, block_k)):
                    T.copy(a[i * block_m, k * block_k], left)
                    T.copy(b[k * block_k, j * block_n], right)
                    T.wgmma_gemm(left, right, product)
                    T.wait_wgmma(0)
                T.copy(product, c[i * block_m, j * block_n])

        return main

    return _func


class GemmKernel(Kernel):
    supported_archs: list[int] = [80, 86, 89, 90]

    def __init__(
        self,
        M: int,
        N: int,
        K: int,
        dtype: torch.dtype,
        config: dict | None = None,
        tune: bool = False,
    ):
        super().__init__()
        self.dtype = dtype
        self.kernel = _gemm_kernel(M, N, K, self.dtype_str)
        self.init_config(config, tune)

    @property
    def default_config(self) -> dict:
        return {"block_m": 64, "block_n": 64, "block_k": 32, "threads": 128}

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        cfg = self.config
        tile = cfg["block_m"], cfg["block_n"], cfg["block_k"]
        return self.kernel(*tile, cfg["threads"])(a, b)


class GemmSm90Kernel(Kernel):
    """Multiplies with a whole warp group at a time, which only Hopper can."""

    supported_archs: list[int] = [90]

    def __init__(
        self,
        M: int,
        N: int,
        K: int,
        dtype: torch.dtype,
        config: dict | None = None,
        tune: bool = False,
    ):
        super().__init__()
        self.dtype = dtype
        self.kernel = _gemm_sm90_kernel(M, N, K, self.dtype_str)
        self.init_config(config, tune)

    @property
    def default_config(self) -> dict:
        return {"block_m": 64, "block_n": 64, "block_k": 64, "threads": 128}

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return self.kernel(**self.config)(a, b)
