"""A call with the results to expect of it, and who is at fault when it gives others."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tileops.diagnostics import Diagnostic
from tileops.port.verify.codes import DIFFERS, LIBRARY_FAULT
from tileops.port.verify.compare.calls import Call, outline
from tileops.spec.testing import TOLERANCES, agrees

Results = Sequence[torch.Tensor | None]

# Rounding in another order may cost as much as moving every input by this many steps. Long sums
# are kept in float32, so only there does their error count in steps of the input's own dtype.
_STEPS, _FLOAT32_STEPS = 4, 64


@dataclass(frozen=True)
class Expected:
    """What is known of one result."""

    name: str
    original: torch.Tensor | None
    reference: torch.Tensor | None
    # The reference's results, or else the original's, with every input one step away either way.
    nearby: Sequence[Any]


@dataclass(frozen=True)
class Trial:
    call: Call
    expected: Sequence[Expected]
    is_hard: bool
    least_tolerance: float

    @property
    def has_gaps(self) -> bool:
        """Whether the original gives NaN where none is due, as for an element it never writes."""
        gaps = (
            _wide(each.original).isnan()
            & (True if each.reference is None else ~each.reference.isnan())
            for each in self.expected
            if each.original is not None
        )
        return not self.is_hard and any(each.any() for each in gaps) and not self._takes_nan

    @property
    def _takes_nan(self) -> bool:
        return any(_wide(x).isnan().any() for x in self.call.inputs)

    def findings(self, results: Results) -> Iterator[Diagnostic]:
        if len(results) != len(self.expected):
            count = len(results) - len(self.call.inputs)
            yield DIFFERS.at(f"the call gives {count} outputs, which the original does not.")
            return
        for actual, expected in zip(results, self.expected, strict=True):
            ours, theirs = outline(actual), outline(expected.original)
            if ours != theirs:
                yield DIFFERS.at(f"{expected.name} is {ours}, and the original's is {theirs}.")
            elif actual is not None and actual.numel():
                yield from self._wrong_values(actual, expected)

    def _wrong_values(self, actual: torch.Tensor, expected: Expected) -> Iterator[Diagnostic]:
        original, reference, least = expected.original, expected.reference, self.least_tolerance
        assert original is not None
        if agrees(actual, original if reference is None else reference, least).all():
            return
        slack = _slack(expected, _STEPS if least > TOLERANCES[torch.float32] else _FLOAT32_STEPS)

        def near(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
            return agrees(ours, theirs, least) | ((_wide(ours) - _wide(theirs)).abs() <= slack)

        wrong, is_finite = ~near(actual, original), _wide(original).isfinite()
        inherited = torch.zeros_like(wrong)
        if reference is None:
            # The original overflowed on the way, or never writes the element.
            wrong &= is_finite
            if self.is_hard and original.is_floating_point():
                # Terms that cancel leave their rounding behind. The row shows how large they are.
                largest = _wide(original).abs().nan_to_num(0, 0).amax(-1, keepdim=True)
                wrong &= ~((_wide(actual) - _wide(original)).abs() <= least * largest)
        else:
            misses, astray = ~near(actual, reference), ~near(original, reference)
            wrong &= misses
            if self.is_hard:
                # An unstable formula is right in some elements by luck, which a port need not have.
                is_unstable = (astray & is_finite & _wide(reference).isfinite()).any()
                wrong &= ~astray & ~is_unstable
            # Whether infinities add up to NaN depends on the order of a formula's terms.
            inherited = misses & astray & ~(_wide(reference).isnan() & _wide(original).isinf())
        if wrong.any():
            yield DIFFERS.at(self._example(actual, expected, wrong))
        elif inherited.any():
            yield inherited_fault(self._example(actual, expected, inherited))

    def _example(self, actual: torch.Tensor, expected: Expected, wrong: torch.Tensor) -> str:
        at = tuple(wrong.nonzero()[0].tolist())

        def shown(tensor: torch.Tensor) -> str:
            value = tensor[at].item()
            return f"{value:.7g}" if isinstance(value, float) else str(value)

        operands = [shown(x) for x in self.call.inputs if x.shape == actual.shape]
        others = {"the GPU original": expected.original, "torch": expected.reference}
        given = [f"{who} gives {shown(x)}" for who, x in others.items() if x is not None]
        source = f" from {' and '.join(operands)}" if operands else ""
        return (
            f"{expected.name}{list(at)} is {shown(actual)}{source}, where {' and '.join(given)}; "
            f"{wrong.sum()} of {wrong.numel()} elements differ."
        )


def inherited_fault(example: str) -> Diagnostic:
    return LIBRARY_FAULT.at(f"the GPU library's own fault: {example}")


def _slack(expected: Expected, steps: int) -> torch.Tensor:
    """How far each element may move for no other reason than that the problem is sensitive."""
    centre = expected.original if expected.reference is None else expected.reference
    assert centre is not None and expected.original is not None
    moves = torch.stack([(_wide(each) - _wide(centre)).abs() for each in expected.nearby])
    moves = moves.nan_to_num(nan=0, posinf=0)
    if not (expected.original.is_floating_point() or expected.original.is_complex()):
        return moves.amax(0)
    # At a jump, as in floor(2.0), one side stays put. With two witnesses, that is the right side.
    move = moves.amax(0) if expected.reference is None else moves.amin(0)
    # The steps may happen to cancel in one element, but not in most of its row or column.
    lines = (move.kthvalue(size * 3 // 4, axis, True)[0] for axis, size in _long_axes(move))
    return steps * functools.reduce(torch.maximum, lines, move)


def _long_axes(tensor: torch.Tensor) -> list[tuple[int, int]]:
    return [(axis, size) for axis, size in enumerate(tensor.shape) if size > 2]


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.int64:
        return tensor  # float64 would round it
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
