import pytest
import torch

from tests.test_base import TestBase, tolerances
from tileops.ops.norm.rms_norm import RMSNormFwdOp
from workloads.normalization import RMSNormWorkload


class RMSNormTest(RMSNormWorkload, TestBase):
    pass


@pytest.mark.parametrize(
    "shape, tune, dtype",
    [
        pytest.param((8, 256), False, torch.float32, marks=pytest.mark.smoke),
        pytest.param((8, 256), False, torch.float16, marks=pytest.mark.smoke),
        pytest.param((8, 256), False, torch.bfloat16, marks=pytest.mark.smoke),
        pytest.param((3, 3, 512), True, torch.float16, marks=pytest.mark.full),
    ],
)
def test_rms_norm(shape: tuple, tune: bool, dtype: torch.dtype) -> None:
    test = RMSNormTest(shape, dtype)
    op = RMSNormFwdOp(eps=test.eps, tune=tune)
    test.check(op, *test.gen_inputs(), **tolerances(dtype))
