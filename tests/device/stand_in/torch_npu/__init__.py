"""A stand-in for torch-npu: two chips that log what is asked of them, and a clock of their own.

test_stand_in.py holds every public definition here to the real package's signature. In a
process with a plan (see `_plan`), "npu" is also a device for tensors.
"""

import contextlib
import sys
import types

import torch

from . import _plan

__version__ = "0.0"

_state = types.SimpleNamespace(device=0, clock_ms=0.0, log=[], is_timing=False)
default_generators = (torch.Generator(), torch.Generator())


def is_available():
    return True


def device_count():
    return 2


def current_device():
    return _state.device


def set_device(device):
    _state.device = device


class device(contextlib.AbstractContextManager):
    def __init__(self, device):
        self._other = getattr(device, "index", device)

    def __enter__(self):
        _state.device, self._other = self._other, _state.device

    def __exit__(self, *args):
        self.__enter__()


def get_device_name(device_name=None):
    return _plan.PLAN.get("chip", "Ascend910B3")


def get_device_properties(device_name=None):
    return types.SimpleNamespace(
        name=get_device_name(), total_memory=64 << 30, L2_cache_size=1024, vector_core_num=40
    )


def synchronize(device=None):
    _state.log.append("synchronize")


def current_stream(device=None):
    return types.SimpleNamespace(stream_id=0, npu_stream=7)


def is_current_stream_capturing():
    return False


def empty_cache():
    _state.log.append("empty_cache")


def manual_seed_all(seed):
    for generator in default_generators:
        generator.manual_seed(seed)


class Event:
    def __new__(cls, enable_timing=False, blocking=False, interprocess=False, external=False):
        assert enable_timing, "a real event gives no time without it"
        return super().__new__(cls)

    def record(self, stream=None):
        _state.log.append("record")
        _state.is_timing = not _state.is_timing
        _state.clock_ms += 0.001
        self._time = _state.clock_ms

    def elapsed_time(self, end_event):
        assert _state.log[-1] == "synchronize", "a real event has no time until it is reached"
        return end_event._time - self._time


if _plan.FILE:
    from . import _tensors

    _is_in_bad_fork = bool
    _tensors.install(sys.modules[__name__])
else:
    torch.npu = sys.modules[__name__]
