"""What kernels that work along rows have in common."""

import tilelang.language as T
import torch

# Rows are padded to a multiple of this, so that they divide evenly among threads.
ROW_ALIGNMENT = 256


def align_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def device_smem_budget() -> int:
    """The bytes of shared memory that one block may use."""
    return torch.cuda.get_device_properties(torch.cuda.current_device()).shared_memory_per_block


def make_padded_load(M: int, N: int, padding: float):
    """A macro that reads a tile of an (M, N) tensor as float32, with `padding` past its edges."""

    @T.macro
    def load(source, tile, top, left, height, width):
        for i, j in T.Parallel(height, width):
            tile[i, j] = T.if_then_else(
                T.And(top + i < M, left + j < N),
                T.cast(source[top + i, left + j], "float32"),
                T.cast(padding, "float32"),
            )

    return load
