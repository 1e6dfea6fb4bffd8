"""Rooflines too long for the manifest. Each gives (flops, bytes) for an operator's last call."""

import math

import torch


def broadcast_roofline(op) -> tuple[int, int]:
    outputs = math.prod(torch.broadcast_shapes(*op.input_shapes))
    inputs = sum(math.prod(shape) for shape in op.input_shapes)
    return outputs, (inputs + outputs) * op.dtype.itemsize


def gemm_roofline(op) -> tuple[int, int]:
    (m, k), (_, n) = op.input_shapes
    return 2 * m * n * k, (m * k + k * n + m * n) * op.dtype.itemsize
