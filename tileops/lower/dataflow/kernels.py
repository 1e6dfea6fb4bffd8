"""A GPU kernel as steps: the programs that each of its `T.Kernel`s comes to."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from tileops import ir
from tileops.lower.codes import CONSTRUCT, refuse
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.terms import indices
from tileops.lower.terms.nodes import Counter, Scalar, Size, Tensor
from tileops.lower.terms.operators import convert
from tileops.lower.terms.program import Program, Repeat, each_step, expanded

from .execution import Execution
from .launches import flush
from .statements import execute, mentions, multiplies, run
from .tallies import check_ledgers, with_ledgers

Steps = Sequence[Program | Repeat[Program]]

# The dialect has no scalar argument of these types, or drops its sign.
_PASSED_AS = {
    **dict.fromkeys(("bool", "uint8", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "bfloat16": "float32",
}


class Source:
    def __init__(
        self,
        kernel: ir.Kernel,
        sizes: Mapping[str, int | Size],
        patient: bool,
        dtypes: Container[str] = STORAGE,
    ) -> None:
        self.kernel, self.sizes, self.patient, self.dtypes = kernel, sizes, patient, dtypes
        self.launches = [each for each in kernel.body if isinstance(each, ir.Launch)]
        self.parameters = self._started()[1]

    def grid(self, launch: ir.Launch) -> list[int]:
        state = self._started()[0]
        state.location = launch.location
        return [*map(state.size, launch.grid)]

    def steps(self, launch: ir.Launch, slab: Sequence[int] | None = None) -> Steps:
        """The host deals out the grid in parts of the shape `slab`."""
        state, grid, counters = self._started()[0], self.grid(launch), []
        if not all(grid):
            return []
        for var, size, part in zip(launch.block_vars, grid, slab or grid, strict=False):
            state.blocks.insert(0, state.fresh(var.name, part))
            counters.append(Counter(f"{var.name}_slab", state.blocks[0].identity, size // part))
            state.values[var] = indices.plus(state.blocks[0], counters[-1], part)
        for var, size in zip(launch.thread_vars, launch.threads, strict=False):
            state.threads.insert(0, state.fresh(var.name, size))
            state.values[var] = indices.plus(state.threads[0], 0)
        body = with_ledgers(state, launch.body)
        state.mentions, state.multiplies = mentions(body), multiplies(body)
        state.inputs = {each for each in ir.read_buffers(body) if each.scope == "global"}
        check_ledgers(state, launch.location)
        run(state, body)
        # Nothing on the chip outlives the launch.
        state.values = {}
        state.memories = {b: m for b, m in state.memories.items() if m.scope == "global"}
        flush(state)
        steps: Steps = state.steps
        for counter in counters:
            steps = [Repeat(counter, steps)] if counter.extent > 1 else steps
        return steps

    def _started(self) -> tuple[Execution, tuple[Tensor | Scalar, ...]]:
        """An execution that knows the parameters, and all else that stands outside the launches."""
        state = Execution(self.kernel.location, self.sizes, self.patient, self.dtypes)
        parameters = tuple(parameter(state, each) for each in self.kernel.params)
        for statement in (each for each in self.kernel.body if each not in self.launches):
            state.location = statement.location
            if not isinstance(statement, ir.Let | ir.Allocate):
                refuse(CONSTRUCT, "this stands outside every `T.Kernel`", state.location)
            execute(state, statement)
        return state, parameters


def parameter(state: Execution, source: ir.Buffer | ir.Var) -> Tensor | Scalar:
    if isinstance(source, ir.Buffer):
        return state.allocate(source).tensor
    dtype = state.checked(source.dtype, f"`{source.name}`")
    passed = Scalar(source.name, _PASSED_AS.get(dtype, dtype))
    if source.name not in state.sizes:
        state.values[source] = convert(passed, dtype)
    return passed


def without_unread(steps: Steps) -> Steps:
    """Drop the stores to scratch from which no output is computed."""
    nests = [nest for program, _ in each_step(steps) for nest in program.nests]
    needed = [*{nest.stores[0].tensor for nest in nests if not nest.stores[0].tensor.serial}]
    for tensor in needed:
        read = (nest.read for nest in nests if nest.stores[0].tensor == tensor)
        needed += set().union(*read).difference(needed)

    def pruned(program: Program) -> list[Program]:
        kept = [nest for nest in program.nests if nest.stores[0].tensor in needed]
        return [program.having(kept)] if kept else []

    return expanded(steps, pruned)
