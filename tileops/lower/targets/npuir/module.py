"""A tile program as a module: its kernels, and if need be a function that launches them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tileops.lower.codes import SCALAR_LOOP
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Kernel, Lowered, Parameter
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import replacer
from tileops.lower.terms.nodes import Const, Tensor
from tileops.lower.terms.program import Repeat, each_step
from tileops.lower.tiles.nodes import (
    Argument,
    Launch,
    Move,
    Shape,
    TileProgram,
    Transpose,
    declared_shape,
    flattened,
)
from tileops.npuir.mode import Mode

from .capacity import needed_bytes
from .instructions import legalised
from .kernel import indented, kernel_lines
from .scalars import Names, Scalars

_SINGLE_BUFFERS = '{"npuir.enable_auto_multi_buffer": False}'


def emit(program: TileProgram) -> Lowered:
    return _Module(program).lowered()


class _Module:
    def __init__(self, program: TileProgram) -> None:
        self.program, self.names = program, Names()
        self.factory = self.names(program.name, f"{program.name.strip('_')}_npuir")
        # In Developer mode, the fork's sources of June and August drop the result of a transpose.
        steps = (each for launch, _ in each_step(program.steps) for each in flattened(launch.body))
        turns = any(isinstance(each, Transpose | Move) for each in steps)
        self.mode = Mode.EXPERT if turns else Mode.DEVELOPER
        # Launches that come out as the same text share a kernel.
        self.kernels: dict[tuple[str, ...], Kernel] = {}

    def lowered(self) -> Lowered:
        program, imports = self.program, ["import tilelang", "import tilelang.language as T"]
        match program:
            case TileProgram(_, parameters, [Launch() as only], scratch=[]):
                self.kernel(only, parameters, self.factory)
                shape, host = only.shape, []
            case _:
                imports.append("import torch")
                shape, host = declared_shape, [self.host()]
        head = [
            f'"""Lowered from a GPU kernel by tileops-port, for {self.range()}."""',
            "",
            *imports,
            "",
            f'ASCEND_MODE = "{self.mode.value}"',
        ]
        kernels = [
            [decorator, f"def {kernel.factory}():", *indented(lines)]
            for (decorator, *lines), kernel in self.kernels.items()
        ]
        return Lowered(
            "\n\n\n".join(map("\n".join, (head, *kernels, *host))) + "\n",
            self.factory,
            tuple(
                Parameter(each.name, self.actual(each, shape(each)), STORAGE[each.dtype])
                if isinstance(each, Tensor)
                else Parameter(each.name, None, each.dtype)
                for each in program.parameters
                if each not in program.sizes
            ),
            tuple(self.kernels.values()),
            sum(tensor.bytes for tensor in program.scratch),
            self.mode.value,
            tuple(program.sizes.values()),
        )

    def range(self) -> str:
        sizes = " and ".join(f"`{size.name}`" for size in self.program.sizes)
        return f"fixed dtypes and one class of {sizes}" if sizes else "fixed shapes and dtypes"

    def actual(self, tensor: Tensor, shape: Shape) -> Shape:
        """The shape at this call's sizes."""
        given = replacer({size.index: Const(n) for size, n in self.program.sizes.items()})
        return tuple(indices.bounds(given(end))[0] for end in indices.extents(tensor, shape) or ())

    def kernel(
        self, launch: Launch, arguments: Sequence[Argument], factory: str = "", times: int = 1
    ) -> Kernel:
        launch = replace(launch, body=legalised(launch.body, launch.buffering))
        options = "" if launch.buffering == "double" else f", pass_configs={_SINGLE_BUFFERS}"
        lines = (
            f'@tilelang.jit(target="npuir"{options})',
            *kernel_lines(launch, arguments, self.mode),
        )
        known = self.kernels.get(lines) or Kernel(
            factory or self.names(lines, f"{launch.name}_kernel"),
            launch.unit,
            launch.core.extent,
            needed_bytes(launch.body, launch.buffering),
            tuple(
                SCALAR_LOOP.at(f"{what} one element at a time", place.file, place.line)
                for what, place in launch.scalar_loops
            ),
            launches=0,
        )
        self.kernels[lines] = replace(known, launches=known.launches + times)
        return known

    def host(self) -> list[str]:
        parameters = [self.names(each, each.name) for each in self.program.parameters]
        first = next(each for each in self.program.parameters if isinstance(each, Tensor))
        scratch = [
            f"{self.names(each, each.name)} = torch.empty({each.shape or (1,)}, "
            f"dtype=torch.{STORAGE[each.dtype]}, device={self.names(first, '')}.device)"
            for each in self.program.scratch
        ]
        body = [*scratch, *self.calls(self.program.steps, 1)]
        compiled = [f"{self.callee(each)} = {each.factory}()" for each in self.kernels.values()]
        main = [f"def main({', '.join(parameters)}):", *indented(body or ["pass"])]
        return [f"def {self.factory}():", *indented([*compiled, "", *main, "", "return main"])]

    def callee(self, kernel: Kernel) -> str:
        return self.names(kernel.factory, "make_" + kernel.factory.replace("_kernel", ""))

    def calls(self, steps: Sequence[Launch | Repeat[Launch]], times: int) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                counter = step.counter
                yield f"for {self.names(counter, counter.name)} in range({counter.extent}):"
                yield from indented(self.calls(step.steps, times * counter.extent))
                continue
            arguments = step.arguments
            passed = ", ".join(self.passed(step, each) for each in arguments)
            yield f"{self.callee(self.kernel(step, arguments, times=times))}({passed})"

    def passed(self, launch: Launch, argument: Argument) -> str:
        name = self.names(argument, argument.name)
        if isinstance(argument, Tensor) and launch.shape(argument) != declared_shape(argument):
            scalars = Scalars(self.names, str, launch.shape, launch.location)
            ends = indices.extents(argument, launch.shape(argument)) or ()
            return f"{name}.view({scalars.listed(ends)})"
        return name
