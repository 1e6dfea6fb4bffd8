"""Mainline TileLang as the judge of a kernel's text, and ptoas after it. Neither needs CANN."""

from __future__ import annotations

import ast
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tileops import ir
from tileops.ascend import codes
from tileops.ascend.checks import allocated_bytes, is_by_thread, regions
from tileops.ascend.session import NO_ANSWER, errors_of, installation
from tileops.diagnostics import Code, Diagnostic
from tileops.hivm import Verdict
from tileops.ownership import digest, read, sealed, unsealed, write

FORMAT = 1


@dataclass(frozen=True)
class AscendVerdict(Verdict):
    ptoas: Literal["accepted", "rejected", "not-run"] = "not-run"
    # Whether it is a GPU's kernel in a region: threads make all its loads, by their indices.
    wrapped: bool = False


def judge(kernel: ir.Kernel, source: str, shelf: Path | None = None) -> AscendVerdict:
    """`kernel` was traced from `source`. The bytes are our own count, as TileLang makes none."""
    sizes, place = allocated_bytes(kernel), kernel.location
    loops = [node for node in ir.walk(kernel) if isinstance(node, ir.For)]
    verdict = AscendVerdict(
        "not-run",
        double_buffered=any(loop.kind == "pipelined" for loop in loops),
        scalar_loops=sum(
            any(isinstance(each, ir.Store) for each in loop.body)
            for loop in _of_the_core(kernel.body)
        ),
        ub_bytes=sizes["shared"] or None,
        l1_bytes=sizes["l1"] or None,
        l0c_bytes=sizes["l0c"] or None,
        wrapped=any(map(is_by_thread, regions(kernel)))
        and not any(isinstance(node, ir.TileOp) and node.op == "dma" for node in ir.walk(kernel)),
    )

    def said(code: Code, message: str) -> tuple[Diagnostic]:
        return (code.at(message, place.file, place.line),)

    text = _definition(source, place.line)
    if not installation() or text is None:
        why = (
            "TileLang's Ascend back end is not installed"
            if text
            else "its function takes arguments"
        )
        return replace(verdict, diagnostics=said(codes.NOT_JUDGED, f"not judged: {why}."))
    answer = _answer(text, shelf)
    if error := answer["ascend"]:
        return replace(
            verdict,
            compiler="rejected",
            diagnostics=said(codes.REJECTED, f"TileLang says: {error}"),
        )
    verdict = replace(verdict, compiler="accepted")
    if error := answer.get("pto", ""):
        return replace(verdict, ptoas="rejected", diagnostics=said(codes.NOT_FOR_PTO, error))
    return replace(verdict, ptoas="accepted" if "pto" in answer else "not-run")


def _of_the_core(body: ir.Body) -> Iterator[ir.For]:
    """The loops that are in no region."""
    for statement in (each for each in body if not isinstance(each, ir.Block)):
        yield from [statement] if isinstance(statement, ir.For) else ()
        for name in set(ir.SUITES).intersection(vars(statement)):
            yield from _of_the_core(getattr(statement, name))


def _definition(source: str, line: int) -> str | None:
    """The module without its other jit functions, so that the same kernel is judged only once."""
    statements = ast.parse(source).body
    own = next((each for each in statements if each.lineno <= line <= (each.end_lineno or 0)), None)
    if not isinstance(own, ast.FunctionDef) or own.args.args or not own.decorator_list:
        return None
    used = {node.id for node in ast.walk(own) if isinstance(node, ast.Name)}
    kept = [
        each
        for each in statements
        if isinstance(each, ast.Import | ast.ImportFrom | ast.Assign)
        or getattr(each, "name", "") in used
    ]
    own.name = "judged"
    if any(isinstance(each, ast.FunctionDef) for each in own.body):
        # It only returns a prim_func, whose text the decorator would take as long again to read.
        own.decorator_list = []
    return "\n".join(map(ast.unparse, [*kept, own])) + "\n"


def _answer(text: str, shelf: Path | None) -> dict[str, str]:
    """For each target that was tried, its error or nothing. Only an acceptance is kept on disk."""
    file = shelf and shelf / f"{digest(repr((FORMAT, installation(), text)), 32)}.verdict"
    with contextlib.suppress(OSError):
        if file and (kept := unsealed(read(file))):
            return json.loads(kept)
    answer = errors_of(["ascend", "pto"] if "ptoas" in installation() else ["ascend"], text)
    if file and not answer["ascend"] and NO_ANSWER not in answer.values():
        with contextlib.suppress(OSError):
            write(file.parent, file.name, sealed(json.dumps(answer)))
    return answer
