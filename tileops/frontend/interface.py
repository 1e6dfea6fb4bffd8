"""The tensors and numbers that a kernel exchanges with its caller, as its body declares them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tileops import ir

from .builder import UNNAMED, current
from .values import BufferRef, DType, Unavailable, Value, plain, to_dtype, to_shape, unsupported


@dataclass(frozen=True)
class Handle:
    """A parameter whose type the body has yet to give. With no name, it is `T.ptr` itself."""

    name: str = "T.ptr"

    def __call__(self, *_pointee: object) -> Handle:
        return self

    def __str__(self) -> str:
        return self.name


class Declared(Exception):
    """Every parameter has its type, and the trace was only to learn those."""


@dataclass
class Interface:
    # What `T.const` gives, by name. None asks for symbols, and ends the trace with `Declared`.
    constants: Mapping[str, int] | None = field(default_factory=dict)
    params: dict[str, BufferRef | Value | Handle] = field(default_factory=dict)
    outputs: list[ir.Buffer] = field(default_factory=list)
    scratch: list[ir.Buffer] = field(default_factory=list)
    symbols: dict[str, Value] = field(default_factory=dict)

    def declare(self, name: str, annotation: Any) -> BufferRef | Value | Handle:
        if isinstance(annotation, BufferRef):
            self.params[name] = BufferRef(replace(annotation.buffer, name=name), annotation.steps)
        elif isinstance(annotation, DType | Value):
            self.params[name] = Value(ir.Var(name, str(getattr(annotation, "dtype", annotation))))
        elif isinstance(annotation, Handle):
            self.params[name] = Handle(name)
        elif isinstance(annotation, Unavailable):
            unsupported(repr(annotation))
        else:
            raise TypeError(f"parameter `{name}` needs a T.Tensor or a dtype as annotation")
        return self.params[name]

    def stop_if_declared(self) -> None:
        if self.constants is None and not self._pending:
            raise Declared

    @property
    def _pending(self) -> list[str]:
        return [name for name, param in self.params.items() if isinstance(param, Handle)]

    def kernel_params(self) -> tuple[Any, ...]:
        if self._pending:
            raise TypeError(f"parameter `{self._pending[0]}` is never given a shape and a dtype")
        taken = (
            getattr(each, "buffer", None) or vars(each)["expr"] for each in self.params.values()
        )
        return (*taken, *self.outputs, *self.scratch)

    def positions(self, result: Any) -> tuple[int, ...]:
        """Of the tensors that the body returns, among the kernel's parameters."""
        returned = result if isinstance(result, tuple | list) else [result] * (result is not None)
        buffers = [getattr(each, "buffer", None) for each in returned]
        if set(buffers) != set(self.outputs):
            raise TypeError("a kernel returns the tensors that it made with T.empty, and no others")
        return tuple(len(self.params) + self.outputs.index(each) for each in buffers)  # type: ignore[arg-type]


def _interface() -> Interface:
    return current().notes["interface"]


def const(name: str, dtype: object = "int32") -> Any:
    """Sizes that the call's tensors decide, each of which gets a kernel of its own."""
    interface, names = _interface(), re.findall(r"\w+", name)
    if interface.constants is None:
        symbols = (Value(ir.Var(each, to_dtype(dtype))) for each in names)
        values: list[Any] = [*map(interface.symbols.setdefault, names, symbols)]
    elif missing := [each for each in names if each not in interface.constants]:
        raise TypeError(f"no tensor of an eager jit function has `{missing[0]}` as a size")
    else:
        values = [interface.constants[each] for each in names]
    return values[0] if len(values) == 1 else tuple(values)


def empty(*shape: Any, dtype: object = "float32") -> BufferRef:
    if isinstance(shape[0], tuple | list):
        shape, dtype = tuple(shape[0]), shape[1] if len(shape) > 1 else dtype
    _interface().outputs.append(buffer := ir.Buffer(UNNAMED, to_shape(shape), to_dtype(dtype)))
    return BufferRef(buffer)


def alloc_global(shape: object, dtype: object = "float32") -> BufferRef:
    _interface().scratch.append(buffer := ir.Buffer(UNNAMED, to_shape(shape), to_dtype(dtype)))
    return BufferRef(buffer)


def strided(shape: object, strides: object, dtype: object = "float32") -> BufferRef:
    """A kernel indexes by axes, and a launch packs its tensors, so strides are only numbers."""
    steps = [plain(Value(each)) for each in to_shape(strides)]
    return BufferRef(ir.Buffer(UNNAMED, to_shape(shape), to_dtype(dtype)), steps)


class _StridedType:
    __call__ = staticmethod(strided)

    def __getitem__(self, key: Any) -> BufferRef:
        return strided(*key)


def match_buffer(
    pointer: object, shape: object, dtype: object = "float32", strides: object = None, **_: object
) -> Any:
    if not isinstance(pointer, Handle):
        unsupported("a tensor at an address that the kernel computes")
    return _interface().declare(pointer.name, strided(shape, strides or (), dtype))


NAMES: dict[str, Any] = {
    "const": const,
    "empty": empty,
    "alloc_global": alloc_global,
    "StridedTensor": _StridedType(),
    "ptr": Handle(),
    "handle": Handle(),
    "match_buffer": match_buffer,
    "make_tensor": match_buffer,
}
