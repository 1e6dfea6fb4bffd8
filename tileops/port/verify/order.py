"""The order in which operators go to a device whose time is short."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tileops.catalog.ported import Meta
from tileops.catalog.results import Results
from tileops.ownership import read

_CALL = re.compile(r"\bT\.(\w+)\(")


@dataclass(frozen=True)
class _Prospect:
    meta: Meta
    # Its family, and the calls in its kernels.
    teaches: set[str]
    # The length of its kernels, which their time to lower and to compile grows with.
    cost: int
    is_known_to_fail: bool


def most_informative_first(results: Results, metas: Sequence[Meta]) -> list[Meta]:
    """Next is always the one that adds most to what has been tried, for its cost.

    Once all has been tried, the rest go by cost. Those that fail with no device go last.
    """
    waiting = [_prospect(results, meta) for meta in metas]
    tried: set[str] = set()
    ordered = []
    while waiting:
        best = min(
            waiting, key=lambda p: (p.is_known_to_fail, -len(p.teaches - tried) / p.cost, p.cost)
        )
        waiting.remove(best)
        tried |= best.teaches
        ordered.append(best.meta)
    return ordered


def _prospect(results: Results, meta: Meta) -> _Prospect:
    """From its GPU kernels, and the lowered ones too if `lower` has recorded them."""
    known = {stage: each for stage, each in results.of(meta.op_name).items() if not each.stale}
    judged = known.get("compiler-checked")
    lowered = (
        [each.get("source", "") for each in judged.details.get("kernels", ())] if judged else []
    )
    text = "".join([read(results.root / meta.extracted_file) or "", *lowered])
    failed = any(each.passed is False for stage, each in known.items() if stage != "on-device")
    return _Prospect(meta, {meta.family, *_CALL.findall(text)}, len(text) + 1, failed)
