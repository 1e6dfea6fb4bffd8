import pytest
import torch

from benchmarks.benchmark_base import ManifestBenchmark, shape_params
from tileops.ops.norm.rms_norm import RMSNormFwdOp
from workloads.normalization import RMSNormWorkload


@pytest.mark.parametrize("shape, dtype", shape_params("RMSNormFwdOp", "x_shape"))
def test_rms_norm_bench(shape: tuple, dtype: torch.dtype) -> None:
    workload = RMSNormWorkload(shape, dtype)
    op = RMSNormFwdOp(eps=workload.eps, tune=True)
    benchmark = ManifestBenchmark("RMSNormFwdOp", op, workload)
    benchmark.compare({"tileops": op, "torch": workload.ref_program}, *workload.gen_inputs())
