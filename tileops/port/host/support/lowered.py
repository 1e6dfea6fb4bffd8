"""Runs the npuir files in a kernel package's `lowered` folder in place of its GPU kernels.

Each file is for one call: a jit function, the values that it closes over and is passed, and the
shapes of its tensors. The file is named by a digest of those, and of the package's source. So any
other call, and any call after an edit, finds no file and goes to the function as it is written.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib
import inspect
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CellType, CodeType
from typing import Any

import torch

from tileops.device import get_device_backend

FOLDER = "lowered"

_PLAIN = (bool, int, float, str, type(None), torch.dtype)
_OWN_CODE = ("tileops.kernels.", "tileops.ops.")
_MODE = "TILELANG_ASCEND_MODE"


def with_lowered(tilelang: Any) -> Any:
    """`tilelang`, except that a GPU kernel reaches it only at a launch for which there is no file.

    So a GPU's options, which TileLang for an NPU may not know, cannot break an import.
    """

    def jit(function: Any = None, **options: Any) -> Any:
        if function is None:
            return functools.partial(jit, **options)
        original = functools.cache(lambda: tilelang.jit(**options)(function))

        def specialise(*arguments: Any, **keywords: Any) -> Any:
            build = functools.cache(lambda: original()(*arguments, **keywords))
            call = Call(function, (arguments, keywords), build)
            return _Front(build, __call__=lambda *inputs: launch(call, inputs))

        return functools.update_wrapper(_Front(original, __call__=specialise), function)

    return _Front(lambda: tilelang, jit=jit, PassConfigKey=_Keys(tilelang))


class _Keys:
    def __init__(self, tilelang: Any) -> None:
        self._tilelang = tilelang

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tilelang.PassConfigKey, name, name)


class _Front:
    """Has these members, and all others of the object behind it."""

    def __init__(self, behind: Callable[[], Any], **members: Any) -> None:
        vars(self).update(members, _behind=behind)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_behind"](), name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return vars(self)["__call__"](*arguments, **keywords)


@dataclasses.dataclass
class Call:
    function: Any
    arguments: Any
    # Compiles the GPU kernel.
    original: Callable[[], Any]

    @functools.cached_property
    def _described(self) -> str:
        return _describe((self.function, self.arguments))

    def module(self, inputs: Sequence[Any]) -> str:
        """The name of its file. It raises TypeError for a call that cannot be told from others."""
        package = self.function.__module__.rpartition(".")[0]
        name = self.function.__qualname__.partition(".")[0].strip("_").lower()
        source = source_digest(Path(self.function.__code__.co_filename).parent)
        # An integer may be a size. A float is only ever passed on.
        forms = [
            (list(each.shape), each.dtype) if torch.is_tensor(each) else each
            for each in inputs
            if not isinstance(each, float)
        ]
        return f"{package}.{FOLDER}.{name}_{source}_{_digest(self._described + repr(forms))}"


@functools.cache
def source_digest(package: Path) -> str:
    return _digest("".join(file.read_text("utf-8") for file in sorted(package.glob("*.py"))))[:8]


@functools.cache
def _source(code: CodeType) -> str:
    return _digest(inspect.getsource(code))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe(value: Any, within: tuple[int, ...] = ()) -> str:
    """Text that is equal only for equal values, in any process and under any TileLang."""
    if type(value) in _PLAIN or isinstance(value, enum.Enum):
        return repr(value)
    if id(value) in within:
        return f"^{within.index(id(value))}"
    # A macro or a cache keeps the function that it was made from.
    code = inspect.unwrap(value.func if type(value).__name__.endswith("Macro") else value)
    if isinstance(value, (tuple, list, dict)):
        name, parts = "", [*(value.items() if isinstance(value, dict) else value)]
    elif inspect.ismethod(value):
        name, parts = "", [value.__func__, value.__self__]
    elif not str(getattr(code, "__module__", "")).startswith(_OWN_CODE):
        raise TypeError(f"it depends on a {type(value).__name__}")
    elif inspect.isfunction(code):
        cells = [cell.cell_contents for cell in code.__closure__ or () if cell != CellType()]
        # Lambdas share a name, and so do functions in the two branches of an `if`.
        name = f"{code.__module__}.{code.__qualname__}:{_source(code.__code__)}"
        parts = [cells, code.__defaults__, code.__kwdefaults__]
    elif inspect.isclass(code):
        name, parts = f"{code.__module__}.{code.__qualname__}", []
    elif dataclasses.is_dataclass(code):
        name, parts = "", [type(code), vars(code)]
    else:
        raise TypeError(f"it depends on a {type(value).__name__}")
    return f"{name}({','.join(_describe(part, (*within, id(value))) for part in parts)})"


def launch(call: Call, inputs: Sequence[Any]) -> Any:
    try:
        name = call.module(inputs)
    except TypeError:
        name = f"{call.function.__module__}.{call.function.__qualname__}"
    if (loaded := _load(name)) is None:
        return call.original()(*inputs)
    module, kernel = loaded
    tensors = filter(torch.is_tensor, inputs)
    device = next((tensor.device for tensor in tensors), None) or get_device_backend().name
    arguments = list(inputs)
    for at, (shape, dtype) in sorted(module.OUTPUTS.items()):
        arguments.insert(at, torch.empty(shape, dtype=getattr(torch, dtype), device=device))
    # The launcher passes raw pointers.
    dense = [
        each.detach().contiguous().view(getattr(torch, view[1])).view(view[0]) if view else each
        for each, view in zip(arguments, module.VIEWS, strict=True)
    ]
    kernel(*dense)
    for at in module.WRITTEN:
        if not (own := arguments[at]).is_contiguous():
            own.detach().copy_(dense[at].view(own.dtype).view(own.shape))
    outputs = [arguments[at] for at in module.OUTPUTS]
    return outputs[0] if len(outputs) == 1 else outputs


@functools.cache
def _load(name: str) -> tuple[Any, Callable[..., Any]] | None:
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not name.startswith(error.name or name):
            raise
        logging.getLogger(__name__).warning("%s: this call has no lowered kernel.", name)
        return None
    with _mode(module.ASCEND_MODE):
        return module, module.FACTORY()


@contextlib.contextmanager
def _mode(mode: str) -> Iterator[None]:
    """TileLang reads its mode from the environment while it compiles."""
    before = os.environ.get(_MODE)
    os.environ[_MODE] = mode
    try:
        yield
    finally:
        del os.environ[_MODE]
        os.environ.update({} if before is None else {_MODE: before})
