"""A faulty kernel that trips one check, and its twin, one edit away, that does not."""

import contextlib
from dataclasses import dataclass, field

from tests.npuir.kernels import build, ramps, source
from tileops.diagnostics import Refused
from tileops.npuir.findings import collecting
from tileops.npuir.lint import lint
from tileops.npuir.mode import Mode

TENSORS = "x:float32[4,16] y:float32[4,16]"
TILES = (
    "a:float32[4,16] b:float32[4,16] c:float32[4,16] column:float32[4,1] mask:bool[4,16] "
    "half:float16[4,16] whole:int32[4,16]"
)


@dataclass
class Twins:
    """`body` turns `a`, loaded from `x`, into `b`, stored to `y`. `#!` marks the faulty line."""

    code: str
    severity: str
    found_by: str
    body: str
    fault: str
    repair: str
    options: dict = field(default_factory=dict)

    def text(self):
        options = {"tensors": TENSORS, "tiles": TILES, **self.options}
        expert = options.pop("expert", False)
        options.pop("at", None)
        lines = [line[8:] for line in self.body.strip("\n").splitlines()]
        body = "\n".join(lines) if "\n" in self.body else self.body + "  #!"
        if options.pop("wrapped", True):
            body = f"T.copy(x, a)\n{body}\nT.copy(b, y)"
        return source(body, **{"allocator": "alloc_ub" if expert else "alloc_shared", **options})

    def findings(self, folder, text):
        mode = Mode.EXPERT if self.options.get("expert") else Mode.DEVELOPER
        with collecting(keep_going=True) as found:
            try:
                kernel = build(folder, text, mode)
            except Refused as refusal:
                return [refusal.diagnostic], [refusal.diagnostic]
            with contextlib.suppress(Refused):
                kernel(*ramps(kernel))
        return lint(kernel.kernel, mode, outputs=kernel.outputs), list(found)


def error(code, *case, found_by="lint", **options):
    return Twins(code, "error", found_by, *case, options)


def warning(code, *case, found_by="lint", **options):
    return Twins(code, "warning", found_by, *case, options)
