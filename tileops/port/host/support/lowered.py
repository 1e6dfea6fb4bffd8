"""Runs the npuir files in a kernel package's `lowered` folder in place of its GPU kernels.

Each file lists the calls that it serves. Its name has a digest of the package's source. So any
other call, and any call after an edit, finds no file and goes to the function as it is written.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from tileops.device import get_device_backend
from tileops.lang import calls

FOLDER = "lowered"

_MODE = "TILELANG_ASCEND_MODE"


def with_lowered(tilelang: Any) -> Any:
    """`tilelang`, except that a GPU kernel reaches it only at a launch for which there is no file.

    So a GPU's options, which TileLang for an NPU may not know, cannot break an import.
    """

    def jit(function: Any = None, **options: Any) -> Any:
        if function is None:
            return functools.partial(jit, **options)
        original = functools.cache(lambda: tilelang.jit(**options)(function))

        signature = inspect.signature(function)
        made: dict[str, Any] = {}

        def specialise(*arguments: Any, **keywords: Any) -> Any:
            if (key := repr((arguments, keywords))) not in made:
                build = functools.cache(lambda: original()(*arguments, **keywords))
                bound = signature.bind(*arguments, **keywords)
                bound.apply_defaults()
                call = Call(function, dict(bound.arguments), build)
                made[key] = _Front(build, __call__=lambda *inputs: launch(call, inputs))
            return made[key]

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
    arguments: dict[str, Any]
    # Compiles the GPU kernel.
    original: Callable[[], Any]
    _found: dict[str, tuple[Path, calls.Serves] | None] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        """That of the extracted function."""
        return self.function.__qualname__.partition(".")[0]

    @property
    def package(self) -> Path:
        return Path(self.function.__code__.co_filename).parent

    def file(self, inputs: Sequence[Any]) -> tuple[Path, calls.Serves] | None:
        forms = list(map(calls.form, inputs))
        if (key := repr(forms)) not in self._found:
            try:
                values = calls.values(self.function, self.arguments, forms)
            except TypeError:
                values = {}
            fitted = (
                (path, serves.fitted(values)) for path, serves in _files(self.package, self.name)
            )
            self._found[key] = next(((path, fit) for path, fit in fitted if fit), None)
            if not self._found[key]:
                message = "%s: this call has no lowered kernel: %s"
                logging.getLogger(__name__).warning(message, self.name, values)
        return self._found[key]


def prefers_npuir() -> bool:
    """A simulator, which can also run the GPU's kernels, may answer otherwise."""
    return True


def launch(call: Call, inputs: Sequence[Any]) -> Any:
    if not prefers_npuir() or not (found := call.file(inputs)):
        return call.original()(*inputs)
    path, serves = found
    tensors = filter(torch.is_tensor, inputs)
    device = next((tensor.device for tensor in tensors), None) or get_device_backend().name
    arguments = list(inputs)
    for at, (shape, dtype) in sorted(serves.outputs.items()):
        arguments.insert(at, torch.empty(shape, dtype=getattr(torch, dtype), device=device))
    # The launcher passes raw pointers.
    dense = [
        each.detach().contiguous().view(getattr(torch, view[1])).view(view[0]) if view else each
        for each, view in zip(arguments, serves.views, strict=True)
    ]
    _kernel(path, serves.factory)(*dense, *serves.sizes)
    for at in serves.written:
        if not (own := arguments[at]).is_contiguous():
            own.detach().copy_(dense[at].view(own.dtype).view(own.shape))
    outputs = [arguments[at] for at in serves.outputs]
    return outputs[0] if len(outputs) == 1 else outputs


def prefix(package: Path, function: str) -> str:
    """How the names of a function's files begin. An edit of the package leaves them behind."""
    return f"{function.strip('_').lower()}_{source_digest(package)}_"


@functools.cache
def source_digest(package: Path) -> str:
    texts = (file.read_text("utf-8") for file in sorted(package.glob("*.py")))
    return calls.digest("".join(texts))[:8]


def integrated(package: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The files that `tileops-port integrate` has listed, each with its entry."""
    index = package / f"{package.name}_kernel" / "integrated.json"
    entries = json.loads(index.read_bytes())["kernels"] if index.is_file() else []
    return [(index.with_name(f"{e.get('exact') or e['function']}.py"), e) for e in entries]


def load(path: Path) -> Any:
    """Import a kernel file by its place, since its folder need be no package."""
    name = f"{__name__}_{calls.digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextlib.contextmanager
def in_mode(mode: str) -> Iterator[None]:
    """TileLang reads its mode from the environment while it compiles."""
    before = os.environ.get(_MODE)
    os.environ[_MODE] = mode
    try:
        yield
    finally:
        os.environ.pop(_MODE, None)
        os.environ.update({} if before is None else {_MODE: before})


@functools.cache
def _files(package: Path, function: str) -> list[tuple[Path, calls.Serves]]:
    """Integrated ones first, and one that is made for a count before one that serves many."""
    listed = [path for path, entry in integrated(package) if entry.get("exact")]
    installed = sorted((package / FOLDER).glob(f"{prefix(package, function)}*.py"))
    read = ((path, calls.Serves.of(path.read_text("utf-8-sig"))) for path in (*listed, *installed))
    found = [(path, serves) for path, serves in read if serves and serves.function == function]
    return sorted(found, key=lambda each: each[1].most)


@functools.cache
def _kernel(path: Path, factory: str) -> Callable[..., Any]:
    module = load(path)
    with in_mode(module.ASCEND_MODE):
        return getattr(module, factory)()
