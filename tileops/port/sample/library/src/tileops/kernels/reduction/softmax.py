"""Softmax along the last axis of a matrix."""

import functools

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel

from ._primitives import ROW_ALIGNMENT, align_up, device_smem_budget, make_padded_load

_LONGEST_TILE = 2048


@functools.lru_cache(maxsize=32)
def _softmax_kernel_single(M: int, N: int, dtype: str):
    """Each block holds whole rows, and reads them once."""
    width = align_up(N, ROW_ALIGNMENT)

    @tilelang.jit(out_idx=[1])
    def _func(block_m, threads):
        load = make_padded_load(M, N, float("-inf"))

        @T.prim_func
        def main(x: T.Tensor[(M, N), dtype], y: T.Tensor[(M, N), dtype]):
            with T.Kernel(T.ceildiv(M, block_m), threads=threads) as block:
                rows = T.alloc_fragment((block_m, width), "float32")
                peak = T.alloc_fragment((block_m,), "float32")
                total = T.alloc_fragment((block_m,), "float32")
                result = T.alloc_shared((block_m, width), dtype)

                load(x, rows, block * block_m, 0, block_m, width)
                T.reduce_max(rows, peak, dim=1)
                for i, j in T.Parallel(block_m, width):
                    rows[i, j] = T.exp(rows[i, j] - peak[i])
                T.reduce_sum(rows, total, dim=1)
                for i, j in T.Parallel(block_m, width):
                    result[i, j] = T.cast(rows[i, j] / total[i], dtype)
                T.copy(result, y[block * block_m, 0])

        return main

    return _func


@functools.lru_cache(maxsize=32)
def _softmax_kernel_tiled(M: int, N: int, dtype: str, tile_n: int):
    """Each block reads its rows twice, a tile at a time: for the sums, then for the quotients."""
    tiles = align_up(N, tile_n) // tile_n

    @tilelang.jit(out_idx=[1])
    def _func(block_m, threads):
        load = make_padded_load(M, N, float("-inf"))

        @T.prim_func
        def main(x: T.Tensor[(M, N), dtype], y: T.Tensor[(M, N), dtype]):
            with T.Kernel(T.ceildiv(M, block_m), threads=threads) as block:
                tile = T.alloc_fragment((block_m, tile_n), "float32")
                peak = T.alloc_fragment((block_m,), "float32")
                total = T.alloc_fragment((block_m,), "float32")
                new_peak = T.alloc_fragment((block_m,), "float32")
                tile_total = T.alloc_fragment((block_m,), "float32")
                result = T.alloc_shared((block_m, tile_n), dtype)

                # Finite, so that a tile of nothing but -inf adds 0 and not NaN.
                T.fill(peak, -3.0e38)
                T.fill(total, 0.0)
                for t in T.serial(tiles):
                    load(x, tile, block * block_m, t * tile_n, block_m, tile_n)
                    T.reduce_max(tile, new_peak, dim=1)
                    for i in T.Parallel(block_m):
                        new_peak[i] = T.max(new_peak[i], peak[i])
                    for i, j in T.Parallel(block_m, tile_n):
                        tile[i, j] = T.exp(tile[i, j] - new_peak[i])
                    T.reduce_sum(tile, tile_total, dim=1)
                    for i in T.Parallel(block_m):
                        total[i] = total[i] * T.exp(peak[i] - new_peak[i]) + tile_total[i]
                        peak[i] = new_peak[i]

                for t in T.serial(tiles):
                    load(x, tile, block * block_m, t * tile_n, block_m, tile_n)
                    for i, j in T.Parallel(block_m, tile_n):
                        result[i, j] = T.cast(T.exp(tile[i, j] - peak[i]) / total[i], dtype)
                    T.copy(result, y[block * block_m, t * tile_n])

        return main

    return _func


def _softmax_kernel(M: int, N: int, dtype: str, tile_n: int):
    """The single-pass kernel if a row fits in a tile, and otherwise the tiled one."""
    if N <= tile_n:
        return _softmax_kernel_single(M, N, dtype)
    return _softmax_kernel_tiled(M, N, dtype, tile_n)


@torch.library.custom_op("top::softmax_fwd", mutates_args=())
def _softmax_fwd(
    M: int, N: int, dtype: str, block_m: int, threads: int, tile_n: int, x: torch.Tensor
) -> torch.Tensor:
    return _softmax_kernel(M, N, dtype, tile_n)(block_m, threads)(x)


@_softmax_fwd.register_fake
def _(M, N, dtype, block_m, threads, tile_n, x):
    return torch.empty_like(x)


class SoftmaxKernel(Kernel):
    supported_archs: list[int] = [80, 86, 89, 90]

    def __init__(
        self, M: int, N: int, dtype: torch.dtype, config: dict | None = None, tune: bool = False
    ):
        super().__init__()
        self.M = M
        self.N = N
        self.dtype = dtype
        self.kernel = _softmax_kernel(M, N, self.dtype_str, self.default_config["tile_n"])
        self.init_config(config, tune)

    @property
    def default_config(self) -> dict:
        tile_n = min(align_up(self.N, ROW_ALIGNMENT), _LONGEST_TILE)
        rows_that_fit = device_smem_budget() // (tile_n * self.dtype.itemsize)
        return {"block_m": 2 if rows_that_fit >= 2 else 1, "threads": 128, "tile_n": tile_n}

    @property
    def autotune_configs(self) -> list[dict]:
        return [{"block_m": rows, "threads": threads} for rows in (1, 2) for threads in (64, 128)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _softmax_fwd(
            self.M,
            self.N,
            self.dtype_str,
            self.config["block_m"],
            self.config["threads"],
            self.config["tile_n"],
            x,
        )
