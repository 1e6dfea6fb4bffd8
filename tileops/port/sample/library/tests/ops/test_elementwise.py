"""Unary, binary and three-input elementwise operators."""

import pytest
import torch

from tests.test_base import FixtureBase, TestBase, tolerances
from tileops.ops.elementwise import AddFwdOp, LerpTensorFwdOp, MulFwdOp, ReluFwdOp, SigmoidFwdOp
from workloads.elementwise import ActivationWorkload, BroadcastWorkload, LerpWorkload


class ShapeFixture(FixtureBase):
    PARAMS = [
        (
            "shape, dtype",
            [
                pytest.param((4, 1024), torch.float32, marks=pytest.mark.smoke),
                pytest.param((4, 1024), torch.float16, marks=pytest.mark.smoke),
                pytest.param((4, 1024), torch.bfloat16, marks=pytest.mark.smoke),
                # The last block is not full.
                pytest.param((3, 1031), torch.float16, marks=pytest.mark.full),
            ],
        ),
    ]


# Unary


class ActivationTest(ActivationWorkload, TestBase):
    def __init__(self, shape: tuple, dtype: torch.dtype, reference):
        super().__init__(shape, dtype)
        self.reference = reference

    def ref_program(self, x: torch.Tensor) -> torch.Tensor:
        return self.reference(x.float()).to(x.dtype)


@ShapeFixture
def test_relu(shape: tuple, dtype: torch.dtype) -> None:
    test = ActivationTest(shape, dtype, torch.relu)
    test.check(ReluFwdOp(), *test.gen_inputs(), atol=0, rtol=0)


@ShapeFixture
def test_sigmoid(shape: tuple, dtype: torch.dtype) -> None:
    test = ActivationTest(shape, dtype, torch.sigmoid)
    test.check(SigmoidFwdOp(), *test.gen_inputs(), **tolerances(dtype))


@pytest.mark.full
@pytest.mark.parametrize("op_class", [ReluFwdOp, SigmoidFwdOp])
def test_activation_rejects_integers(op_class) -> None:
    with pytest.raises(ValueError, match="does not take torch.int32"):
        op_class()(torch.zeros(8, dtype=torch.int32, device="cuda"))


# Binary


class BroadcastFixture(FixtureBase):
    PARAMS = [
        (
            "input_shape, other_shape, dtype",
            [
                pytest.param((4, 1024), (4, 1024), torch.float32, marks=pytest.mark.smoke),
                pytest.param((4, 1024), (4, 1024), torch.float16, marks=pytest.mark.smoke),
                pytest.param((4, 1024), (4, 1024), torch.bfloat16, marks=pytest.mark.smoke),
                pytest.param((6, 500), (500,), torch.float16, marks=pytest.mark.full),
                pytest.param((2, 5, 64), (5, 1), torch.float32, marks=pytest.mark.full),
            ],
        ),
    ]


class BroadcastTest(BroadcastWorkload, TestBase):
    def __init__(self, input_shape: tuple, other_shape: tuple, dtype: torch.dtype, reference):
        super().__init__(input_shape, other_shape, dtype)
        self.reference = reference

    def ref_program(self, input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return self.reference(input.float(), other.float()).to(input.dtype)


@BroadcastFixture
def test_add(input_shape: tuple, other_shape: tuple, dtype: torch.dtype) -> None:
    test = BroadcastTest(input_shape, other_shape, dtype, torch.add)
    test.check(AddFwdOp(), *test.gen_inputs(), **tolerances(dtype))


@BroadcastFixture
def test_mul(input_shape: tuple, other_shape: tuple, dtype: torch.dtype) -> None:
    test = BroadcastTest(input_shape, other_shape, dtype, torch.mul)
    test.check(MulFwdOp(), *test.gen_inputs(), **tolerances(dtype))


# Three inputs


class LerpTest(LerpWorkload, TestBase):
    def ref_program(self, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.lerp(*(tensor.float() for tensor in inputs)).to(self.dtype)


@ShapeFixture
def test_lerp_tensor(shape: tuple, dtype: torch.dtype) -> None:
    test = LerpTest(shape, dtype)
    test.check(LerpTensorFwdOp(), *test.gen_inputs(), **tolerances(dtype))
