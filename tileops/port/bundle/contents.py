"""What a bundle holds, and its file."""

from __future__ import annotations

import json
import uuid
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tileops.diagnostics import BadInput
from tileops.frontend.arguments import poisoned
from tileops.frontend.jit import Program
from tileops.lang.cache import Entry
from tileops.lang.routes import Lowered
from tileops.npuir.mode import Mode
from tileops.ownership import digest
from tileops.port.bundle import traces
from tileops.port.bundle.codes import BAD_BUNDLE
from tileops.port.bundle.vetting import vetted
from tileops.sim.numeric import TORCH

FORMAT = 1
# Larger inputs are not kept, and a replay draws others from the seed.
MOST_BYTES = 64 << 20
SEED = 0

Tensors = dict[int, torch.Tensor]


@dataclass
class Bundle:
    """One launch of a lowered kernel. Tensors are on the CPU, by their argument's position."""

    # The operator, the case, what went wrong, the chip and the versions.
    facts: dict[str, Any]
    original: Program
    entry: Entry
    # A number, or a tensor's shape and dtype.
    parameters: list[Any]
    # Empty if they were too large.
    inputs: Tensors
    # What the launch wrote, on the `device` and in the `simulator`, as far as that is known.
    results: dict[str, Tensors] = field(default_factory=dict)
    log: str = ""

    @classmethod
    def of(
        cls, facts: dict[str, Any], program: Program, entry: Entry, arguments: Sequence[Any]
    ) -> Bundle:
        tensors = {at: x for at, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        parameters = [
            [list(x.shape), str(x.dtype).removeprefix("torch.")] if at in tensors else _plain(x)
            for at, x in enumerate(arguments)
        ]
        is_small = sum(x.nbytes for x in tensors.values()) <= MOST_BYTES
        # A fresh output holds whatever was in memory before.
        kept = (at for at in tensors if is_small and at not in program.allocated)
        inputs = {at: tensors[at].detach().to("cpu", copy=True) for at in kept}
        return cls(facts | {"seed": None if is_small else SEED}, program, entry, parameters, inputs)

    def lowered(self) -> Lowered:
        source = vetted(self.entry.source, self.entry.factory)
        return Lowered(self.original, replace(self.entry, source=source))

    def arguments(self) -> list[Any]:
        generator = torch.Generator().manual_seed(self.facts["seed"] or 0)

        def argument(at: int, parameter: Any) -> Any:
            if at in self.inputs:
                return self.inputs[at].clone()
            if not isinstance(parameter, list):
                return parameter
            # Zero is the one integer that is a valid index, count and offset.
            tensor = torch.zeros(parameter[0], dtype=TORCH[parameter[1]])
            if at in self.original.outputs:
                return poisoned(tensor)
            return tensor.normal_(generator=generator) if tensor.is_floating_point() else tensor

        return [argument(*each) for each in enumerate(self.parameters)]

    def write(self, file: Path, compression: int = zipfile.ZIP_STORED) -> None:
        """At once, since the process may be killed. Equal bundles make equal files."""
        entry = self.entry
        call = {
            "parameters": self.parameters,
            "outputs": self.original.outputs,
            "scratch": self.original.scratch,
            **{name: getattr(entry, name) for name in ("factory", "views", "sizes")},
            "mode": entry.mode.value,
        }
        texts = {
            "bundle.json": json.dumps({"format": FORMAT, **self.facts, "call": call}, indent=2),
            "kernel.py": entry.source,
            "original.json": json.dumps(traces.encoded(self.original.kernel)),
            "compiler.log": self.log,
        }
        draft = file.with_name(f"{uuid.uuid4().hex}.tmp")
        with zipfile.ZipFile(draft, "w") as archive:
            for name, text in texts.items():
                archive.writestr(zipfile.ZipInfo(name), text.encode(errors="replace"), compression)
            for folder, tensors in {"inputs": self.inputs, **self.results}.items():
                for at, tensor in tensors.items():
                    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
                    data = dense.view(torch.uint8).numpy().tobytes()
                    archive.writestr(zipfile.ZipInfo(f"{folder}/{at}.bin"), data, compression)
        draft.replace(file)

    @classmethod
    def read(cls, file: Path) -> Bundle:
        try:
            with zipfile.ZipFile(file) as archive:
                return cls._from(archive)
        except _DAMAGE as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise BadInput(BAD_BUNDLE.at(f"cannot replay this: {reason}.", file)) from error

    @classmethod
    def _from(cls, archive: zipfile.ZipFile) -> Bundle:
        facts = json.loads(archive.read("bundle.json"))
        if (found := facts.pop("format")) != FORMAT:
            raise ValueError(f"its format is {found}, not {FORMAT}")
        if missing := _FACTS - facts.keys():
            raise KeyError(min(missing))
        call, source = facts.pop("call"), archive.read("kernel.py").decode("utf-8-sig")
        vetted(source, call["factory"])
        views = tuple(view and (tuple(view[0]), view[1]) for view in call["views"])
        path = Path(f"kernel_{digest(source, 12)}.py")
        entry = Entry(
            path, source, call["factory"], Mode(call["mode"]), views, (), tuple(call["sizes"])
        )
        kernel = traces.decoded(json.loads(archive.read("original.json")))
        folders: dict[str, Tensors] = {}
        for name in (name for name in archive.namelist() if name.endswith(".bin")):
            folder, at = name.removesuffix(".bin").split("/")
            shape, dtype = call["parameters"][int(at)]
            octets = torch.from_numpy(np.frombuffer(archive.read(name), np.uint8).copy())
            folders.setdefault(folder, {})[int(at)] = octets.view(TORCH[dtype]).view(shape)
        original = Program(kernel, tuple(call["outputs"]), scratch=tuple(call["scratch"]))
        inputs = folders.pop("inputs", {})
        log = archive.read("compiler.log").decode(errors="replace")
        return cls(facts, original, entry, call["parameters"], inputs, folders, log)


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


_FACTS = {"case", "chip", "versions", "seed", "finished"}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, SyntaxError),
    *(LookupError, TypeError, ValueError, AttributeError, RuntimeError),
)
