"""How to call an entry's reference: one of our formulas, or the torch function that it names.

The tables here hold facts about torch's functions. They know nothing of any operator.
"""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from keyword import iskeyword
from typing import TYPE_CHECKING, Any

from tileops.port.generate.formulas import INERT, Formula, formula_for
from tileops.port.manifest import Entry

if TYPE_CHECKING:
    from tileops.spec.workload import Input, ManifestWorkload

_TORCH_NAME = re.compile(r"torch(\.[A-Za-z_]\w*)+", re.ASCII)
# Names that a generated `ref_program` uses itself.
_TAKEN = ("self", "torch", "references")

# Libraries that reimplement torch's functions under torch's names, and where torch has them.
_MIRRORS = ("flag_gems.ops", "quack")
_NAMESAKES = {
    **dict.fromkeys(["group_norm", "layer_norm", "log_softmax", "softmax"], "torch.nn.functional"),
    **dict.fromkeys(["argmax", "argmin", "cumprod", "cumsum", "var_mean"], "torch"),
}

# Functions whose result depends on the dtype's range, so that widening would change it.
_RANGE_BOUND = {"nan_to_num"}

# Functions that manifests name for operators with other arguments or layouts. Only a formula fits.
_LOOSELY_NAMED = {"scaled_dot_product_attention", "_scaled_mm", "topk"}

# Inputs that torch takes after other arguments, or in another order than a manifest may.
_BY_NAME = {"weight", "bias", "running_mean", "running_var"}

# Calls that the general form does not reach, by function and number of outputs. `{0}` is the
# first required input; other fields are the optional inputs and parameters of those names.
_CALLS = {
    ("batch_norm", 3): (
        "torch.native_batch_norm({0}, {weight}, {bias}, {running_mean}, {running_var}, "
        "{training}, {momentum}, {eps})"
    ),
    # With `decimals`, even zero, it refuses integers.
    ("round", 1): "{function}({0}, decimals={decimals}) if {decimals} else {function}({0})",
    ("native_batch_norm_backward", 3): (
        "{function}({0}, {1}, {weight}, None, None, {2}, {3}, True, 0.0, [True] * 3)"
    ),
}


@dataclass(frozen=True)
class Reference:
    function: str
    # An expression over the entry's inputs and `self.params`.
    call: str
    # The dtype to which kernels round intermediate results, as `check_against_torch` takes it.
    staged: str = ""

    @property
    def name(self) -> str:
        return self.function.removesuffix(".default").rpartition(".")[2]

    @property
    def is_formula(self) -> bool:
        return self.function.startswith("references.")

    @property
    def is_random(self) -> bool:
        return self.name == "dropout"

    @property
    def may_widen(self) -> bool:
        return self.name not in _RANGE_BOUND

    def evaluate(self, workload: ManifestWorkload, inputs: Sequence[Input]) -> list[Input]:
        """What a generated `ref_program` returns for CPU copies of the inputs."""
        import torch  # porting alone does not load it

        from tileops.spec import references
        from tileops.spec.testing import run_reference

        def program(*copies: Input) -> Any:
            names = dict(zip(workload.signature.inputs, copies, strict=True))
            modules = {"torch": torch, "references": references}
            return eval(self.call, {"self": workload, **modules, **names})

        return run_reference(program, inputs, self.may_widen)[0]


def unusable_name(entry: Entry) -> str | None:
    """The first input or parameter whose name cannot stand in generated code."""
    names = map(str, (*entry.signature.inputs, *entry.signature.params))
    return next((n for n in names if not n.isidentifier() or iskeyword(n) or n in _TAKEN), None)


def torch_reference(entry: Entry) -> Reference | None:
    """The reference that takes all of the entry's inputs and parameters, if there is one."""
    if unusable_name(entry) is not None:
        return None
    formula = formula_for(entry)
    return _formula_call(entry, formula) if formula else _torch_call(entry)


def _formula_call(entry: Entry, formula: Formula) -> Reference:
    signature, function = entry.signature, f"references.{formula.name}"
    arguments = [
        *(f"{name}={name}" for name in signature.inputs),
        *(f'{name}=self.params["{name}"]' for name in signature.params if name not in INERT),
        *(f'{name}=self.held("{name}")' for name in signature.held),
    ]
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return Reference(function, f"{function}(\n{lines})", formula.staged)


def _torch_call(entry: Entry) -> Reference | None:
    """Required inputs go by position; optional ones and parameters by name."""
    library, _, name = (function := entry.ref_api or "").rpartition(".")
    if library in _MIRRORS and name in _NAMESAKES:
        function = f"{_NAMESAKES[name]}.{name}"
    signature, bare = entry.signature, Reference(function, "")
    if not _TORCH_NAME.fullmatch(function) or bare.name in _LOOSELY_NAMED or signature.held:
        return None
    required = [
        name
        for name, tensor in signature.inputs.items()
        if not tensor.get("optional") and name not in _BY_NAME
    ]
    named = {name: name for name in signature.inputs if name not in required}
    named |= {name: f'self.params["{name}"]' for name in signature.params}
    if template := _CALLS.get((bare.name, len(signature.outputs))):
        fields = {field for _, field, _, _ in string.Formatter().parse(template) if field}
        if fields - {"function"} != {*named, *map(str, range(len(required)))}:
            return None
        return Reference(function, template.format(*required, **named, function=function))
    if "max_pool" in bare.name and len(signature.outputs) == 2:
        named["return_indices"] = "True"
    if bare.name in ("layer_norm", "rms_norm") and required:
        named.setdefault("normalized_shape", f"{required[0]}.shape[-1:]")
    if bare.is_random:  # torch takes its seed from the generator
        named.pop("seed", None)
    arguments = [*required, *(f"{name}={value}" for name, value in named.items())]
    return Reference(function, f"{function}({', '.join(arguments)})")
