"""Benchmarks whose shapes and rooflines come from the manifest."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import pytest
import torch

from benchmarks.timing import bench_kernel
from tileops.manifest import load_manifest, load_workloads


class BenchmarkBase(ABC):
    def __init__(self, workload):
        self.workload = workload

    @abstractmethod
    def calculate_flops(self) -> float: ...

    @abstractmethod
    def calculate_memory(self) -> float: ...

    def profile(self, functor: Callable, *inputs: torch.Tensor) -> dict:
        latency_ms = bench_kernel(functor, args=inputs)
        return {
            "latency_ms": latency_ms,
            "tflops": self.calculate_flops() / latency_ms / 1e9,
            "bandwidth_tbs": self.calculate_memory() / latency_ms / 1e9,
        }

    def compare(self, functors: dict[str, Callable], *inputs: torch.Tensor) -> dict[str, dict]:
        results = {tag: self.profile(functor, *inputs) for tag, functor in functors.items()}
        for tag, result in results.items():
            print(tag, result)
        return results


class ManifestBenchmark(BenchmarkBase):
    """Counts work by the operator's roofline, which is known once the operator has run."""

    def __init__(self, op_name: str, op, workload):
        super().__init__(workload)
        self.op_name = op_name
        self.op = op

    def calculate_flops(self) -> float:
        return self.op.eval_roofline()[0]

    def calculate_memory(self) -> float:
        return self.op.eval_roofline()[1]


def shape_params(op_name: str, *keys: str) -> list:
    """A case for each workload and dtype: the shapes under `keys`, then the dtype."""
    return [
        pytest.param(
            *(tuple(row[key]) for key in keys), getattr(torch, dtype), id=f"{row['label']}-{dtype}"
        )
        for row in load_workloads(op_name)
        for dtype in row["dtypes"]
    ]


def workloads_to_params(op_name: str) -> list:
    """The (shape, dtype) cases of an operator that has one input."""
    inputs = list(load_manifest()[op_name]["signature"]["inputs"])
    if len(inputs) != 1:
        raise KeyError(f"{op_name} has {len(inputs)} inputs, so name them to shape_params")
    return shape_params(op_name, f"{inputs[0]}_shape")
