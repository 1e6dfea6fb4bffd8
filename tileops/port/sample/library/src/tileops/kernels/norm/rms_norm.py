"""Root-mean-square normalisation of the rows of a matrix."""

import functools

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel
from tileops.kernels.reduction._primitives import ROW_ALIGNMENT, align_up, make_padded_load


@functools.lru_cache(maxsize=32)
def _rms_norm_kernel(M: int, N: int, eps: float, dtype: str):
    width = align_up(N, ROW_ALIGNMENT)

    @tilelang.jit(out_idx=[2])
    def _func(block_m, threads):
        load = make_padded_load(M, N, 0.0)

        @T.prim_func
        def main(
            x: T.Tensor[(M, N), dtype], weight: T.Tensor[(N,), dtype], y: T.Tensor[(M, N), dtype]
        ):
            with T.Kernel(T.ceildiv(M, block_m), threads=threads) as block:
                rows = T.alloc_fragment((block_m, width), "float32")
                squares = T.alloc_fragment((block_m, width), "float32")
                scale = T.alloc_fragment((block_m,), "float32")
                gains = T.alloc_shared((width,), dtype)
                result = T.alloc_shared((block_m, width), dtype)

                load(x, rows, block * block_m, 0, block_m, width)
                T.copy(weight[0], gains)
                for i, j in T.Parallel(block_m, width):
                    squares[i, j] = rows[i, j] * rows[i, j]
                T.reduce_sum(squares, scale, dim=1)
                for i in T.Parallel(block_m):
                    scale[i] = T.rsqrt(scale[i] / N + eps)
                for i, j in T.Parallel(block_m, width):
                    gain = T.cast(gains[j], "float32")
                    result[i, j] = T.cast(rows[i, j] * scale[i] * gain, dtype)
                T.copy(result, y[block * block_m, 0])

        return main

    return _func


@torch.library.custom_op("top::rms_norm_fwd", mutates_args=())
def _rms_norm_fwd(
    eps: float, dtype: str, block_m: int, threads: int, x: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    M, N = x.shape
    return _rms_norm_kernel(M, N, eps, dtype)(block_m, threads)(x, weight)


@_rms_norm_fwd.register_fake
def _(eps, dtype, block_m, threads, x, weight):
    return torch.empty_like(x)


class RMSNormKernel(Kernel):
    supported_archs: list[int] = [80, 86, 89, 90]

    def __init__(
        self,
        M: int,
        N: int,
        eps: float,
        dtype: torch.dtype,
        tune: bool = False,
        config: dict | None = None,
    ):
        super().__init__()
        self.eps = eps
        self.dtype = dtype
        self.kernel = _rms_norm_kernel(M, N, eps, self.dtype_str)
        self.init_config(config, tune)

    @property
    def default_config(self) -> dict:
        return {"block_m": 2, "threads": 128}

    @property
    def autotune_configs(self) -> list[dict]:
        return [{"block_m": rows, "threads": 128} for rows in (1, 2, 4)]

    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        cfg = self.config
        return _rms_norm_fwd(self.eps, self.dtype_str, cfg["block_m"], cfg["threads"], x, weight)
