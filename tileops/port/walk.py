"""Walks over graphs that are given by a function from a node to its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """The roots and all that they reach, nearest first. It goes only as far as it is read."""
    order = list(dict.fromkeys(roots))
    seen = set(order)
    for node in order:
        yield node
        for neighbour in edges(node):
            if neighbour not in seen:
                seen.add(neighbour)
                order.append(neighbour)


def dependency_order(roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Each node after those it points to, and otherwise as given. Cycles are cut."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(edges(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order
