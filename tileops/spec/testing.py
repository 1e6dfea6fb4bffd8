"""The checks that generated tests run."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest
import torch

from tileops.lang.choice import selected_kernels, using
from tileops.spec.workload import Input, ManifestWorkload

OpClass = Callable[..., Any]

# Relative to each value, plus as much of the tensor's root mean square: a sum that cancels keeps
# the error of its terms, and a fixed absolute tolerance would pass anything small, like softmax.
TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
    torch.float8_e4m3fn: 1.25e-1,
    torch.float8_e5m2: 2.5e-1,
}
_STAGED_ROUNDINGS = 3


def check_against_torch(
    op_class: OpClass, workload: ManifestWorkload, widen: bool = True, staged: str = ""
) -> None:
    """Compare with `ref_program` on the CPU, in at least float32 unless `widen` is false."""
    op, inputs = _prepared(op_class, workload)
    expected, copies = run_reference(workload.ref_program, inputs, widen)
    least = input_tolerance(inputs, staged)
    _compare(workload, _outputs(op, workload, inputs), expected, inputs, copies, least)


def check_against_original(op_class: OpClass, workload: ManifestWorkload) -> None:
    """Compare with the GPU kernel in the simulator. This checks the lowering and nothing else."""
    op, inputs = _prepared(op_class, workload)
    copies = [None if tensor is None else tensor.clone() for tensor in inputs]
    with _filling_empty_tensors():
        outputs = _outputs(op, workload, inputs)
    if selected_kernels() == "original":
        pytest.skip("no reference: the operator ran and its outputs have the manifest's types")
    with _filling_empty_tensors(), using("original", simulated=True):
        expected = _outputs(op, workload, copies)
    _compare(workload, outputs, expected, inputs, copies, input_tolerance(inputs))


@contextmanager
def _filling_empty_tensors() -> Iterator[None]:
    """So that what neither kernel writes, such as a masked row, is the same on both sides."""
    before = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=only_warns)


def check_dropout(op_class: OpClass, workload: ManifestWorkload) -> None:
    """Two random streams cannot agree, so check the share of zeros and the scale of the rest."""
    op, inputs = _prepared(op_class, workload)
    assert inputs[0] is not None
    source = _on_host(inputs[0], widen=True)
    output = _outputs(op, workload, inputs)[0]
    assert output is not None
    rate = workload.params["p"] if workload.params.get("training", True) else 0
    kept = output.cpu() != 0
    deviation = math.sqrt(rate * (1 - rate) / kept.numel())
    assert 1 - kept.float().mean().item() == pytest.approx(rate, abs=5 * deviation)
    assert_close("output", output, torch.where(kept, source / (1 - rate), 0))
    if rate and (seed := workload.params.get("seed")) is not None:
        reseeded = copy.copy(workload)
        reseeded.params = workload.params | {"seed": seed + 1}
        op, inputs = _prepared(op_class, reseeded)
        assert not torch.equal(reseeded.run(op, *inputs), output), "the seed changes nothing"


def agrees(actual: torch.Tensor, expected: torch.Tensor, least: float = 0.0) -> torch.Tensor:
    """Which elements `assert_close` accepts, as a mask on the CPU."""
    actual, expected, relative, absolute = _comparable(actual, expected, least)
    if not (relative or absolute):  # `isclose` would round large integers to floats
        return actual == expected
    return torch.isclose(actual, expected, relative, absolute, equal_nan=True)


def assert_close(name: str, actual: torch.Tensor, expected: torch.Tensor, least: float = 0) -> None:
    """Integers must be equal. Floats get their dtype's tolerance, or `least` if that is more."""
    actual, expected, relative, absolute = _comparable(actual, expected, least)
    torch.testing.assert_close(
        actual,
        expected,
        rtol=relative,
        atol=absolute,
        equal_nan=True,
        msg=lambda text: f"{name}: {text}",
    )


def input_tolerance(inputs: Sequence[Input], staged: str = "") -> float:
    """A float32 statistic of half-precision inputs is only as exact as they are.

    Where intermediate results are `staged` in the dtype of the "inputs" or in a named one, the
    outputs may be off by several roundings to it.
    """
    dtypes = [x.dtype for x in inputs if x is not None]
    dtypes = dtypes if staged in ("", "inputs") else [getattr(torch, staged)]
    least = max((TOLERANCES.get(dtype, 0) for dtype in dtypes), default=0)
    is_coarse = least >= TOLERANCES[torch.float8_e4m3fn]  # more than that would pass anything
    return least * _STAGED_ROUNDINGS if staged and not is_coarse else least


def run_reference(
    program: Callable[..., Any], inputs: Sequence[Input], widen: bool = True
) -> tuple[list[Input], list[Input]]:
    """A reference's outputs on CPU copies of the inputs, and the copies as it left them."""
    copies = [None if tensor is None else _on_host(tensor, widen) for tensor in inputs]
    return _listed(program(*copies)), copies


def _comparable(
    actual: torch.Tensor, expected: torch.Tensor, least: float
) -> tuple[torch.Tensor, torch.Tensor, float, float]:
    """Both tensors on the CPU in one dtype, then the relative and the absolute tolerance."""
    dtype = actual.dtype
    relative = absolute = 0.0
    if dtype == torch.int8 and expected.is_floating_point():
        # Codes before their rounding. Division's last bit decides a tie, so either side is right.
        return actual.cpu().float(), expected.cpu().float(), 0.0, 0.5 + 1e-4
    actual, expected = _on_host(actual, widen=True), _on_host(expected.to(dtype), widen=True)
    if dtype.to_real() in TOLERANCES:
        relative = max(TOLERANCES[dtype.to_real()], least)
        finite = expected[expected.isfinite()].abs().double()
        typical = finite.square().mean().sqrt().nan_to_num().item()
        # The median stands in where a few huge values would excuse all the others.
        nonzero = finite[finite > 0]
        typical = min(typical, 8 * nonzero.median().item()) if nonzero.numel() else 0
        limits = torch.finfo(dtype)
        absolute = relative * typical + limits.tiny * limits.eps
    return actual, expected, relative, absolute


def _prepared(op_class: OpClass, workload: ManifestWorkload) -> tuple[Any, Sequence[Input]]:
    torch.manual_seed(0)
    return workload.build(op_class), workload.gen_inputs()


def _outputs(op: Any, workload: ManifestWorkload, inputs: Sequence[Input]) -> list[Input]:
    """Run the operator, and check its outputs' shapes and dtypes against the manifest."""
    outputs = _listed(workload.run(op, *inputs))
    for name, output in zip(workload.signature.outputs, outputs, strict=False):
        declared = workload.call.tensors.get(name)
        assert (output is None) == (declared is None), f"{name} is {output}"
        if declared is not None and output is not None:
            assert declared.shape in (None, output.shape), f"{name} has shape {output.shape}"
            assert declared.dtype is None or output.dtype == getattr(torch, declared.dtype), name
    return outputs


def _compare(
    workload: ManifestWorkload,
    outputs: Sequence[Input],
    expected: Sequence[Input],
    inputs: Sequence[Input],
    expected_inputs: Sequence[Input],
    least: float,
) -> None:
    """The inputs are compared too: some operators must update theirs, and the rest must not."""
    signature = workload.signature
    names = [*signature.inputs, *(signature.outputs or ["result"])]
    pairs = zip(names, [*inputs, *outputs], [*expected_inputs, *expected], strict=True)
    for name, actual, wanted in pairs:
        if actual is not None:
            assert wanted is not None, f"the reference gives no {name}"
            assert_close(name, actual, wanted, least)


def _listed(result: Any) -> list[Input]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _on_host(tensor: torch.Tensor, widen: bool) -> torch.Tensor:
    is_narrow = widen and tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.detach().to("cpu", torch.float32 if is_narrow else tensor.dtype, copy=True)
