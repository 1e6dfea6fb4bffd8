import pytest
import torch

from benchmarks.benchmark_base import ManifestBenchmark, workloads_to_params
from tileops.ops.reduction import SoftmaxFwdOp
from workloads.reduction import SoftmaxWorkload

_OP = "SoftmaxFwdOp"


@pytest.mark.parametrize("shape, dtype", workloads_to_params(_OP))
def test_softmax_bench(shape: tuple, dtype: torch.dtype) -> None:
    workload = SoftmaxWorkload(shape, dtype)
    op = SoftmaxFwdOp(dim=-1, tune=True)
    benchmark = ManifestBenchmark(_OP, op, workload)

    def baseline(x):
        return torch.softmax(x, -1)

    try:
        benchmark.compare({"tileops": op, "torch": baseline}, *workload.gen_inputs())
    except ValueError as error:
        if "No configurations to tune" in str(error):
            pytest.skip(str(error))
        raise
