"""Elementwise operators beside PyTorch's."""

import pytest
import torch

from benchmarks.benchmark_base import ManifestBenchmark, shape_params, workloads_to_params
from tileops.ops.elementwise import AddFwdOp, LerpTensorFwdOp, MulFwdOp, ReluFwdOp, SigmoidFwdOp
from workloads.elementwise import ActivationWorkload, BroadcastWorkload, LerpWorkload

_BINARY_SHAPES = ("input_shape", "other_shape")


def _compare(op, baseline, workload) -> None:
    benchmark = ManifestBenchmark(type(op).__name__, op, workload)
    benchmark.compare({"tileops": op, "torch": baseline}, *workload.gen_inputs())


@pytest.mark.parametrize("shape, dtype", workloads_to_params("ReluFwdOp"))
def test_relu_bench(shape: tuple, dtype: torch.dtype) -> None:
    _compare(ReluFwdOp(), torch.relu, ActivationWorkload(shape, dtype))


@pytest.mark.parametrize("shape, dtype", workloads_to_params("SigmoidFwdOp"))
def test_sigmoid_bench(shape: tuple, dtype: torch.dtype) -> None:
    _compare(SigmoidFwdOp(), torch.sigmoid, ActivationWorkload(shape, dtype))


@pytest.mark.parametrize("shape, other_shape, dtype", shape_params("AddFwdOp", *_BINARY_SHAPES))
def test_add_bench(shape: tuple, other_shape: tuple, dtype: torch.dtype) -> None:
    _compare(AddFwdOp(), torch.add, BroadcastWorkload(shape, other_shape, dtype))


@pytest.mark.parametrize("shape, other_shape, dtype", shape_params("MulFwdOp", *_BINARY_SHAPES))
def test_mul_bench(shape: tuple, other_shape: tuple, dtype: torch.dtype) -> None:
    _compare(MulFwdOp(), torch.mul, BroadcastWorkload(shape, other_shape, dtype))


@pytest.mark.parametrize("shape, dtype", shape_params("LerpTensorFwdOp", "input_shape"))
def test_lerp_tensor_bench(shape: tuple, dtype: torch.dtype) -> None:
    _compare(LerpTensorFwdOp(), torch.lerp, LerpWorkload(shape, dtype))
