"""`tilelang.jit`: specialise a kernel and allocate its outputs. A subclass launches it."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tileops import ir
from tileops.diagnostics import Refused

from .arguments import Sizes, bind_sizes, dynamic_sizes, form_of, poisoned, reject
from .codes import INVALID_KERNEL
from .language import PrimFunc
from .recent import Recent

# Arguments that can stand for themselves in a key.
_PLAIN = (int, str)


@dataclass(frozen=True, eq=False)
class Program:
    """One specialisation of a jit function."""

    kernel: ir.Kernel
    # Positions of the parameters that a call allocates and returns.
    outputs: tuple[int, ...]
    # The undecorated function. `tilelang.compile` has none.
    factory: Callable[..., Any] | None = None
    # Positions of those that it allocates and does not return.
    scratch: tuple[int, ...] = ()
    arguments: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(
        cls,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        factory: Callable[..., Any] | None = None,
    ) -> Program:
        kernel = func.kernel
        positions = [out_idx] if isinstance(out_idx, int) else list(out_idx or func.outputs)
        count = len(kernel.params) - func.scratch
        if not all(-count <= at < count for at in positions):
            reject(kernel, f"out_idx={out_idx} does not fit its {count} parameters")
        scratch = tuple(range(count, len(kernel.params)))
        return cls(kernel, tuple(at % count for at in positions), factory, scratch, func.arguments)

    @property
    def allocated(self) -> list[int]:
        return sorted({*self.outputs, *self.scratch})

    @property
    def inputs(self) -> list[ir.Buffer | ir.Var]:
        allocated = self.allocated
        return [param for at, param in enumerate(self.kernel.params) if at not in allocated]

    @property
    def function(self) -> str:
        """The top-level function that made it: in a project, an extracted function."""
        return self.factory.__qualname__.partition(".")[0] if self.factory else self.kernel.name

    @property
    def package(self) -> str:
        module = self.factory.__module__ if self.factory else ""
        return module.rpartition(".")[0] or "other"


@dataclass(frozen=True)
class _Checked:
    """What holds for all calls whose inputs have one form."""

    sizes: Sizes
    # The position, shape and dtype of each output, from the left.
    outputs: tuple[tuple[int, tuple[int, ...], torch.dtype], ...]
    # None if no input is a tensor.
    first_tensor: int | None


class Compiled(abc.ABC):
    """A kernel that takes its inputs and returns the outputs that `out_idx` names."""

    # Whether an output starts as what no kernel would compute, so that a missing store shows.
    poisons = True

    def __init__(self, program: Program) -> None:
        self.program = program
        self.prim_func = PrimFunc(program.kernel)
        self._form = form_of(program.kernel, program.inputs)
        self._checked: Recent[Hashable, _Checked] = Recent()

    @abc.abstractmethod
    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        """Run on one tensor or number for each parameter, outputs included."""

    def default_device(self) -> torch.device:
        """Where the outputs of a kernel go that takes no tensor."""
        return torch.device("cpu")

    def __call__(self, *inputs: Any) -> Any:
        form = self._form(inputs)
        checked = self._checked.get(form) or self._checked.keep(form, self._check(inputs))
        first = checked.first_tensor
        device = self.default_device() if first is None else inputs[first].device
        arguments = list(inputs)
        for at, shape, dtype in checked.outputs:
            output = torch.empty(shape, dtype=dtype, device=device)
            arguments.insert(at, poisoned(output) if self.poisons else output)
        self.launch(arguments, checked.sizes)
        outputs = self.program.outputs
        return arguments[outputs[0]] if len(outputs) == 1 else [arguments[at] for at in outputs]

    def _check(self, inputs: Sequence[Any]) -> _Checked:
        kernel, taken = self.program.kernel, self.program.inputs
        if len(inputs) != len(taken):
            reject(kernel, f"takes {len(taken)} arguments, not {len(inputs)}")
        values = bind_sizes(kernel, dict(zip(taken, inputs, strict=True)))
        outputs = []
        for at in self.program.allocated:
            param = kernel.params[at]
            shape = ir.sized(param.shape, values) if isinstance(param, ir.Buffer) else None
            if shape is None:
                reject(kernel, f"the inputs do not decide a shape for the output `{param.name}`")
            outputs.append((at, shape, getattr(torch, param.dtype)))
        tensors = (at for at, each in enumerate(inputs) if isinstance(each, torch.Tensor))
        return _Checked(dynamic_sizes(kernel, values), tuple(outputs), next(tensors, None))


Launcher = Callable[[Program], Compiled]


class Unusable:
    """A refusal waits for the launch: a kernel class may build variants that it never runs."""

    def __init__(self, function: Callable[..., Any], refusal: Refused) -> None:
        self.function, self.refusal = function, refusal

    def __call__(self, *_inputs: Any) -> Any:
        raise self.refusal


class JitFunction:
    """A function that returns a `T.prim_func`. Calling it gives the kernel, once for each key."""

    def __init__(
        self,
        factory: Callable[..., Any],
        build: Callable[[PrimFunc], Compiled],
        unusable: type[Unusable] = Unusable,
    ) -> None:
        functools.update_wrapper(self, factory)
        self.func = factory
        self.signature = inspect.signature(factory)
        self.build, self.unusable = build, unusable
        self._kernels: Recent[Hashable, Compiled] = Recent()

    def get_tir(self, *arguments: Any, **keywords: Any) -> PrimFunc:
        traced = self.func(*arguments, **keywords)
        if not isinstance(traced, PrimFunc):
            code = inspect.unwrap(self.func).__code__
            message = f"{code.co_name} must return a T.prim_func, not {traced!r}"
            raise Refused(INVALID_KERNEL.at(message, code.co_filename, code.co_firstlineno))
        return traced

    def __call__(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        # Binding takes longer than the rest of a warm call, so each spelling is looked up first.
        spelling = argument_key(arguments), argument_key(keywords) if keywords else None
        if kernel := self._kernels.get(spelling):
            return kernel
        call = self.signature.bind(*arguments, **keywords)
        call.apply_defaults()
        key = argument_key(call.arguments), "bound"
        if not (kernel := self._kernels.get(key)):
            try:
                traced = self.get_tir(*arguments, **keywords)
            except Refused as refusal:
                return self.unusable(self.func, refusal)
            traced = replace(traced, arguments=tuple(call.arguments.items()))
            kernel = self._kernels.keep(key, self.build(traced))
        return self._kernels.keep(spelling, kernel)

    compile = __call__

    def par_compile(self, configs: Iterable[Any], **_options: object) -> list[Callable[..., Any]]:
        return [self.compile(**c) if isinstance(c, Mapping) else self.compile(*c) for c in configs]

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        return self.get_tir(*arguments, **keywords).script()


def argument_key(value: Any) -> Hashable:
    if isinstance(value, (tuple, list)):
        return tuple([each if type(each) in _PLAIN else argument_key(each) for each in value])
    if isinstance(value, Mapping):
        return tuple(value), argument_key(tuple(value.values()))
    # Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but they trace differently.
    return ("number", repr(value)) if isinstance(value, (int, float)) else value
