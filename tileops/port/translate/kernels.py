"""What a script's launch does: lower the kernel, run that, compare it, and have it judged."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tileops import ir, sim
from tileops.diagnostics import Diagnostic, DiagnosticError, Refused
from tileops.frontend.arguments import Sizes
from tileops.frontend.jit import Compiled, Program, Unusable
from tileops.frontend.posing import marked, tensors
from tileops.lang import cache
from tileops.lang.choice import selected_target
from tileops.lang.codes import INTERNAL
from tileops.lang.record import Rehearsal
from tileops.lang.routes import Lowered
from tileops.lang.tensors import written_positions
from tileops.npuir.findings import collecting
from tileops.npuir.mode import Mode
from tileops.ownership import digest
from tileops.port.judge.assess import Assessor
from tileops.port.translate import comparison, journal
from tileops.port.translate.codes import NOT_COMPARED
from tileops.port.translate.entry import with_entry
from tileops.port.translate.profiling import KernelParam, Profiler, TensorSupplyType
from tileops.port.verify.causes import explain
from tileops.port.verify.compare.calls import outline
from tileops.sim.codes import FAILED_ASSERTION

# A script may build the same kernel many times.
_TRANSLATIONS: dict[str, _Translation] = {}


class Translated(Compiled):
    """What mainline's `tilelang.compile` returns."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.adapter, self.out_idx, self.has_run = self, list(program.outputs), False
        self._text = ir.show(program.kernel)

    def __call__(self, *inputs: Any) -> Any:
        if absent := self._unused(inputs):
            return Translated(_without(self.program, absent))(*(x for x in inputs if x is not None))
        # The simulator needs the tensors as they are, not posing.
        with torch._C.DisableTorchFunction(), torch.no_grad():
            return marked(super().__call__(*inputs))

    def _unused(self, inputs: Sequence[Any]) -> set[ir.Node]:
        """A tensor that the kernel never touches may be passed as None."""
        absent: set[ir.Node] = {
            p for p, x in zip(self.program.inputs, inputs, strict=False) if x is None
        }
        buffers = (
            each for each in ir.walk(self.program.kernel.body) if isinstance(each, ir.Buffer)
        )
        return absent if absent and absent.isdisjoint(map(ir.owner, buffers)) else set()

    def launch(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        program, self.has_run = self.program, True
        key = digest(repr((program.function, self._text, program.allocated, sizes)), 12)
        if key not in _TRANSLATIONS:
            _TRANSLATIONS[key] = _Translation(key, program, arguments, sizes)
        _TRANSLATIONS[key].launch(arguments)

    @property
    def params(self) -> list[KernelParam]:
        return [*map(KernelParam.of, self.program.kernel.params)]

    def get_profiler(self, tensor_supply_type: Any = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def get_kernel_source(self, *_options: object, **_more: object) -> str:
        """There is no CUDA, so this is the kernel as it was traced."""
        return self._text

    get_host_source = get_kernel_source
    kernel_source = property(get_kernel_source)

    def show_source(self, *_which: object, **_more: object) -> None:
        print(self._text)


class Untraced(Unusable):
    """A kernel that could not be traced is refused whatever the script makes of the error."""

    def __call__(self, *inputs: Any) -> Any:
        found, code = self.refusal.diagnostic, inspect.unwrap(self.function).__code__
        place, shown = f"{code.co_filename}:{code.co_firstlineno}", [*map(outline, tensors(inputs))]
        facts = {"function": code.co_name, "original": place, "inputs": shown, "busy": False}
        journal.note(digest(str(found), 12), (found,), **facts)
        raise self.refusal

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self()


def _without(program: Program, absent: set[ir.Node]) -> Program:
    old = program.kernel.params
    kept = [param for param in old if param not in absent]
    outputs, scratch = (
        tuple(kept.index(old[at]) for at in each) for each in (program.outputs, program.scratch)
    )
    return Program(replace(program.kernel, params=tuple(kept)), outputs, program.factory, scratch)


class _Translation:
    """One kernel at one set of sizes."""

    def __init__(self, key: str, program: Program, arguments: Sequence[Any], sizes: Sizes) -> None:
        self.key, self.program = key, program
        self._lowered: Lowered | None = None
        # The digest of the last launch's arguments, and what it wrote.
        self._last: tuple[str, dict[int, torch.Tensor]] = "", {}
        place, taken = (
            program.kernel.location,
            [x for at, x in enumerate(arguments) if at not in program.allocated],
        )
        shown = [*map(outline, tensors(taken))]
        journal.note(key, function=program.function, original=str(place), inputs=shown, busy=True)
        try:
            entry = cache.fetch(program, selected_target(), dict(sizes))
            # Whether every element is written is the original's affair, and the comparison's.
            self._lowered = Lowered(replace(program, outputs=()), entry)
        except Exception as error:
            journal.note(key, (found := self._explained(error),))
            print(f"{found}\n  The script goes on with the GPU original.", file=sys.stderr)
        else:
            self._judge(entry, arguments, sizes)

    def _explained(self, error: Exception) -> Diagnostic:
        found, place = explain(error, INTERNAL), self.program.kernel.location
        return (
            found
            if isinstance(error, DiagnosticError)
            else replace(found, file=place.file, line=place.line)
        )

    def _judge(self, entry: cache.Entry, arguments: Sequence[Any], sizes: Sizes) -> None:
        rehearsal = Rehearsal()
        rehearsal.note(self.program.function, self.program, Mode.DEVELOPER, arguments, sizes)
        assessed = Assessor(judged=True).assess(rehearsal)
        found = [
            Diagnostic(**each) for facts in assessed.kernels for each in facts.pop("diagnostics")
        ]
        source = with_entry(self.program, entry, arguments, sizes)
        # The file has more imports than the text that was judged.
        shift = _first_kernel_line(source) - _first_kernel_line(entry.source)
        facts = {"kernels": assessed.kernels, "cached": str(entry.path), "shift": shift}
        journal.note(self.key, found, source=source, **facts)

    def launch(self, arguments: Sequence[Any]) -> None:
        """A benchmark's loop repeats one launch, whose result is then known."""
        if (seen := _fingerprint(arguments)) == self._last[0]:
            for at, result in self._last[1].items():
                arguments[at].copy_(result)
            return
        journal.note(self.key, busy=True)
        try:
            self._run(arguments)
        except Exception as error:
            journal.note(self.key, (found := self._explained(error),))
            raise Refused(found) from None
        finally:
            journal.note(self.key, busy=False)
        self._last = (
            seen,
            {at: arguments[at].clone() for at in written_positions(self.program.kernel)},
        )

    def _run(self, arguments: Sequence[Any]) -> None:
        kernel = self.program.kernel
        if self._lowered is None:
            sim.run(kernel, arguments)
            return
        before = comparison.snapshot(arguments)
        with collecting() as findings:
            self._lowered.launch(arguments)
        found = self._compared(before, arguments)
        compared = all(each.code != NOT_COMPARED.code for each in found)
        journal.note(self.key, [*findings, *found], compared=compared)

    def _compared(self, before: Sequence[Any], after: Sequence[Any]) -> list[Diagnostic]:
        kernel = self.program.kernel
        why = "it draws random numbers"
        if not any(isinstance(node, ir.TileOp) and node.op == "random" for node in ir.walk(kernel)):
            try:
                return [*comparison.differences(kernel, before, after, self.program.scratch)]
            except DiagnosticError as error:
                if error.diagnostic.code == FAILED_ASSERTION.code:
                    raise
                why = error.diagnostic.message
        place = kernel.location
        return [NOT_COMPARED.at(f"not compared with the original: {why}", place.file, place.line)]


def _first_kernel_line(source: str) -> int:
    return source.partition("@tilelang.jit")[0].count("\n")


def _fingerprint(arguments: Iterable[Any]) -> str:
    hashed = hashlib.sha1(usedforsecurity=False)
    memories: dict[int, int] = {}
    for each in arguments:
        if isinstance(each, torch.Tensor):
            memory = memories.setdefault(each.untyped_storage().data_ptr(), len(memories))
            hashed.update(each.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
            each = memory, each.storage_offset(), each.stride()
        hashed.update(repr(each).encode())
    return hashed.hexdigest()
