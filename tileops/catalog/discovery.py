"""Finding implementations from Python."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from tileops.catalog.heuristics import Heuristic, ranked
from tileops.catalog.implementation import Arguments, Implementation, Metadata, OpCaller
from tileops.catalog.providers import importable_project, provided, provider_names, signature_of
from tileops.npuir.targets import TargetSoc

Args = Arguments | Mapping[str, Any] | str | None
MetadataFilter = Callable[[Metadata], bool] | None


class Manifest:
    """A collection of implementations, which can be filtered again."""

    def __init__(self, implementations: Iterable[Implementation] = ()) -> None:
        self._implementations = dict.fromkeys(implementations)

    def add(self, implementations: Iterable[Implementation]) -> None:
        """Take in more. One that is already here stays where it is."""
        self._implementations |= dict.fromkeys(implementations)

    def __iter__(self) -> Iterator[Implementation]:
        return iter(self._implementations)

    def __len__(self) -> int:
        return len(self._implementations)

    def get_operators(
        self,
        args: Args = None,
        metadata_filter: MetadataFilter = None,
        target: TargetSoc | str | None = None,
        providers: Collection[str] | None = None,
        heuristic: Heuristic | None = None,
        limit: int | None = None,
    ) -> list[Implementation]:
        """As the function of this name, among this collection."""
        _check_limit(limit)
        arguments = _arguments(args)
        chip = None if target is None else TargetSoc.parse(target)
        names = _providers(providers, {found.metadata.provider for found in self})
        matches = [
            found.with_params(**arguments.params) if arguments.params else found
            for found in self
            if found.metadata.provider in names
            if chip is None or found.metadata.target.is_portable_to(chip)
            if arguments.suit(found.metadata)
            if metadata_filter is None or metadata_filter(found.metadata)
        ]
        return (ranked(heuristic, matches, arguments) if heuristic else matches)[:limit]


def get_operators(
    args: Args = None,
    metadata_filter: MetadataFilter = None,
    target: TargetSoc | str | None = None,
    providers: Collection[str] | None = None,
    heuristic: Heuristic | None = None,
    limit: int | None = None,
) -> list[Implementation]:
    """The implementations that meet every condition given.

    Args:
        args: The call to be served: `Arguments`, a mapping of its fields, or an operator's name.
        metadata_filter: Keeps the implementations for whose `Metadata` it is true.
        target: A chip or a family of chips that they must run on.
        providers: The providers to ask. By default all are.
        heuristic: Ranks the matches, best first, and may prune them.
        limit: The most to return, after ranking.
    """
    _check_limit(limit)
    chip = None if target is None else TargetSoc.parse(target)
    everything = Manifest(provided(_providers(providers), chip))
    return everything.get_operators(args, metadata_filter, target, None, heuristic, limit)


def get_op(name: str, **params: Any) -> Callable[..., Any]:
    """A ported operator as a function of tensors, with `params` bound.

    It runs the kernels that the op class would: integrated ones first, subject to TILEOPS_KERNELS.
    """
    operators = importable_project().operators
    if name not in operators:
        close = difflib.get_close_matches(name, operators)
        hint = f" Did you mean {', '.join(close)}?" if close else ""
        raise LookupError(f"The project has no operator {name!r}.{hint}")
    return functools.partial(OpCaller(operators[name].meta, signature_of(name), None), **params)


def _arguments(args: Args) -> Arguments:
    if isinstance(args, Mapping):
        return Arguments(**args)
    if args is None or isinstance(args, str):
        return Arguments(args)
    if not isinstance(args, Arguments):
        raise TypeError(f"args must be Arguments, a mapping or a name, not {type(args).__name__}")
    return args


def _providers(asked: Collection[str] | None, present: Collection[str] = ()) -> list[str]:
    known = list(dict.fromkeys([*provider_names(), *present]))
    names = known if asked is None else [asked] if isinstance(asked, str) else list(asked)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no provider {unknown[0]!r}, only {', '.join(known)}")
    return names


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
