"""Which calls of a GPU kernel an npuir file serves, as its `SERVES` says.

A call is known by its values: those that the jit function closes over, those that it is passed,
and its inputs' shapes. Hosts get a copy of this module, so it needs nothing but torch.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from types import CellType, CodeType
from typing import Any

import torch

FORMAT = 1
# In place of a number, where a file serves every count of rows: `<n>`, or `4*<n>`.
COUNT = "<n>"
# In place of any value. A name that is left out has the same effect.
ANY = "<any>"
INPUTS = "(inputs)"

Values = dict[str, Any]

_PLAIN = (bool, int, str, type(None))
_OWN_CODE = ("tileops.kernels.", "tileops.ops.")
_OF_COUNT = re.compile(rf"(?:(\d+)\*)?{COUNT}")


@dataclasses.dataclass(frozen=True)
class Serves:
    """`factory()` gives a kernel that takes all of the GPU's tensors, and then `sizes`."""

    function: str
    factory: str
    calls: Sequence[Values]
    # The shape and dtype in which it takes each argument, or None for a number.
    views: Sequence[Any]
    # By their positions: what the caller allocates and gets back, and the inputs that change.
    outputs: Mapping[int, Any]
    written: Sequence[int]
    sizes: Sequence[Any] = ()
    # The largest count that it serves, if its calls have one.
    most: int = 0
    format: int = FORMAT

    @classmethod
    def of(cls, text: str) -> Serves | None:
        """None if the file does not say. It raises ValueError if it says something else."""
        for node in ast.parse(text).body:
            match node:
                case ast.Assign([ast.Name("SERVES")], value):
                    try:
                        found = cls(**ast.literal_eval(value))
                    except TypeError as error:
                        raise ValueError(str(error)) from None
                    if found.format != FORMAT:
                        raise ValueError(f"format {found.format} is not {FORMAT}")
                    return found
        return None

    def text(self) -> str:
        fields = {name: repr(value) for name, value in vars(self).items() if value not in ((), 0)}
        fields["calls"] = "[" + "".join(f"\n        {call!r}," for call in self.calls) + "\n    ]"
        lines = "".join(f"    {name!r}: {value},\n" for name, value in fields.items())
        return f"SERVES = {{\n{lines}}}\n"

    def fitted(self, call: Values) -> Serves | None:
        """With the count filled in, or None if this is none of its calls."""
        for pattern in self.calls:
            counts: set[int] = set()
            fits = all(key in call and _fits(pattern[key], call[key], counts) for key in pattern)
            if fits and len(counts) <= 1 and all(0 < count <= self.most for count in counts):
                layout = {name: getattr(self, name) for name in ("views", "outputs", "sizes")}
                return dataclasses.replace(self, **_filled(layout, max(counts, default=0)))
        return None


def values(function: Any, arguments: Mapping[str, Any], inputs: Iterable[Any]) -> Values:
    """It raises TypeError for a call that cannot be told from others."""
    given = {**closed_over(function), **arguments}
    # A factory may define one jit function or another, by what neither of them closes over.
    code = {"(source)": digest(_source(function.__code__))[:8], INPUTS: list(inputs)}
    return {name: _described(value) for name, value in given.items()} | code


def form(argument: Any) -> Any:
    """An input, as `values` takes it. An integer may be a size, but a float is only passed on."""
    if isinstance(argument, torch.Tensor):
        return [str(argument.dtype).removeprefix("torch."), *argument.shape]
    return ANY if isinstance(argument, float) else argument


def closed_over(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _fits(pattern: Any, value: Any, counts: set[int]) -> bool:
    if isinstance(pattern, str) and (match := _OF_COUNT.fullmatch(pattern)) and type(value) is int:
        count, rest = divmod(value, int(match[1] or 1))
        counts.add(count)
        return not rest
    if isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
        return all(_fits(*pair, counts) for pair in zip(pattern, value, strict=True))
    return pattern in (ANY, value)


def _filled(layout: Any, count: int) -> Any:
    if isinstance(layout, dict):
        return {key: _filled(value, count) for key, value in layout.items()}
    if isinstance(layout, list | tuple):
        return tuple(_filled(each, count) for each in layout)
    if isinstance(layout, str) and (match := _OF_COUNT.fullmatch(layout)):
        return int(match[1] or 1) * count
    return layout


def _described(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A literal that is equal only for equal values, in any process and under any TileLang."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float | torch.dtype | enum.Enum):
        return repr(value)  # No literal is infinite, and 0.0 equals -0.0.
    if id(value) in within:
        return f"^{within.index(id(value))}"
    inside = functools.partial(_described, within=(*within, id(value)))
    if isinstance(value, tuple | list | dict):
        return list(map(inside, value.items() if isinstance(value, dict) else value))
    if inspect.ismethod(value):
        return inside([value.__func__, value.__self__])
    # A macro or a cache keeps the function that it was made from.
    code = inspect.unwrap(value.func if type(value).__name__.endswith("Macro") else value)
    if str(getattr(code, "__module__", "")).startswith(_OWN_CODE):
        if inspect.isfunction(code):
            # Lambdas share a name, and so do functions in the two branches of an `if`.
            parts = [closed_over(code), code.__defaults__, code.__kwdefaults__]
            return f"{code.__name__}:{digest(_source(code.__code__) + repr(inside(parts)))[:8]}"
        if inspect.isclass(code):
            return code.__qualname__
        if dataclasses.is_dataclass(code):
            return inside([type(code), vars(code)])
    raise TypeError(f"it depends on a {type(value).__name__}")


@functools.cache
def _source(code: CodeType) -> str:
    return inspect.getsource(code)
