"""A search for blocks that store to one element. The kernel vouches for what is not tried."""

from __future__ import annotations

from collections import defaultdict
from math import prod

import numpy as np

from tileops.lower.codes import DEPENDENCE, refuse
from tileops.lower.terms import indices
from tileops.lower.terms.algebra import substitute_all
from tileops.lower.terms.collisions import is_counted, places
from tileops.lower.terms.nodes import Const, Term, Var, free_in
from tileops.lower.terms.program import Store

_BLOCKS_TRIED = 4
_MOST_POINTS = 2**16


class Races:
    def __init__(self, block: Var) -> None:
        self.block = block
        # For each tensor's name, the blocks that have stored to it: what, if constant, and where.
        self.stored: dict[str, list[tuple[int, Term | None, np.ndarray]]] = defaultdict(list)

    def note(self, store: Store, width: int, guard: Term) -> None:
        """A store of `width` elements from its target on."""
        address, name = indices.address(store.target), store.tensor.name
        axes = [*free_in(address, guard) - {self.block}]
        if not is_counted(address) or not is_counted(guard):
            return
        if prod(axis.extent for axis in axes) * width > _MOST_POINTS:
            return
        flag = store.value if isinstance(store.value, Const) else None
        for block in range(min(self.block.extent, _BLOCKS_TRIED)):
            start, holds = substitute_all((address, guard), {self.block: Const(block)})
            own = places(start, holds, axes)[:, None] + np.arange(width)
            for other, value, theirs in self.stored[name]:
                if other != block and not (flag and flag is value) and np.isin(own, theirs).any():
                    message = f"several blocks store to the same place in `{name}`"
                    refuse(DEPENDENCE, message, store.location)
            self.stored[name].append((block, flag, own))
