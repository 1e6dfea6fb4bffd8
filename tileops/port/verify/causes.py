"""From an exception in a project to a diagnostic that says where it came from and what to do."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from dataclasses import replace

from tileops.diagnostics import Code, Diagnostic, DiagnosticError
from tileops.port.verify.codes import SELECT_SHAPES, SEVERAL_INPUTS, TOLERANCE
from tileops.port.verify.imports import in_project

_COMMON_FAILURES = (
    (re.compile(r"workloads_to_params\(.*one .*input"), SEVERAL_INPUTS),
    (re.compile(r"\bvsel\b.*(shape|operand|dim)", re.DOTALL), SELECT_SHAPES),
    (re.compile(r"(Tensor-likes|Scalars) are not close|torch\.allclose|allclose of"), TOLERANCE),
)
_COMPILER_ERROR = re.compile(r"\berror: .*")
_MESSAGE_LENGTH = 400


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, then the exceptions that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def explain(error: BaseException, default: Code) -> Diagnostic:
    """The diagnostic for `error`, with paths relative to the project that we are running in."""
    for cause in chain(error):
        if isinstance(cause, DiagnosticError):
            return relative(cause.diagnostic)
    text = f"{type(error).__name__}: {error}"
    code = next((code for pattern, code in _COMMON_FAILURES if pattern.search(text)), default)
    if len(text) > _MESSAGE_LENGTH and (complaints := _COMPILER_ERROR.findall(text)):
        text = f"{type(error).__name__}: {complaints[0]}"  # The rest is the kernel's source.
    return code.at(" ".join(text.split())[:_MESSAGE_LENGTH], *_place(error))


def relative(diagnostic: Diagnostic) -> Diagnostic:
    return replace(diagnostic, file=in_project(diagnostic.file) or diagnostic.file)


def _place(error: BaseException) -> tuple[str | None, int | None]:
    """The innermost line of the project's own code that the error passed through."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in reversed(places):
        path = in_project(file)
        if path and not path.startswith("tileops/testing/"):
            return path, line
    return None, None
