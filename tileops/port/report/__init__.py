"""The project's report, as one self-contained HTML page and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from tileops.catalog.standing import Standing, few
from tileops.port.report.content import gather

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


class _Markdown(str):
    """Text that is already Markdown, and is not escaped again."""


def render(root: Path, operators: Sequence[Standing]) -> dict[str, str]:
    """The report's files, by name."""
    content = gather(root, operators)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"code": _code, "fenced": _fenced, "few": few, "figure": _figure}
    formats = {
        "report.html": environment.overlay(autoescape=True),
        "report.md": environment.overlay(finalize=_as_text),
    }
    return {
        name: form.get_template(f"{name}.jinja").render(content) for name, form in formats.items()
    }


def _figure(value: float | None) -> str:
    """A verdict's field, which is unknown if the compiler did not run."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


def _as_text(value: object) -> str:
    if isinstance(value, _Markdown):
        return value
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))


def _code(text: str) -> _Markdown:
    """A code span that is safe in a table's cell."""
    fence, line = _fence(text, 1), " ".join(text.split()).replace("|", r"\|")
    return _Markdown(f"{fence} {line} {fence}" if "`" in line else line and f"`{line}`")


def _fenced(text: str) -> _Markdown:
    fence = _fence(text, 3)
    return _Markdown(f"{fence}python\n{text.rstrip()}\n{fence}")


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
