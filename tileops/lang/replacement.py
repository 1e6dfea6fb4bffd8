"""An extracted function paired with its integrated kernel.

A factory returns a jit function, which returns a kernel, which takes tensors. Each call is made on
the GPU side, where it is cheap, and noted for the integrated side. Only the launch picks one, since
callers keep what they get and the choice of kernels can change.
"""

from __future__ import annotations

import functools
import inspect
import math
import tokenize
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.device import get_device_backend
from tileops.diagnostics import Refused
from tileops.lang import jit, npu, signatures
from tileops.lang.choice import prefers_integrated
from tileops.lang.codes import SIGNATURE_DIFFERS
from tileops.lang.record import Launch, note
from tileops.npuir.mode import Mode
from tileops.sim.arguments import bind_sizes, sized


@dataclass(frozen=True)
class _Source:
    function: str
    path: Path
    mode: Mode

    @functools.cached_property
    def definition(self) -> Any:
        with tokenize.open(self.path) as file:
            return npu.load(self.path, file.read(), self.function)

    def require_alike(self, original: jit.Program, new: jit.Program) -> None:
        old_params, new_params = original.kernel.params, new.kernel.params
        if len(old_params) != len(new_params) or original.outputs != new.outputs:
            self.refuse(f"has a kernel {_outline(new)}, and the GPU's is {_outline(original)}")
        for old, param in zip(old_params, new_params, strict=True):
            if old.name != param.name and old.name in {each.name for each in new_params}:
                self.refuse(f"has a kernel {_outline(new)}, and the GPU's is {_outline(original)}")
            if not _interchangeable(old, param):
                self.refuse(f"takes {_declared(param)} where the GPU's takes {_declared(old)}")
        # A test compares results, and would not notice that the caller's tensor was spoilt.
        spoilt = npu.written_positions(new.kernel) - npu.written_positions(original.kernel)
        for at in sorted(spoilt - {*new.outputs}):
            self.refuse(f"writes to `{new_params[at].name}`, which the GPU kernel only reads")

    def refuse(self, problem: str) -> NoReturn:
        raise Refused(SIGNATURE_DIFFERS.at(f"`{self.function}` {problem}.", self.path))


def replacing(original: Any, function: str, path: Path, mode: str) -> Any:
    source = _Source(function, path, Mode.parse(mode))
    return _Pair(source, original, lambda: _Integrated(source.definition, original))


@dataclass(frozen=True)
class _Integrated:
    """`twin` is the GPU side, had it been left its defaults for the `dropped` parameters."""

    value: Any
    twin: Any
    dropped: tuple[str, ...] = ()


@dataclass(eq=False)
class _Pair:
    source: _Source
    original: Any
    make_integrated: Callable[[], _Integrated]
    results: dict[Hashable, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        # Python also comes here when a property fails, and that failure is the one to show.
        if name in ("original", "integrated", "kernel"):
            return object.__getattribute__(self, name)
        return getattr(self.original, name)

    @functools.cached_property
    def integrated(self) -> _Integrated:
        with npu.ascend_mode(self.source.mode):
            return self.make_integrated()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(argument, torch.Tensor) for argument in arguments):
            return self.launch(arguments) if prefers_integrated() else self.original(*arguments)
        key = jit.argument_key((arguments, keywords))
        if key not in self.results:
            result = self.original(*arguments, **keywords)
            self.results[key] = self.paired(
                result, lambda: self.follow(result, arguments, keywords)
            )
        return self.results[key]

    def paired(self, result: Any, make: Callable[[], _Integrated]) -> Any:
        if not isinstance(result, tuple):
            return _Pair(self.source, result, make) if callable(result) else result
        whole = functools.cache(make)

        def part(at: int) -> _Integrated:
            return replace(whole(), value=whole().value[at], twin=whole().twin[at])

        return tuple(self.paired(r, functools.partial(part, at)) for at, r in enumerate(result))

    def follow(
        self, result: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> _Integrated:
        """Make on the integrated side the call that gave `result` on the GPU side."""
        current = self.integrated
        if not callable(current.value):
            self.source.refuse("returns no function where the GPU function does")
        old, new = inspect.signature(_innermost(self.original)), inspect.signature(current.value)
        if problem := signatures.mismatch(old, new):
            self.source.refuse(problem)
        call = old.bind(*arguments, **keywords)
        lost = signatures.ignored(call, new)
        dropped = (*current.dropped, *lost)
        kept = {name: value for name, value in call.arguments.items() if name not in lost}
        twin = current.twin(**kept) if dropped else result
        call.apply_defaults()
        return _Integrated(
            current.value(**signatures.translated(call.arguments, new)), twin, dropped
        )

    @functools.cached_property
    def kernel(self) -> Any:
        """The integrated kernel, once it is known to be for the same computation."""
        kernel, original = self.integrated.value, _innermost(self.original)
        if not callable(kernel) or isinstance(kernel, jit.JitFunction):
            self.source.refuse("returns no kernel where the GPU function does")
        twin = _innermost(self.integrated.twin)
        if self.integrated.dropped and not _same_kernel(twin, original):
            names = " and ".join(f"`{name}`" for name in self.integrated.dropped)
            self.source.refuse(f"lacks {names}, on which the GPU kernel may depend in this call")
        if isinstance(kernel, jit.Compiled) and isinstance(original, jit.Compiled):
            self.source.require_alike(original.program, kernel.program)
        return kernel

    def launch(self, inputs: Sequence[Any]) -> Any:
        kernel, original = self.kernel, _innermost(self.original)
        views: Sequence[npu.View] = [None] * len(inputs)
        if isinstance(kernel, jit.Compiled) and len(_inputs(kernel.program)) == len(inputs):
            views = [_view(param, {}) for param in _inputs(kernel.program)]
        with (
            npu.ascend_mode(self.source.mode),
            npu.packed(inputs, views, _written(original, inputs)) as packed,
        ):
            if get_device_backend().is_simulator:
                results = kernel(*packed)
            else:
                results = npu.launch(kernel, packed)
                note(Launch(self.source.function, "integrated", "npu"))
        if not isinstance(original, jit.Compiled):
            return results
        program = original.program
        sizes = bind_sizes(program.kernel, dict(zip(_inputs(program), inputs, strict=True)))
        wanted = [_view(program.kernel.params[at], sizes) for at in program.outputs]
        if len(wanted) == 1:
            return npu.viewed(results, wanted[0])
        return [
            npu.viewed(result, view) for result, view in zip(results or (), wanted, strict=True)
        ]


def _written(original: Any, inputs: Sequence[Any]) -> list[int]:
    """The inputs that the GPU kernel writes in place or, with no trace of it, might."""
    if isinstance(original, jit.Compiled):
        kernel = original.program.kernel
        written = {kernel.params[at] for at in npu.written_positions(kernel)}
        return [at for at, param in enumerate(_inputs(original.program)) if param in written]
    tensors = ((at, each) for at, each in enumerate(inputs) if isinstance(each, torch.Tensor))
    return [at for at, tensor in tensors if 0 not in tensor.stride()]


def _inputs(program: jit.Program) -> list[ir.Buffer | ir.Var]:
    return [param for at, param in enumerate(program.kernel.params) if at not in program.outputs]


def _outline(program: jit.Program) -> str:
    outputs = ", ".join(program.kernel.params[at].name for at in program.outputs)
    return f"({', '.join(param.name for param in _inputs(program))}) -> ({outputs})"


def _declared(param: ir.Buffer | ir.Var) -> str:
    shape = f"[{', '.join(map(ir.show, param.shape))}]" if isinstance(param, ir.Buffer) else ""
    return f"`{param.name}: {param.dtype}{shape}`"


def _interchangeable(old: ir.Buffer | ir.Var, new: ir.Buffer | ir.Var) -> bool:
    """Whether one is a view of the other. The chip keeps bool and uint8 as int8."""
    if type(old) is not type(new):
        return False
    if old.dtype != new.dtype and not {old.dtype, new.dtype} <= {"bool", "uint8", "int8"}:
        return False
    old_view, new_view = _view(old, {}), _view(new, {})
    return not (old_view and new_view) or math.prod(old_view[0]) == math.prod(new_view[0])


def _innermost(side: Any) -> Any:
    """A dispatcher's GPU side may return a pair of its own."""
    return _innermost(side.original) if isinstance(side, _Pair) else side


def _same_kernel(left: Any, right: Any) -> bool:
    traced = isinstance(left, jit.Compiled) and isinstance(right, jit.Compiled)
    return traced and ir.show(left.program.kernel) == ir.show(right.program.kernel)


def _view(param: ir.Buffer | ir.Var, sizes: Mapping[ir.Var, Any]) -> npu.View:
    shape = sized(param.shape, sizes) if isinstance(param, ir.Buffer) else None
    return None if shape is None else (shape, param.dtype)
