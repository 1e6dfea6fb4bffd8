import pytest
import torch

from tests.test_base import TestBase, tolerances
from tileops.ops.gemm import GemmFwdOp
from workloads.gemm import GemmWorkload


class GemmTest(GemmWorkload, TestBase):
    def ref_program(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a.float() @ b.float()).to(a.dtype)


@pytest.mark.parametrize(
    "m, n, k, dtype",
    [
        pytest.param(64, 64, 64, torch.float16, marks=pytest.mark.smoke),
        pytest.param(64, 64, 64, torch.bfloat16, marks=pytest.mark.smoke),
        pytest.param(100, 72, 136, torch.float16, marks=pytest.mark.full),
    ],
)
def test_gemm(m: int, n: int, k: int, dtype: torch.dtype) -> None:
    test = GemmTest(m, n, k, dtype)
    test.check(GemmFwdOp(), *test.gen_inputs(), **tolerances(dtype))
