"""Writes down each launch of a case before it is made, since the process may not outlive it."""

from __future__ import annotations

import functools
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tileops.device import get_device_backend
from tileops.frontend.arguments import Sizes
from tileops.lang.choice import selected_target
from tileops.lang.routes import Lowered
from tileops.lang.tensors import written_positions
from tileops.npuir.toolchain import installed_version, versions
from tileops.port.bundle.contents import Bundle

# Fewer than a benchmark's warm-ups, so that no timed launch is held up.
_OF_EACH_KERNEL = 3
# Each later launch takes the place of the one before.
_MOST_KEPT = 32

# What the fork printed as it compiled each kernel, which may have been in an earlier case.
_logs: dict[Path, io.StringIO] = defaultdict(io.StringIO)


class Recorder:
    """A watcher of launches. It leaves `0.zip`, `1.zip` and so on in `folder`."""

    def __init__(self, folder: Path, case: str) -> None:
        self._folder, self._case = folder, case
        self._launches: Counter[Path] = Counter()
        self._kept = 0

    def __call__(self, lowered: Lowered, arguments: Sequence[Any], sizes: Sizes) -> None:
        entry = lowered.entry
        self._launches[entry.path] += 1
        if self._launches[entry.path] > _OF_EACH_KERNEL:
            lowered.launch(arguments)
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        file, log = self._folder / f"{min(self._kept, _MOST_KEPT)}.zip", _logs[entry.path]
        self._kept += 1
        facts = {"case": self._case, "function": lowered.program.function, "finished": False}
        bundle = Bundle.of(facts | _machine(), lowered.program, entry, arguments)

        def save(ending: str = "") -> None:
            bundle.log = log.getvalue() + ending
            bundle.write(file)

        try:
            if not lowered.is_loaded:
                save()
                with redirect_stdout(log):
                    lowered.load(arguments)
            save()
            lowered.launch(arguments)
            get_device_backend().synchronize()
        except Exception as error:
            save(f"{type(error).__name__}: {error}\n")
            raise
        bundle.facts["finished"] = True
        if bundle.facts["seed"] is None:
            written = written_positions(lowered.program.kernel)
            bundle.results["device"] = {at: arguments[at].detach().cpu() for at in written}
        save()


@functools.cache
def _machine() -> dict[str, Any]:
    ours = {"tileops-port": installed_version("tileops-port")}
    return {"chip": selected_target().name, "versions": ours | versions()}
