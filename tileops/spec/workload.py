"""The base of generated workload classes: an operator and its inputs for one manifest case."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from tileops.device import get_device_backend
from tileops.diagnostics import Code, Refused
from tileops.spec.case import Case, cases
from tileops.spec.signature import Signature

UNDETERMINED = Code(
    "M3",
    "undetermined-input",
    "An input can be made only if the row and the signature say what its shape is. Rows in the "
    "untyped manifest language may use keys that only the library's own benchmark understands.",
    "Give the row an `<input>_shape` key, or write the workload's `gen_inputs` by hand.",
)

Input = torch.Tensor | None

_SPECIAL_VALUES = (math.nan, math.inf, -math.inf, 0.0, -0.0)
# Integers are drawn as floats and scaled by this, so that they fit int8 and do not all round to 0.
_INTEGER_SCALE = 16
# The spread of successive slices, and which is off centre. 1e-3 squared is about a usual `eps`.
_UNEVEN_SLICES = ((1, 0), (1e-3, 0), (0, 0), (1, 1), (4, 0), (1, 0), (1, 0))


class ManifestWorkload:
    """Each drawing method returns the named input, or None if the case leaves it out."""

    op_name: str

    def __init__(self, case: Case | None = None, op_name: str | None = None) -> None:
        """Without a case, this is the operator's smoke case."""
        self.op_name = op_name or self.op_name
        self._manifest = importlib.import_module("tileops.manifest")
        self._entry = self._manifest.load_manifest()[self.op_name]
        self.case = case or next(cases(*self._entry["workloads"]))
        self.signature = Signature(self._entry["signature"])
        self.call = self.signature.bind(self.case)
        self.params = {name: self._argument(name) for name in self.call.params}

    @classmethod
    def cases(cls) -> list[Case]:
        """Every row of the operator's manifest entry, at each of its dtypes."""
        return list(cases(*importlib.import_module("tileops.manifest").load_workloads(cls.op_name)))

    def gen_inputs(self) -> tuple[Input, ...]:
        """Inputs of the right shapes and dtypes. Subclasses also keep them in their domains."""
        declared = self.signature.inputs.items()
        return tuple(self.metadata(n) if "values" in d else self.normal(n) for n, d in declared)

    def ref_program(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"the manifest names no torch reference for {self.op_name}")

    def build(self, op_class: Callable[..., Any]) -> Any:
        """Construct the operator. Older ones take their shapes and dtype here, not at the call."""
        accepted = inspect.signature(op_class).parameters
        arguments = {name: self.held(name) for name in self.signature.held}
        arguments |= {name: value for name, value in self.params.items() if name in accepted}
        if not self.signature.forall:
            offered = {"dtype": getattr(torch, self.case.dtypes.get("dtype", ""), None)}
            for name in reversed(self._present_inputs):
                shape = self._shape(name)
                offered |= {name: shape, f"{name}_shape": shape, "N_total": math.prod(shape)}
            offered = dict(self.case.row) | offered | arguments
            arguments = {name: value for name, value in offered.items() if name in accepted}
        return op_class(**arguments)

    def run(self, op: Callable[..., Any], *inputs: Input) -> Any:
        """Call the operator on what `gen_inputs` returned."""
        declared = self.signature.inputs
        given = dict(zip(declared, inputs, strict=True))
        named = {name: given.pop(name) for name in declared if declared[name].get("kw_only")}
        return op(*given.values(), **named)

    def normal(self, name: str, scale: float = 1) -> Input:
        return self._drawn(name, lambda empty: empty.normal_(0, scale))

    def uniform(self, name: str, low: float, high: float) -> Input:
        return self._drawn(name, lambda empty: empty.uniform_(low, high))

    def nonzero(self, name: str) -> Input:
        """Both signs, and far enough from zero to divide by."""
        return self._drawn(name, lambda empty: empty.normal_().add_(empty.sign(), alpha=0.5))

    def coarse(self, name: str, zeros: float = 0.3) -> Input:
        """Only -1, 0 and 1, so that zeros and ties occur."""

        def fill(empty: torch.Tensor) -> torch.Tensor:
            return empty.normal_().sign_() * (torch.rand_like(empty) >= zeros)

        return self._drawn(name, fill)

    def special(self, name: str) -> Input:
        """Normal values, with NaN, infinities and signed zeros among them."""

        def fill(empty: torch.Tensor) -> torch.Tensor:
            flat = empty.normal_().view(-1)
            for start, value in enumerate(_SPECIAL_VALUES):
                flat[start :: 2 * len(_SPECIAL_VALUES) + 1] = value
            return empty

        is_float = self._dtype(name).is_floating_point
        return self._drawn(name, fill) if is_float else self.normal(name)

    def uneven(self, name: str, axis: int = 0, offset: float = 3) -> Input:
        """Normal, but some slices along the axis are tiny, zero, off centre or large."""

        def fill(empty: torch.Tensor) -> torch.Tensor:
            slices = torch.atleast_1d(empty.normal_()).movedim(axis, 0)
            for start, (spread, mean) in enumerate(_UNEVEN_SLICES):
                slices[start :: len(_UNEVEN_SLICES)].mul_(spread).add_(mean * offset)
            return empty

        return self._drawn(name, fill)

    def shifted(self, name: str, offset: float) -> Input:
        """Normal, but of every four slices one is far above zero and one far below."""

        def fill(empty: torch.Tensor) -> torch.Tensor:
            slices = torch.atleast_2d(empty.normal_())
            slices[1::4] += offset
            slices[2::4] -= offset
            return empty

        return self._drawn(name, fill)

    def weights(self, name: str) -> Input:
        """Scaled so that a product over the last axis is as large as its other operand."""
        return self._drawn(name, lambda empty: empty.normal_(0, empty.shape[-1] ** -0.5))

    def decays(self, name: str) -> Input:
        """The running sum of logarithms of decays, slow enough that the first token counts."""
        return self._drawn(name, lambda empty: empty.uniform_(-4 / empty.shape[-1], 0).cumsum(-1))

    def segments(self, name: str) -> Input:
        """Ids that rise along the last axis, at places where no tile ends."""
        return self._counted(name, lambda places: places // 101)

    def alternating(self, name: str) -> Input:
        return self._counted(name, lambda places: places % 2 == 0)

    def held(self, name: str) -> Input:
        """A tensor that the constructor takes. It is not random, so a reference gets the same."""
        return self._counted(name, lambda places: 0.5 + places % 7 / 4)

    def probabilities(self, name: str) -> Input:
        """Rows that sum to one."""
        return self._drawn(name, lambda empty: empty.normal_().softmax(-1))

    def unit_vectors(self, name: str) -> Input:
        normalize = torch.nn.functional.normalize
        return self._drawn(name, lambda empty: normalize(empty.normal_(), dim=-1))

    def metadata(self, name: str) -> Input:
        """Offsets or indices, from the generator that the manifest names."""
        if name not in self.call.tensors:
            return None
        values = self._expanded.specs[name].values
        tensor = torch.tensor(values, dtype=self._dtype(name), device=self._device(name))
        return tensor.reshape(self._shape(name))

    def _drawn(self, name: str, fill: Callable[[torch.Tensor], torch.Tensor]) -> Input:
        if name not in self.call.tensors:
            return None
        dtype, shape, device = self._dtype(name), self._shape(name), self._device(name)
        values = fill(torch.empty(shape, dtype=torch.float32, device=device))
        if dtype.is_complex:
            values = torch.complex(values, fill(torch.empty_like(values)))
        elif dtype == torch.bool:
            values = values.round() != 0
        elif not dtype.is_floating_point:
            values = (values if dtype.is_signed else values.abs()) * _INTEGER_SCALE
        return values.to(dtype)

    def _counted(self, name: str, value: Callable[[torch.Tensor], torch.Tensor]) -> Input:
        """A tensor whose values depend on their place along the last axis."""
        if name not in self.call.tensors:
            return None
        shape = self._shape(name)
        places = torch.arange(math.prod(shape[-1:]), device=self._device(name))
        values = value(places.reshape(shape[-1:])).to(self._dtype(name))
        return values.expand(shape).contiguous()

    @property
    def _present_inputs(self) -> list[str]:
        return [name for name in self.signature.inputs if name in self.call.tensors]

    @functools.cached_property
    def _expanded(self) -> Any:
        """The library's own reading of a typed row. It alone has the generators and variants."""
        plan = self._manifest.entry_plan(self.op_name, self._entry, self._manifest.load_adts())
        return self._manifest.instantiate(plan, dict(self.case.row), dict(self.case.dtypes))

    def _argument(self, name: str) -> Any:
        value, kind = self.call.params[name], str(self.signature.params[name].get("type"))
        if isinstance(value, dict) and self.signature.forall:
            return self._expanded.arguments(dict.fromkeys(self.signature.held))[name]
        if isinstance(value, str) and isinstance(getattr(torch, value, None), torch.dtype):
            return getattr(torch, value)
        return list(value) if isinstance(value, tuple) and "list" in kind else value

    def _shape(self, name: str) -> tuple[int, ...]:
        if (shape := self.call.tensors[name].shape) is not None:
            return shape
        if self.signature.forall:
            return self._expanded.specs[name].shape
        # A row may give one shape for inputs that broadcast.
        stated = [tuple(v) for key, v in self.case.row.items() if key.endswith("_shape")]
        if len(set(stated)) != 1:
            problem = f"row {self.case.label} of {self.op_name} does not give the shape of {name}."
            raise Refused(UNDETERMINED.at(problem))
        return stated[0]

    def _dtype(self, name: str) -> torch.dtype:
        dtype = self.call.tensors[name].dtype if name in self.call.tensors else "float32"
        return getattr(torch, dtype or self._expanded.specs[name].dtype)

    def _device(self, name: str) -> str:
        on_host = self.signature.inputs.get(name, {}).get("device") == "cpu"
        return "cpu" if on_host else get_device_backend().name
