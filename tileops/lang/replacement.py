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
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from tileops import ir
from tileops.device import get_device_backend
from tileops.diagnostics import Refused
from tileops.frontend import jit
from tileops.frontend.arguments import bind_sizes, dynamic_sizes
from tileops.frontend.recent import Recent
from tileops.lang import exact, signatures
from tileops.lang.choice import prefers_integrated
from tileops.lang.codes import SIGNATURE_DIFFERS
from tileops.lang.files import KernelFile
from tileops.lang.record import current_rehearsal
from tileops.lang.tensors import Packing, View, viewed, written_positions
from tileops.npuir.mode import Mode


@dataclass(frozen=True)
class _Source(KernelFile):
    @functools.cached_property
    def definition(self) -> Any:
        with tokenize.open(self.path) as file:
            return self.load(file.read(), self.function)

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
        spoilt = written_positions(new.kernel) - written_positions(original.kernel)
        for at in sorted(spoilt - {*new.outputs}):
            self.refuse(f"writes to `{new_params[at].name}`, which the GPU kernel only reads")

    def refuse(self, problem: str) -> NoReturn:
        raise Refused(SIGNATURE_DIFFERS.at(f"`{self.function}` {problem}.", self.path))


def replacing(original: Any, function: str, path: Path, mode: str) -> Any:
    source = _Source(path, function, "integrated", Mode.parse(mode))
    original = _innermost(original)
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
    results: Recent[Hashable, Any] = field(default_factory=Recent)

    def __getattr__(self, name: str) -> Any:
        # Python also comes here when a property fails, and that failure is the one to show.
        if name in ("original", "integrated", "kernel"):
            return object.__getattribute__(self, name)
        return getattr(self.original, name)

    @functools.cached_property
    def integrated(self) -> _Integrated:
        with self.source.in_its_mode():
            return self.make_integrated()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(argument, torch.Tensor) for argument in arguments):
            return self.launch(arguments) if self.serves(arguments) else self.original(*arguments)
        key = jit.argument_key((arguments, keywords))
        if key in self.results:
            return self.results[key]
        result = self.original(*arguments, **keywords)
        pair = self.paired(result, lambda: self.follow(result, arguments, keywords))
        return self.results.keep(key, pair)

    def serves(self, inputs: Sequence[Any]) -> bool:
        """A file may decline a call, and one that was integrated for this very call comes first."""
        is_wanted = prefers_integrated() and self.source.suits_chip()
        if not is_wanted or self.integrated.value is NotImplemented:
            return False
        original = _innermost(self.original)
        if not isinstance(original, jit.Compiled) or not exact.has_files(original.program):
            return True
        kernel, taken = original.program.kernel, original.program.inputs
        sizes = dynamic_sizes(kernel, bind_sizes(kernel, dict(zip(taken, inputs, strict=True))))
        return not exact.serving(original.program, sizes)

    def paired(self, result: Any, make: Callable[[], _Integrated]) -> Any:
        if not isinstance(result, tuple):
            return _Pair(self.source, result, make) if callable(result) else result
        whole = functools.cache(make)

        def part(at: int) -> _Integrated:
            if whole().value is NotImplemented:
                return whole()
            return replace(whole(), value=whole().value[at], twin=whole().twin[at])

        return tuple(self.paired(r, functools.partial(part, at)) for at, r in enumerate(result))

    def follow(
        self, result: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> _Integrated:
        """Make on the integrated side the call that gave `result` on the GPU side."""
        current = self.integrated
        if current.value is NotImplemented:
            return current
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
        views: Sequence[View] = [None] * len(inputs)
        if isinstance(kernel, jit.Compiled) and len(kernel.program.inputs) == len(inputs):
            views = [_view(param, {}) for param in kernel.program.inputs]
        written = _written(original, inputs)
        packing = Packing(views, written)
        dense = packing.packed(inputs)
        # A function of the file may compile a kernel at any call.
        with self.sparing(dense, written), self.source.in_its_mode():
            results = self.source.launching(kernel)(*dense)
        packing.write_back(dense, inputs)
        if not isinstance(original, jit.Compiled):
            return results
        program = original.program
        sizes = bind_sizes(program.kernel, dict(zip(program.inputs, inputs, strict=True)))
        wanted = [_view(program.kernel.params[at], sizes) for at in program.outputs]
        given = [results] if isinstance(results, torch.Tensor) else list(results or ())
        if wanted and (len(given) != len(wanted) or not all(map(_fits, given, wanted))):
            self.source.refuse(f"does not return the tensors of the GPU's {_outline(program)}")
        outputs = list(map(viewed, given, wanted))
        return outputs[0] if len(outputs) == 1 else outputs

    @contextmanager
    def sparing(self, inputs: Sequence[Any], written: Sequence[int]) -> Iterator[None]:
        """What a host function writes cannot be read off a trace, so the simulator watches it."""
        simulated = get_device_backend().is_simulator and not current_rehearsal()
        watched = simulated and not isinstance(self.kernel, jit.Compiled)
        tensors = {at: each for at, each in enumerate(inputs) if watched and torch.is_tensor(each)}
        changing = {tensors[at].untyped_storage().data_ptr() for at in written if at in tensors}
        before = {
            at: _octets(tensor).clone()
            for at, tensor in tensors.items()
            if tensor.untyped_storage().data_ptr() not in changing
        }
        yield
        for at, octets in before.items():
            if not torch.equal(octets, _octets(tensors[at])):
                self.source.refuse(f"changes argument {at + 1}, which the GPU kernel only reads")


def _octets(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def _fits(result: Any, view: View) -> bool:
    if view is None or not isinstance(result, torch.Tensor):
        return view is None
    return result.numel() == math.prod(view[0]) and _same_storage(
        ir.dtypes.canonical(result.dtype), view[1]
    )


def _same_storage(left: str, right: str) -> bool:
    """The chip keeps bool and uint8 as int8."""
    return left == right or {left, right} <= {"bool", "uint8", "int8"}


def _written(original: Any, inputs: Sequence[Any]) -> list[int]:
    """The inputs that the GPU kernel writes in place or, with no trace of it, might."""
    if isinstance(original, jit.Compiled):
        kernel = original.program.kernel
        written = {kernel.params[at] for at in written_positions(kernel)}
        return [at for at, param in enumerate(original.program.inputs) if param in written]
    tensors = ((at, each) for at, each in enumerate(inputs) if isinstance(each, torch.Tensor))
    return [at for at, tensor in tensors if 0 not in tensor.stride()]


def _outline(program: jit.Program) -> str:
    outputs = ", ".join(program.kernel.params[at].name for at in program.outputs)
    return f"({', '.join(param.name for param in program.inputs)}) -> ({outputs})"


def _declared(param: ir.Buffer | ir.Var) -> str:
    shape = f"[{', '.join(map(ir.show, param.shape))}]" if isinstance(param, ir.Buffer) else ""
    return f"`{param.name}: {param.dtype}{shape}`"


def _interchangeable(old: ir.Buffer | ir.Var, new: ir.Buffer | ir.Var) -> bool:
    """Whether one is a view of the other."""
    if type(old) is not type(new) or not _same_storage(old.dtype, new.dtype):
        return False
    old_view, new_view = _view(old, {}), _view(new, {})
    return not (old_view and new_view) or math.prod(old_view[0]) == math.prod(new_view[0])


def _innermost(side: Any) -> Any:
    """A dispatcher's GPU side may return a pair of its own."""
    return _innermost(side.original) if isinstance(side, _Pair) else side


def _same_kernel(left: Any, right: Any) -> bool:
    traced = isinstance(left, jit.Compiled) and isinstance(right, jit.Compiled)
    return traced and ir.show(left.program.kernel) == ir.show(right.program.kernel)


def _view(param: ir.Buffer | ir.Var, sizes: Mapping[ir.Var, Any]) -> View:
    shape = ir.sized(param.shape, sizes) if isinstance(param, ir.Buffer) else None
    return None if shape is None else (shape, param.dtype)
