import os
import sys
from pathlib import Path

import pytest
import torch

from tileops import device, ir
from tileops.frontend.recent import Recent
from tileops.lang import history
from tileops.npuir.standin import Fork


@pytest.fixture(autouse=True)
def simulator(monkeypatch, tmp_path):
    """The simulator with its default kernels, and an empty cache."""
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "a cache"))
    for name in ("TILEOPS_KERNELS", "TILEOPS_TARGET", "TILELANG_ASCEND_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(history, "_FAMILIES", Recent())
    device.reset_device_backend()
    yield
    device.reset_device_backend()


class RawKernel:
    """Like the fork's kernels, it takes each tensor's address and ignores its strides."""

    def __init__(self, simulated, log):
        self.simulated, self.log = simulated, log
        self.mix_mode, self.launch_stream = simulated.mix_mode, 0

    def __call__(self, *tensors):
        self.log.append(("launch", self.launch_stream))
        return self.simulated(*map(raw, tensors, self.simulated.kernel.params))


def raw(argument, param):
    if isinstance(param, ir.Var):
        return argument
    return argument.as_strided((argument.numel(),), (1,)).view(
        ir.static_shape(param.shape) or argument.shape
    )


@pytest.fixture
def npu(monkeypatch):
    """Stand-ins for torch-npu and the fork, installed under their names. Gives the fork's log."""
    log = []

    class Logging(Fork):
        def compile(self, func, **options):
            cores = func.kernel.body[0].grid[0].value
            log.append(
                ("compile", os.environ.get("TILELANG_ASCEND_MODE"), options["target"], cores)
            )
            return RawKernel(super().compile(func, **options), log)

    fork = Logging()
    for name in ("tilelang", "tilelang.language"):
        monkeypatch.setitem(sys.modules, name, fork.module(name))
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "device" / "stand_in")
    monkeypatch.setenv("TILEOPS_DEVICE", "npu")
    monkeypatch.setattr(device.NPUBackend, "name", "cpu")
    device.reset_device_backend()
    device.get_device_backend()
    yield log
    del sys.modules["torch_npu"], torch.npu
