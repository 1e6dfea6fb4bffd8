"""A kernel with next to nothing to do, whose time is that of TileLang's launcher."""

# The fork evaluates a kernel's annotations, so this module does not postpone them.
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from tileops.cost.speeds import Speeds
from tileops.device import get_device_backend
from tileops.device.fork import OnDevice, OnFork
from tileops.device.timing import event_time_ms
from tileops.npuir.mode import Mode
from tileops.npuir.targets import TargetSoc


@functools.cache
def launcher_time_ms() -> float:
    """What events see of any launch through TileLang, and of none of torch's own."""
    # The idle kernel starts, and waits for a load and a store. That is a kernel's own time.
    own = (Speeds.launch + 2 * Speeds.wait) * 1e-3
    return max(event_time_ms(_idle_launch()) - own, 0)


def _idle_launch() -> Callable[[], Any]:
    """It has a block for each core, since the launcher allocates memory for each block."""
    backend = get_device_backend()
    cores = backend.multiprocessor_count()
    if TargetSoc.parse(backend.get_device_name()).dialect == "npuir":
        with Mode.DEVELOPER.applied():
            kernel: OnDevice = OnFork(_for_fork(cores), "idle", "lowered")
    else:
        kernel = OnDevice(_for_mainline(cores), "idle", "lowered")
    return functools.partial(kernel, *(torch.zeros(cores, 8, device=backend.name) for _ in "xy"))


def _for_fork(cores: int) -> Any:
    tilelang, T = map(importlib.import_module, ("tilelang", "tilelang.language"))

    @T.prim_func
    def idle(x: T.Tensor((cores, 8), "float32"), y: T.Tensor((cores, 8), "float32")):  # type: ignore
        with T.Kernel(cores, is_npu=True) as (cid, _):
            tile = T.alloc_shared((8,), "float32")
            T.copy(x[cid, 0:8], tile)
            T.copy(tile, y[cid, 0:8])

    return tilelang.compile(idle, target="npuir")


def _for_mainline(cores: int) -> Any:
    tilelang, T = map(importlib.import_module, ("tilelang", "tilelang.ascend.language"))

    @T.prim_func
    def idle(x: T.Tensor((cores, 8), "float32"), y: T.Tensor((cores, 8), "float32")):  # type: ignore
        with T.Kernel(cores) as cid:
            tile = T.alloc_shared((8,), "float32")
            T.copy(x[cid, 0:8], tile)
            T.copy(tile, y[cid, 0:8])

    return tilelang.compile(idle, target="ascend")
