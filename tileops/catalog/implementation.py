"""A callable implementation of an operator, what is known of it, and what is asked of it."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from tileops.catalog.ported import Meta
from tileops.npuir.targets import ANY_TARGET, TargetSoc
from tileops.spec import Invalid, Signature, Tensor

# A manifest workload's label, and a dtype.
Workload = tuple[str, str]


@dataclass(frozen=True)
class Metadata:
    op: str
    provider: str
    family: str = ""
    target: TargetSoc = ANY_TARGET
    # The last stage that this implementation has passed.
    stage: str = "ported"
    # The manifest's. Without one, the implementation is taken to accept any arguments.
    signature: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # On an NPU, and by the simulator's count of global-memory traffic.
    measured_ms: Mapping[Workload, float] = field(default_factory=dict, repr=False)
    counted_bytes: Mapping[Workload, int] = field(default_factory=dict, repr=False)

    @property
    def dtypes(self) -> list[str]:
        choices = Signature(self.signature).variables.values()
        return list(dict.fromkeys(dtype for dtypes in choices for dtype in dtypes))


@dataclass(frozen=True)
class Arguments:
    """A call to be served. `dtypes` and `shapes` are the inputs', in order; None is anything."""

    op: str | None = None
    dtypes: Sequence[Any] = ()
    shapes: Sequence[Sequence[int] | None] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.dtypes, list | tuple):
            raise TypeError("dtypes must be a list, with a dtype for each input")
        if any(isinstance(shape, int) for shape in self.shapes):
            raise TypeError("shapes must be a list, with a shape for each input")

    @classmethod
    def of(cls, op: str | None, *tensors: Any, **params: Any) -> Arguments:
        """The arguments of the call `op(*tensors)`."""
        dtypes = [getattr(tensor, "dtype", None) for tensor in tensors]
        return cls(op, dtypes, [getattr(tensor, "shape", None) for tensor in tensors], params)

    @property
    def dtype_names(self) -> list[str | None]:
        return [dtype and str(dtype).removeprefix("torch.") for dtype in self.dtypes]

    def suit(self, metadata: Metadata) -> bool:
        if self.op not in (None, metadata.op):
            return False
        if not metadata.signature or not (self.dtypes or self.shapes):
            return True
        signature = Signature(metadata.signature)
        shapes = [None if shape is None else tuple(shape) for shape in self.shapes]
        given = [Tensor(*pair) for pair in zip_longest(shapes, self.dtype_names)]
        # Inputs that the caller does not describe may be anything, or absent if they are optional.
        tensors = [
            None if declared.get("optional") and tensor == (None, None) else tensor
            for tensor, declared in zip(
                [*given, *[Tensor(None, None)] * len(signature.inputs)],
                signature.inputs.values(),
                strict=False,
            )
        ]
        try:
            signature.check([*tensors, *given[len(tensors) :]], self.params)
        except Invalid:
            return False
        return True


@dataclass(frozen=True, eq=False)
class Implementation:
    """Call it with an operator's tensors, and with its parameters by name."""

    metadata: Metadata
    function: Callable[..., Any] = field(repr=False)
    params: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, *tensors: Any, **params: Any) -> Any:
        return self.function(*tensors, **{**self.params, **params})

    def with_params(self, **params: Any) -> Implementation:
        return replace(self, params={**self.params, **params})

    def __eq__(self, other: object) -> bool:
        """Two searches give equal results, although stages and timings may have moved on."""
        return isinstance(other, Implementation) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self.metadata.op, self.metadata.provider))

    def _identity(self) -> tuple[object, ...]:
        lasting = replace(self.metadata, stage="", measured_ms={}, counted_bytes={})
        return lasting, self.function, _key(self.params)


class OpCaller:
    """A ported op class as a function. It keeps an instance for each way of constructing it.

    With a provider it runs that provider's kernels, whatever `TILEOPS_KERNELS` says.
    """

    def __init__(self, meta: Meta, signature: Mapping[str, Any], provider: str | None) -> None:
        self._meta, self._provider = meta, provider
        self._inputs = list(signature.get("inputs") or ())
        self._instances: dict[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OpCaller):
            return NotImplemented
        return (self._meta, self._provider) == (other._meta, other._provider)

    def __hash__(self) -> int:
        return hash((self._meta.op_name, self._provider))

    def __call__(self, *tensors: Any, **params: Any) -> Any:
        from tileops.lang.choice import using  # It imports torch, which a search does without.

        module = importlib.import_module(self._meta.op_path.removesuffix(".py").replace("/", "."))
        op_class = getattr(module, self._meta.op_class_name)
        named = {name: params.pop(name) for name in self._inputs if name in params}
        given = dict(zip(self._inputs, tensors, strict=False)) | named
        accepted = inspect.signature(op_class).parameters
        # Older operators are built for one shape and dtype.
        implied = {name: value for name, value in _implied(given).items() if name in accepted}
        arguments = implied | params
        key = _key(arguments)
        integrated = self._provider == "integrated"
        with using("lowered", integrated=integrated) if self._provider else using():
            if key not in self._instances:
                self._instances[key] = op_class(**arguments)
            return self._instances[key](*tensors, **named)


def _key(arguments: Mapping[str, Any]) -> str:
    """A tensor counts by identity, since its repr leaves most of it out. Keep it alive."""
    return repr({n: id(v) if hasattr(v, "data_ptr") else v for n, v in sorted(arguments.items())})


def _implied(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Constructor arguments that the tensors settle. An input is known by name, or as a or b."""
    tensors = {name: tensor for name, tensor in inputs.items() if hasattr(tensor, "shape")}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    implied: dict[str, Any] = dict(zip(("a_shape", "b_shape"), shapes.values(), strict=False))
    implied |= shapes | {f"{name}_shape": shape for name, shape in shapes.items()}
    if tensors:
        first = next(iter(tensors.values()))
        implied |= {"N_total": first.numel(), "dtype": first.dtype}
    return implied
