"""A stand-in for TileLang's npuir fork, as an installed package. `torch_npu._plan` directs it.

It has only those of the dialect's names that all of the fork's sources have.
"""

import runpy
import sys
import types
from pathlib import Path

import torch
import torch_npu  # noqa: F401

from tileops import ir
from tileops.frontend import PrimFunc
from tileops.npuir.mode import Mode
from tileops.npuir.source import overlaid
from tileops.npuir.standin import Fork
from tileops.npuir.targets import TargetSoc

_launcher = types.SimpleNamespace(**runpy.run_path(Path(__file__).parent / "jit" / "jit_npu.py"))
_CUDAS = ("cumsum", "transpose", "flip", "gather", "concat", "pad")


def _left_to_cuda(*arguments, **keywords):
    raise TypeError("this is the CUDA dialect's operation")


class _Installed(Fork):
    def __init__(self):
        super().__init__(target=TargetSoc.parse(torch.npu.get_device_name()))
        self.kernels = {}

    def launcher(self, program):
        kernel = super().launcher(program)
        return kernel if self.target.dialect == "npuir" else _launcher.Mainline(kernel)

    def compile(self, func, out_idx=None, **options):
        # As in the fork's cache, the card is no part of the key.
        key = ir.show(func.kernel), repr((out_idx, options)), Mode.current()
        if key not in self.kernels:
            misread = PrimFunc(_launcher.misread(func.kernel))
            kernel = _launcher.Kernel(super().compile(misread, out_idx, **options))
            self.kernels[key] = _launcher.Wrapped(kernel) if _launcher.FORK == "rebased" else kernel
        return self.kernels[key]


_fork = _Installed()
_package = _fork.module("tilelang")
if _fork.target.dialect == "npuir":
    language = overlaid(
        "tilelang.language", _package.language, **dict.fromkeys(_CUDAS, _left_to_cuda)
    )
else:
    language = _package.language
    sys.modules["tilelang.ascend"] = ascend = _package.ascend
    sys.modules["tilelang.ascend.language"] = ascend.language
vars(_package.utils.npu_utils.NPUUtils)["load_binary"] = _launcher.load_binary
sys.modules["tilelang.language"] = language
sys.modules["tilelang.utils"] = _package.utils
sys.modules["tilelang.utils.npu_utils"] = _package.utils.npu_utils


def __getattr__(name):
    return getattr(_package, name)
