"""A tile program as a module: its kernels, and if need be a function that launches them."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tileops.lower.codes import SCALAR_LOOP
from tileops.lower.passes.dtypes import STORAGE
from tileops.lower.result import Kernel, Lowered, Parameter
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import replacer
from tileops.lower.terms.nodes import Const, Tensor
from tileops.lower.terms.program import Repeat
from tileops.lower.tiles.nodes import (
    Argument,
    Launch,
    Shape,
    TileProgram,
    declared_shape,
)

from . import outline
from .scalars import Names, Scalars, indented


class Module(abc.ABC):
    """A subclass says how its dialect is imported, and how a launch is written in it."""

    language: str
    # What the name of the module's function ends with.
    suffix: str
    # What `Lowered.mode` reports, and the lines that state it in the module.
    mode = "Developer"
    settings: Sequence[str] = ()

    def __init__(self, program: TileProgram) -> None:
        self.program, self.names = program, Names()
        self.factory = self.names(program.name, f"{program.name.strip('_')}_{self.suffix}")
        # Launches that come out as the same text share a kernel.
        self.kernels: dict[tuple[str, ...], Kernel] = {}

    @abc.abstractmethod
    def written(self, launch: Launch, arguments: Sequence[Argument]) -> tuple[Sequence[str], int]:
        """A jit function's decorator and body, and the bytes of unified buffer that it needs."""

    def lowered(self) -> Lowered:
        program, imports = self.program, []
        match program:
            case TileProgram(_, parameters, [Launch() as only], scratch=[]):
                self.kernel(only, parameters, self.factory)
                shape, host = only.shape, []
            case _:
                imports.append("import torch")
                shape, host = declared_shape, [self.host()]
        title = f"Lowered from a GPU kernel by tileops-port, for {self.range()}."
        kernels = [
            outline.jit_function(decorator, kernel.factory, lines)
            for (decorator, *lines), kernel in self.kernels.items()
        ]
        return Lowered(
            outline.module(title, self.language, [*imports, *self.settings], *kernels, *host),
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
            self.mode,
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
        text, vector_bytes = self.written(launch, arguments)
        lines = tuple(text)
        known = self.kernels.get(lines) or Kernel(
            factory or self.names(lines, f"{launch.name}_kernel"),
            launch.unit,
            launch.core.extent,
            vector_bytes,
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
