"""Gives a lowered module a function that is called as the GPU kernel was."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Program
from tileops.lang.cache import Entry
from tileops.lang.choice import selected_target
from tileops.lang.tensors import written_positions
from tileops.npuir.mode import MODE_VARIABLE

_LANGUAGE = re.compile(r"(import tilelang\nimport tilelang[.\w]* as T\n)")
# For each dialect, the body of the function that compiles.
_COMPILING = {
    "ascend": "    return {}()",
    "npuir": f'''\
    # The fork reads its mode from the environment while it compiles.
    before = os.environ.get("{MODE_VARIABLE}")
    os.environ["{MODE_VARIABLE}"] = ASCEND_MODE
    try:
        return {{}}()
    finally:
        del os.environ["{MODE_VARIABLE}"]
        if before is not None:
            os.environ["{MODE_VARIABLE}"] = before''',
}
_HELPERS = """
@functools.cache
def _compiled():
{}


def _expect(name, given, wanted):
    if given != wanted:
        raise ValueError(f"this kernel is for {{name}} = {{wanted}}, not {{given}}")
"""
_RESERVED = {"torch", "_compiled", "_dense", "_device", "_expect", "tuple", *keyword.kwlist}


def with_entry(program: Program, entry: Entry, arguments: Sequence[Any], sizes: Sizes) -> str:
    """The module with `run`, which checks and packs its inputs, and allocates the outputs."""
    compiling = _COMPILING[selected_target().dialect].format(entry.factory)
    head, language, kernels = _LANGUAGE.split(entry.source, maxsplit=1)
    standard = "import functools\n" + "import os\n" * ("os." in compiling)
    imports, body = f"{standard}\n{language}import torch\n", kernels.removeprefix("import torch\n")
    run = "\n    ".join(_Run(program, entry, arguments, dict(sizes)).lines())
    return f"{head}{imports}{body}\n{_HELPERS.format(compiling)}\n\n{run}\n"


class _Run:
    def __init__(
        self, program: Program, entry: Entry, arguments: Sequence[Any], sizes: dict[str, int]
    ) -> None:
        self.program, self.views, self.arguments, self.sizes = (
            program,
            entry.views,
            arguments,
            sizes,
        )
        self.names: list[str] = []
        for param in program.kernel.params:
            name = param.name
            while name in _RESERVED or name in self.names:
                name += "_"
            self.names.append(name)
        self.taken = [at for at in range(len(arguments)) if at not in program.allocated]
        self.tensors = [at for at in self.taken if self.views[at]]

    def lines(self) -> Iterator[str]:
        program, names = self.program, self.names
        yield f"def run({', '.join(names[at] for at in self.taken)}):"
        yield from self.checks()
        yield f"_device = {names[self.tensors[0]]}.device" if self.tensors else '_device = "npu"'
        for at in program.allocated:
            like = self.arguments[at]
            form = f"{tuple(like.shape)}, dtype={like.dtype}"
            yield f"{names[at]} = torch.empty({form}, device=_device)"
        yield "_dense = ["
        yield from (f"    {self.packed(at)}," for at in range(len(names)))
        yield "]"
        yield "_compiled()(*_dense)"
        for at in sorted(written_positions(program.kernel).intersection(self.tensors)):
            name = names[at]
            yield f"if not {name}.is_contiguous():"
            yield f"    {name}.copy_(_dense[{at}].view({name}.dtype).view({name}.shape))"
        if program.outputs:
            yield f"return {', '.join(names[at] for at in program.outputs)}"

    def checks(self) -> Iterator[str]:
        """The launcher passes raw pointers, and would take any tensor."""
        for at in self.taken:
            name, given = self.names[at], self.arguments[at]
            if at in self.tensors:
                form = f"{given.dtype}, {tuple(given.shape)}"
                yield f'_expect("{name}", ({name}.dtype, tuple({name}.shape)), ({form}))'
            elif (size := self.program.kernel.params[at].name) in self.sizes:
                yield f'_expect("{name}", {name}, {self.sizes[size]})'

    def packed(self, at: int) -> str:
        text, view, given = self.names[at], self.views[at], self.arguments[at]
        if view is None:
            return text
        text += ".detach().contiguous()" * (at in self.tensors)
        text += f".view(torch.{view[1]})" * (given.dtype != getattr(torch, view[1]))
        return text + f".view({view[0]})" * (given.shape != view[0])
