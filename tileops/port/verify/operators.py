"""Reach a ported operator's class, and its first call, in a process that imports the project."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

from tileops.catalog.ported import Meta


def operator_class(meta: Meta) -> type:
    return pkgutil.resolve_name(f"tileops.ops.{meta.family}.{meta.op_slug}:{meta.op_class_name}")


def family_packages(meta: Meta) -> list[str]:
    """Each imports all of the family's operators, which takes longer than many a task."""
    return [f"tileops.kernels.{meta.family}", f"tileops.ops.{meta.family}"]


class _Called(BaseException):
    """Not an `Exception`, which a test or a benchmark might catch."""


@contextmanager
def until_first_call(
    op_class: type, handle: Callable[[Any, functools.partial[Any]], object]
) -> Iterator[None]:
    """End the block at the operator's first call, whether by `__call__` or by `forward`.

    `handle` gets the instance and the call, which is made only if `handle` makes it.
    """
    is_handling = False

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(operator: Any, *arguments: Any, **keywords: Any) -> Any:
            nonlocal is_handling
            if is_handling:
                return method(operator, *arguments, **keywords)
            is_handling = True
            handle(operator, functools.partial(method.__get__(operator), *arguments, **keywords))
            raise _Called

        return call

    with ExitStack() as stack, suppress(_Called):
        for name in ("__call__", "forward"):
            stack.enter_context(mock.patch.object(op_class, name, watched(getattr(op_class, name))))
        yield
