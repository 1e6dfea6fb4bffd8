import pytest
import torch

from benchmarks.benchmark_base import ManifestBenchmark, shape_params
from tileops.ops.gemm import GemmFwdOp
from workloads.gemm import GemmWorkload


@pytest.mark.parametrize("a_shape, b_shape, dtype", shape_params("GemmFwdOp", "a_shape", "b_shape"))
def test_gemm_bench(a_shape: tuple, b_shape: tuple, dtype: torch.dtype) -> None:
    (m, k), (_, n) = a_shape, b_shape
    workload = GemmWorkload(m, n, k, dtype)
    op = GemmFwdOp()
    benchmark = ManifestBenchmark("GemmFwdOp", op, workload)
    benchmark.compare({"tileops": op, "torch": torch.matmul}, *workload.gen_inputs())
