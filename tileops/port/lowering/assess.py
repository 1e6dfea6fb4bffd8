"""Lower one captured launch, and gather what can be said about it without running it."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tileops import hivm, ir
from tileops.diagnostics import Diagnostic
from tileops.hivm.codes import NOT_RENDERED
from tileops.lang import cache, routes
from tileops.lang.choice import selected_target
from tileops.lang.codes import INTERNAL
from tileops.lang.jit import Program
from tileops.lower import lower
from tileops.npuir.lint import lint
from tileops.npuir.mode import Mode
from tileops.port.lowering.traffic import global_bytes
from tileops.port.verify.causes import explain, relative


@dataclass(frozen=True)
class Call:
    """A launch without its tensors."""

    program: Program
    mode: Mode
    sizes: tuple[tuple[str, int], ...]
    # For each parameter, the number that was passed, or None for a tensor.
    numbers: tuple[Any, ...]

    @classmethod
    def of(cls, program: Program, arguments: routes.Arguments) -> Call:
        sizes = routes.dynamic_sizes(program.kernel, arguments)
        passed = zip(program.kernel.params, arguments, strict=True)
        numbers = tuple(value if isinstance(p, ir.Var) else None for p, value in passed)
        return cls(program, Mode.current(), tuple(sizes.items()), numbers)

    def values(self, kernel: ir.Kernel) -> dict[str, Any]:
        """The dynamic sizes and scalars, by their names in this form of the kernel."""
        passed = zip(kernel.params, self.numbers, strict=True)
        scalars = {param.name: number for param, number in passed if number is not None}
        return {**dict(self.sizes), **scalars}

    def counted_bytes(self, kernel: ir.Kernel) -> int:
        return global_bytes(kernel, self.values(kernel))


class Assessor:
    def __init__(self, judged: bool) -> None:
        self.judged = judged
        self.assess = functools.cache(self._assess)

    def _assess(self, call: Call) -> dict[str, Any]:
        program = call.program
        integrated = program.kernel.dialect != "gpu"
        facts: dict[str, Any] = {
            "function": routes.function_of(program),
            "provider": "integrated" if integrated else "lowered",
        }
        try:
            found = self._integrated(call, facts) if integrated else self._lowered(call, facts)
        except Exception as error:
            found = [explain(error, INTERNAL)]
        return {**facts, "diagnostics": [asdict(relative(each)) for each in found]}

    def _integrated(self, call: Call, facts: dict[str, Any]) -> list[Diagnostic]:
        kernel = call.program.kernel
        path = Path(kernel.location.file)
        facts |= {"file": str(path), "source": path.read_text("utf-8", "replace")}
        return self._judge(call, kernel, call.mode, facts) if self.judged else []

    def _lowered(self, call: Call, facts: dict[str, Any]) -> list[Diagnostic]:
        program = call.program
        entry = cache.fetch(
            program.kernel, selected_target(), dict(call.sizes), routes.package_of(program)
        )
        facts |= {"file": str(entry.path), "source": entry.source}
        if not self.judged:
            return []
        # The text is what runs, so the text is what is judged.
        kernel = routes.compile_entry(entry).program.kernel
        found = self._judge(call, kernel, Mode.DEVELOPER, facts)
        if facts["scalar_loops"] != 0:
            # Only the lowering knows which line of the GPU kernel a scalar loop is for.
            found += lower(program.kernel, selected_target(), dict(call.sizes)).scalar_loops
        return found

    def _judge(
        self, call: Call, kernel: ir.Kernel, mode: Mode, facts: dict[str, Any]
    ) -> list[Diagnostic]:
        target = selected_target()
        verdict = hivm.check(kernel, target, mode)
        facts |= {name: value for name, value in vars(verdict).items() if name != "diagnostics"}
        vector = all(each.code != NOT_RENDERED.code for each in verdict.diagnostics)
        facts["counted_bytes"] = call.counted_bytes(kernel) if vector else None
        return [*lint(kernel, mode, target), *verdict.diagnostics]
