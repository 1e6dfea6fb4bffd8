"""The outline that all emitted text has: a module of jit functions, each around one `main`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .scalars import indented


def module(title: str, language: str, preamble: Iterable[str], *functions: Iterable[str]) -> str:
    head = [f'"""{title}"""', "", "import tilelang", f"import {language} as T", *preamble]
    return "\n\n\n".join(map("\n".join, (head, *functions))) + "\n"


def jit_function(decorator: str, name: str, body: Iterable[str]) -> list[str]:
    return [decorator, f"def {name}():", *indented(body)]


def prim_func(parameters: Iterable[str], opening: str, work: Iterable[str]) -> list[str]:
    main = ["def main(", *indented(parameters), "):", *indented([opening, *indented(work)])]
    return ["@T.prim_func", *main, "", "return main"]


def parameter(name: str, dtype: str, axes: Sequence[int | str] | None) -> str:
    """A scalar has no axes."""
    if axes is None:
        return f"{name}: T.{dtype},"
    return f'{name}: T.Tensor(({", ".join(map(str, axes))}{"," * (len(axes) == 1)}), "{dtype}"),'
