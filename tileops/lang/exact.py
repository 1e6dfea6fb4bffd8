"""Files in the form that `lower` writes, which stand in for some calls of a function."""

from __future__ import annotations

import functools
import tokenize
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileops import ir
from tileops.device.fork import card_of
from tileops.diagnostics import Refused
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Program
from tileops.frontend.recent import Recent
from tileops.lang import calls
from tileops.lang.choice import prefers_integrated, selected_target
from tileops.lang.codes import BAD_KERNEL_FILE
from tileops.lang.files import KernelFile
from tileops.lang.tensors import Packing, View, written_positions
from tileops.npuir.mode import Mode


@dataclass(frozen=True)
class ExactFile(KernelFile):
    @functools.cached_property
    def text(self) -> str:
        with tokenize.open(self.path) as file:
            return file.read()

    @functools.cached_property
    def serves(self) -> calls.Serves:
        try:
            if found := calls.Serves.of(self.text):
                return found
            problem = "it has no SERVES"
        except (OSError, SyntaxError, ValueError) as error:
            problem = str(error)
        raise Refused(BAD_KERNEL_FILE.at(f"cannot tell what this serves: {problem}.", self.path))

    @functools.cached_property
    def kernel(self) -> Callable[..., Any]:
        return self.launching(self.load(self.text, self.serves.factory)())


@dataclass(frozen=True)
class Exact:
    """A file, fitted to one call."""

    file: ExactFile
    packing: Packing
    sizes: Sequence[int]

    def launch(self, arguments: Sequence[Any]) -> None:
        packed = self.packing.packed(arguments)
        # The file's function may compile a kernel at any call, which goes onto the current card.
        with self.file.in_its_mode(), card_of(arguments):
            self.file.kernel(*packed, *self.sizes)
        self.packing.write_back(packed, arguments)


# By the package and the name of their GPU function.
_FILES: dict[tuple[str, str], dict[Path, ExactFile]] = defaultdict(dict)
_CHOSEN: Recent[tuple[Program, Sizes, str], Exact | None] = Recent()


def register(package: str, function: str, path: Path, mode: str) -> None:
    _FILES[package, function][path] = ExactFile(path, function, "integrated", Mode.parse(mode))


def has_files(program: Program) -> bool:
    return bool(_FILES) and (program.package, program.function) in _FILES


def serving(program: Program, sizes: Sizes) -> Exact | None:
    """The integrated file for this very call, if there is one and it is wanted."""
    if not has_files(program) or not prefers_integrated():
        return None
    if (key := (program, sizes, selected_target().dialect)) not in _CHOSEN:
        call = call_values(program, dict(sizes))
        fitting = (
            (file, file.serves.fitted(call))
            for file in _FILES[program.package, program.function].values()
            if file.suits_chip()
        )
        written = written_positions(program.kernel)
        found = (
            Exact(file, Packing(fit.views, written), fit.sizes) for file, fit in fitting if fit
        )
        _CHOSEN.keep(key, next(found, None))
    return _CHOSEN[key]


def call_values(program: Program, sizes: Mapping[str, int]) -> calls.Values:
    inputs = [
        [param.dtype, *_shape(param, program, sizes)]
        if isinstance(param, ir.Buffer)
        else sizes.get(param.name, calls.ANY)
        for param in program.inputs
    ]
    try:
        if program.factory:
            return calls.values(program.factory, dict(program.arguments), inputs)
    except TypeError:
        pass
    # The trace tells any two calls apart, but another version of ours may print it otherwise.
    return {"(trace)": calls.digest(ir.show(program.kernel)), calls.INPUTS: inputs}


def declaration(
    program: Program, sizes: Mapping[str, int], factory: str, views: Sequence[View]
) -> calls.Serves:
    """What a file says that was lowered for this call."""
    params = program.kernel.params
    outputs = {at: (_shape(params[at], program, sizes), params[at].dtype) for at in program.outputs}
    written = sorted(written_positions(program.kernel) - {*outputs})
    call = call_values(program, sizes)
    return calls.Serves(program.function, factory, [call], list(views), outputs, written)


def _shape(param: Any, program: Program, sizes: Mapping[str, int]) -> tuple[int, ...]:
    known = {var: sizes[var.name] for var in ir.unknowns(program.kernel) if var.name in sizes}
    return tuple(ir.sized(param.shape, known) or ())
