"""The cost model's figures for the Ascend 950, against published timings of products.

    python benchmarks/cost_model_950.py

The timings are from docs/ascend950/gemm.md of github.com/yyttt6/TileOPs, made on one 950DT. Each
is estimated as a plain persistent kernel with the tiles that its authors give.
"""

from __future__ import annotations

import statistics
import tempfile
from pathlib import Path

from tileops.cost.model import estimate
from tileops.npuir.mode import Mode
from tileops.npuir.platform import platform_of
from tileops.npuir.source import load
from tileops.npuir.targets import ASCEND_950

# M, N and K; the tile's three sides; microseconds. Two shapes were timed in both 16-bit dtypes.
TIMINGS = (
    ((1024, 1024, 1024), (128, 128, 128), 10.381),
    ((1024, 1024, 1024), (128, 128, 128), 10.289),
    ((128, 2112, 7168), (128, 80, 256), 25.806),
    ((128, 7168, 2048), (128, 224, 256), 15.994),
    ((4096, 2112, 7168), (256, 240, 128), 329.267),
    ((4096, 7168, 2048), (256, 256, 256), 291.563),
    ((4096, 4096, 7168), (256, 256, 256), 566.039),
    ((4096, 4096, 7168), (256, 256, 256), 566.171),
    ((4096, 7168, 16384), (256, 256, 256), 2238.755),
    ((4096, 24576, 1536), (256, 256, 256), 747.822),
    ((16, 4096, 7168), (16, 128, 256), 24.097),
    ((32, 4096, 7168), (32, 128, 256), 26.143),
    ((64, 7168, 2048), (64, 256, 256), 14.422),
    ((96, 2112, 7168), (96, 96, 256), 25.083),
    ((1, 2112, 7168), (16, 80, 512), 13.467),
    ((2, 2112, 7168), (16, 80, 512), 13.474),
    ((1, 24576, 4096), (16, 128, 128), 68.925),
    ((32, 24576, 4096), (32, 256, 256), 67.728),
    ((128, 4096, 12288), (128, 128, 128), 54.127),
    ((256, 21843, 1024), (256, 256, 256), 42.277),
)
_KERNEL = """
import tilelang.ascend.language as T


def product(M, N, K, m, n, k):
    across, count = -(-N // n), -(-M // m) * -(-N // n)

    @T.prim_func
    def main(
        a: T.Tensor((M, K), "bfloat16"), b: T.Tensor((N, K), "bfloat16"), c: T.Tensor((M, N), "bfloat16")
    ):
        with T.Kernel(32) as core:
            left, right = T.alloc_l1((m, k), "bfloat16"), T.alloc_l1((n, k), "bfloat16")
            total = T.alloc_l0c((m, n), "float32")
            for turn in T.serial((count + 31 - core) // 32):
                row, column = (turn * 32 + core) // across * m, (turn * 32 + core) % across * n
                rows, columns = T.min(m, M - row), T.min(n, N - column)
                for step in T.Pipelined(K // k, num_stages=2):
                    T.copy(a[row : row + rows, step * k : step * k + k], left[0:rows, 0:k])
                    T.copy(b[column : column + columns, step * k : step * k + k], right[0:columns, 0:k])
                    T.gemm(left, right, total, transpose_B=True, clear_accum=step < 1)
                T.copy(total[0:rows, 0:columns], c[row : row + rows, column : column + columns])

    return main
"""  # noqa: E501


def main() -> None:
    errors = []
    print("| M, N, K | Measured | Estimated |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "product.py")).write_text(_KERNEL)
        product = load(path, target=ASCEND_950).product
        for sizes, tile, measured in TIMINGS:
            kernel = product(*sizes, *tile).kernel
            _, work = platform_of(ASCEND_950).measure(kernel, [{}], Mode.DEVELOPER)
            estimated = estimate(work, ASCEND_950.speeds).microseconds
            errors.append(abs(estimated / measured - 1))
            print(f"| {sizes} | {measured:.1f} | {estimated:.1f} |")
    print(f"Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}.")


if __name__ == "__main__":
    main()
