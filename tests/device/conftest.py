import sys
from pathlib import Path

import pytest
import torch

from tileops import device
from tileops.device import baselines


@pytest.fixture
def choose(monkeypatch):
    """Set TILEOPS_DEVICE for one test."""

    def forget():
        device.reset_device_backend()
        baselines.optional_baseline.cache_clear()

    def choose(kind):
        monkeypatch.setenv("TILEOPS_DEVICE", kind)
        forget()
        return device.get_device_backend()

    yield choose
    forget()


@pytest.fixture
def npu(choose, monkeypatch):
    """The NPU back end on the stand-in. Its tensors stay on the CPU."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("stand_in"))
    monkeypatch.setattr(device.NPUBackend, "name", "cpu")
    yield choose("npu")
    del sys.modules["torch_npu"], torch.npu
