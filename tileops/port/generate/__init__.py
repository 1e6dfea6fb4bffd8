"""A workload class, tests and a benchmark for an operator whose library ships none."""

from tileops.port.generate.files import bench_file, test_file, workload_share

__all__ = ["bench_file", "test_file", "workload_share"]
