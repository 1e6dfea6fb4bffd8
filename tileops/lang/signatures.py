"""How an integrated function's parameters may differ from the GPU function's."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from inspect import BoundArguments, Parameter, Signature
from typing import Any

_THREAD_MODEL = re.compile(r"(\w+_)?(threads|npt|num_per_thread)(_\w+)?")
_TILING = re.compile(r"(\w+_)?(block|tile|stages|strategy|rasteration)(_\w+)?")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_back_end(name: str) -> bool:
    """Whether a parameter says how to compute, and not what."""
    return bool(_THREAD_MODEL.fullmatch(name) or _TILING.fullmatch(name))


def mismatch(original: Signature, new: Signature) -> str | None:
    """Why `new` cannot be called with the arguments of `original`, if it cannot."""
    threaded = any(map(_THREAD_MODEL.fullmatch, original.parameters))
    for name, parameter in new.parameters.items():
        supplied = name in original.parameters or (name == "block_size" and threaded)
        if not supplied and _is_required(parameter):
            return f"needs `{name}`, which the GPU function does not take"
    for name, parameter in original.parameters.items():
        if name not in new.parameters and _is_required(parameter) and not is_back_end(name):
            return f"lacks the GPU function's parameter `{name}`"
    return None


def ignored(call: BoundArguments, new: Signature) -> list[str]:
    """The parameters that `new` lacks, and to which this call gives a value that may matter."""
    return [
        name
        for name, value in call.arguments.items()
        if name not in new.parameters
        and not is_back_end(name)
        and value != call.signature.parameters[name].default
    ]


def translated(given: Mapping[str, Any], new: Signature) -> dict[str, Any]:
    """The keyword arguments for `new`, out of all the arguments of the GPU function."""
    keywords = {name: value for name, value in given.items() if name in new.parameters}
    block = new.parameters.get("block_size")
    if block and _is_required(block) and block.name not in keywords:
        factors = (value for name, value in given.items() if _THREAD_MODEL.fullmatch(name))
        keywords[block.name] = math.prod(factors)
    return keywords


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
