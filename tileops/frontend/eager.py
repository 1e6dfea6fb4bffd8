"""The eager form of `tilelang.jit`: the function's body is the kernel, and a call launches it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from tileops import ir
from tileops.diagnostics import Refused

from .arguments import BadArgument
from .codes import BAD_ARGUMENT
from .dialect import Dialect
from .gpu import DIALECT
from .interface import Declared, Handle, Interface
from .jit import JitFunction, argument_key
from .language import PrimFunc
from .recent import Recent
from .tracer import definition, trace
from .values import BufferRef, DType, Value

_RUN_TIME_TYPES = {"Tensor", "StridedTensor", "ptr", *ir.dtypes.BITS, *ir.dtypes.ALIASES}

# Where a call has a `T.const`: the parameter, "size" or "stride", and the axis.
Place = tuple[str, str, int]


def is_eager(function: Callable[..., Any]) -> bool:
    """The lazy form returns a `T.prim_func`. This one takes tensors, or opens a launch itself."""
    if not isinstance(function, FunctionType) or "prim_func" in function.__code__.co_names:
        return False
    with suppress(Refused):  # With no source it cannot be traced, and may yet return a kernel.
        return "Kernel" in function.__code__.co_names or any(_run_time_names(function))
    return False


def _run_time_names(function: FunctionType) -> Iterator[str]:
    node = definition(function)
    hints = {each.arg: each.annotation for each in (*node.args.args, *node.args.kwonlyargs)}
    for statement in node.body:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, None) if name in hints:
                hints[name] = annotation
    for name, hint in hints.items():
        kind = getattr(hint, "func", hint.value if isinstance(hint, ast.Subscript) else hint)
        is_spelt = isinstance(kind, ast.Attribute) and kind.attr in _RUN_TIME_TYPES
        declared = function.__annotations__.get(name)
        is_unevaluated = declared is None or type(declared) is str
        if is_spelt if is_unevaluated else isinstance(declared, BufferRef | DType | Handle):
            yield name


class EagerFunction(JitFunction):
    func: Any

    def __init__(self, function: FunctionType, *makers: Any, dialect: Dialect = DIALECT) -> None:
        super().__init__(function, *makers)
        self._dialect = dialect
        self._passed = list(_run_time_names(function))
        self._places: Recent[Hashable, dict[str, Place | None]] = Recent()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        values = self._bound(arguments, keywords)
        if missing := [name for name in self._passed if name not in values]:
            raise TypeError(f"{self.func.__name__}() is missing the argument {missing[0]!r}")
        return self._kernel(values)(*(values[name] for name in self._passed))

    def compile(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        """Keywords may give the `T.const` sizes in place of the tensors."""
        return self._kernel(self._bound(arguments, keywords))

    def get_tir(self, *arguments: Any, **keywords: Any) -> PrimFunc:
        values = self._bound(arguments, keywords)
        return self._traced(values, Interface(self._constants(values)))

    def _bound(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: keywords[name] for name in keywords if name in self.signature.parameters}
        call = self.signature.bind_partial(*arguments, **own)
        call.apply_defaults()
        if missing := [name for name in self._fixed_names if name not in call.arguments]:
            raise TypeError(f"{self.func.__name__}() is missing the argument {missing[0]!r}")
        return {**call.arguments, **keywords}

    @property
    def _fixed_names(self) -> list[str]:
        return [name for name in self.signature.parameters if name not in self._passed]

    def _fixed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self._fixed_names}

    def _kernel(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        try:
            constants = self._constants(values)
            key = argument_key((self._fixed(values), constants))
            return self._kernels.get(key) or self._kernels.keep(
                key, self.build(self._traced(values, Interface(constants)))
            )
        except Refused as refusal:
            return self.unusable(self.func, refusal)

    def _traced(self, values: Mapping[str, Any], interface: Interface) -> PrimFunc:
        return PrimFunc(*trace(self.func, self._dialect, self._fixed(values), interface))

    def _constants(self, values: Mapping[str, Any]) -> dict[str, int]:
        key = argument_key(self._fixed(values))
        if key not in self._places:
            with suppress(Declared):
                self._traced(values, symbolic := Interface(constants=None))
            self._places.keep(key, _places(symbolic))
        return {name: self._constant(name, at, values) for name, at in self._places[key].items()}

    def _constant(self, name: str, place: Place | None, values: Mapping[str, Any]) -> int:
        if name in values:
            return values[name]
        with suppress(AttributeError, IndexError, KeyError):
            if place:
                param, measure, axis = place
                tensor = values[param]
                return (tensor.shape if measure == "size" else _strides(tensor))[axis]
        where = (
            f"a tensor `{place[0]}` with an axis {place[2]}" if place else "a tensor of that size"
        )
        code, message = self.func.__code__, f"`{name}` has no value: pass it, or {where}"
        message = f"{code.co_name}: {message}"
        raise BadArgument(BAD_ARGUMENT.at(message, code.co_filename, code.co_firstlineno))


def _strides(tensor: Any) -> Any:
    """`compile` takes a `T.Tensor` in place of a real one."""
    return tensor.strides if isinstance(tensor, BufferRef) else tensor.stride()


def _places(interface: Interface) -> dict[str, Place | None]:
    found: dict[ir.Expr, Place] = {}
    for name, param in interface.params.items():
        if isinstance(param, BufferRef):
            for measure, sizes in (("size", param.shape), ("stride", param.steps)):
                for axis, size in enumerate(sizes):
                    if isinstance(size, Value):
                        found.setdefault(size.expr, (name, measure, axis))
    return {name: found.get(symbol.expr) for name, symbol in interface.symbols.items()}
