"""Which versions of torch, torch-npu, CANN and the fork go together."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tileops.diagnostics import Diagnostic
from tileops.port.verify.codes import MISMATCHED, UNTRIED

# From torch-npu's own README: the CANN that each of these releases was made for.
_LEAST_CANN = {(2, 6): "8.2", (2, 7): "8.3", (2, 8): "8.3", (2, 15): "9.3"}
# From the fork's installation guide and its Dockerfile.
_FORKS_TORCH, _FORKS_CANN = ((2, 6), (2, 7)), (8, 5)


def torch_npu_for(torch: str) -> str:
    """The requirement that leaves this torch in place."""
    return f'"torch-npu=={_public(torch)}.*"'


def mismatches(versions: Mapping[str, str | None]) -> Iterator[Diagnostic]:
    """`versions` are those of `toolchain.versions`."""
    torch, adapter, cann = (versions[name] or "" for name in ("torch", "torch-npu", "CANN"))
    if not adapter:
        return
    if torch and _release(torch) != _release(adapter):
        found = MISMATCHED.at(f"torch-npu {adapter} is not made for torch {torch}.")
        pairs = f"torch=={_public(adapter)}, or else {torch_npu_for(torch)}"
        yield replace(found, remedy=f"Install {pairs}.")
    known = (least for release, least in _LEAST_CANN.items() if release <= _release(adapter))
    least = max(known, key=_release, default="0")
    if () < _release(cann) < _release(least):
        yield UNTRIED.at(f"torch-npu {adapter} is made for CANN {least} or later, not {cann}.")
    if versions["tilelang"] and _release(adapter) not in _FORKS_TORCH:
        yield UNTRIED.at(f"the fork is not tested with torch-npu {adapter}.")
    if versions["tilelang"] and _release(cann) not in ((), _FORKS_CANN):
        yield UNTRIED.at(f"the fork is not tested with CANN {cann}.")


def _public(version: str) -> str:
    return re.split(r"\+|\.post|\.dev|[a-z]", version)[0]


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
