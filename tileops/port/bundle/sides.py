"""Runs one launch on each side, and holds the results to the GPU original's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tileops import ir, sim
from tileops.frontend.arguments import poisoned
from tileops.frontend.jit import Program
from tileops.lang.routes import Lowered
from tileops.lang.tensors import copied, written_positions
from tileops.port.bundle.contents import Tensors
from tileops.spec.testing import agrees, input_tolerance


class Original:
    """What the GPU kernel makes of these arguments, in the simulator."""

    def __init__(self, program: Program, arguments: Sequence[Any]) -> None:
        self._kernel = kernel = program.kernel
        self.arguments = copied(arguments, "cpu")
        for at in program.outputs:
            poisoned(self.arguments[at])
        after = copied(self.arguments, "cpu")
        sim.run(kernel, after)
        self.results = {at: after[at] for at in written_positions(kernel) - {*program.scratch}}
        # What it leaves unwritten of an output may be anything.
        self._unset = {at: _equal(after[at], self.arguments[at]) for at in program.outputs}
        # A product's operands are rounded to the inputs' dtype on the way.
        multiplies = any(isinstance(n, ir.TileOp) and n.op == "gemm" for n in ir.walk(kernel))
        tensors = [each for each in self.arguments if isinstance(each, torch.Tensor)]
        self._tolerance = input_tolerance(tensors, "inputs" if multiplies else "")

    def results_of(self, lowered: Lowered, device: torch.device | str) -> Tensors:
        arguments = copied(self.arguments, device)
        lowered.launch(arguments)
        return {at: arguments[at].cpu() for at in self.results}

    def difference(self, results: Tensors) -> str | None:
        for at, expected in sorted(self.results.items()):
            wrong = ~agrees(results[at], expected, self._tolerance)
            wrong &= ~self._unset[at] if at in self._unset else True
            if wrong.any():
                first = tuple(wrong.nonzero()[0].tolist())
                name = f"{self._kernel.params[at].name}{list(first)}"
                ours, theirs = results[at][first].item(), expected[first].item()
                return (
                    f"{name} is {ours:.7g} where the original gives {theirs:.7g}; "
                    f"{wrong.sum()} of {wrong.numel()} elements differ"
                )
        return None


def _equal(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    # A flag's poison is one of its two values, so it shows nothing.
    return ((left == right) | (left.isnan() & right.isnan())) & (left.dtype != torch.bool)
