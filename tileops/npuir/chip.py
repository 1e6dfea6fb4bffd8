"""What a script can ask about the chip, through `torch.npu` and `tilelang.utils`."""

from __future__ import annotations

import contextlib
import math
import os
from types import ModuleType, SimpleNamespace
from typing import Any

from tileops.frontend import common
from tileops.frontend.facades import Facade
from tileops.npuir.targets import KIB, TargetSoc

_NO_EFFECT = (
    *("init", "set_device", "set_stream", "set_compile_mode", "synchronize", "empty_cache"),
    *("manual_seed", "manual_seed_all", "reset_peak_memory_stats"),
)


def torch_npu(target: TargetSoc) -> ModuleType:
    module = ModuleType("torch.npu")
    ordered = dict.fromkeys(("synchronize", "record", "wait", "wait_stream"), common.ignore)
    stream = SimpleNamespace(npu_stream=0, **ordered)
    # The simulator's time says nothing of the device's.
    event = SimpleNamespace(elapsed_time=lambda _end: math.nan, **ordered)
    properties = SimpleNamespace(
        name=target.name, cube_core_num=target.cube_cores, vector_core_num=target.vector_cores
    )
    vars(module).update(
        dict.fromkeys(_NO_EFFECT, common.ignore),
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        current_stream=lambda device=None: stream,
        Stream=lambda *_arguments, **_options: stream,
        Event=lambda *_arguments, **_options: event,
        device=contextlib.nullcontext,
        stream=contextlib.nullcontext,
        get_device_name=lambda device=None: target.name,
        get_device_properties=lambda device=None: properties,
    )
    return module


def npu_utils(target: TargetSoc) -> dict[str, Any]:
    """The names of `tilelang.utils.npu_utils`."""
    chip = Facade(
        "NPUUtils",
        get_arch=lambda: target.name,
        get_aicore_num=lambda: target.cube_cores,
        get_aicube_core_num=lambda: target.cube_cores,
        get_aivector_core_num=lambda: target.vector_cores,
        get_device_num=lambda: 1,
    )
    vars(chip)["get"] = lambda: chip
    return {"NPUUtils": chip}


def npu_arch(target: TargetSoc) -> dict[str, Any]:
    """The names of `tilelang.utils.npu_arch`."""

    class AscendArch:
        name = chip_name = "Ascend910B"
        platform = "ascend"
        compute_max_core = aicube_core_num = target.cube_cores
        aivector_core_num = target.vector_cores
        ub_cap = smem_cap = max_smem_usage = target.ub_bytes
        l0a_cap, l0b_cap = target.l0a_bytes, target.l0b_bytes
        # The fork overstates these two. A kernel that trusts them must overflow here as well.
        l1_cap, l0c_cap = 1024 * KIB, 512 * KIB
        cube_dim, fractal_shape = 16, (16, 16)
        supports_native_bf16 = False

        def __init__(self, chip_name: str | None = None) -> None:
            self.cube_shape = self.cube_spec = [self.cube_dim] * 3
            memories = ("UB", "L1", "L0A", "L0B", "L0C")
            self.mem_cap = {name: getattr(self, f"{name.lower()}_cap") for name in memories}

    return {
        "AscendArch": AscendArch,
        "get_arch_obj": lambda device_name=None: AscendArch(),
        "get_arch": lambda target=None: AscendArch(),
        "is_ascend_arch": lambda arch: isinstance(arch, AscendArch),
        "supports_native_bf16": lambda device_name=None: AscendArch.supports_native_bf16,
        "get_ascend_device_name": lambda: os.getenv("TILELANG_ASCEND_DEVICE_NAME") or target.name,
    }
