"""What extracted kernels import in place of TileLang: `T`, `tilelang`, `tvm` and `tvm_ffi`.

They are the real packages when original kernels run on CUDA, and our own everywhere else.
"""

from __future__ import annotations

import importlib
from typing import Any

_REAL = {"T": "tilelang.language", "tilelang": "tilelang", "tvm": "tvm", "tvm_ffi": "tvm_ffi"}


# Resolved on first use, so that this package's other modules import without torch.
def __getattr__(name: str) -> Any:
    if name not in _REAL:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tileops.device import get_device_backend
    from tileops.diagnostics import BadInput
    from tileops.frontend import facades

    from . import choice, codes, routes

    if get_device_backend().kind != "cuda" or choice.selected_kernels() != "original":
        return routes.tilelang if name == "tilelang" else getattr(facades, name)
    try:
        # TileLang puts its own TVM on the path.
        importlib.import_module("tilelang")
        return importlib.import_module(_REAL[name])
    except ImportError as error:
        raise BadInput(codes.NO_TILELANG.at(f"CUDA needs TileLang: {error}.")) from error
