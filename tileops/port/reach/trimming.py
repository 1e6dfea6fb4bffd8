"""Cut out of a port the code that leads only to kernel functions which it cannot launch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from tileops.port.link.linker import Linker, Trimming
from tileops.port.link.rewrite import unbind_unread
from tileops.port.link.section import Section
from tileops.port.link.spans import Splice, Text
from tileops.port.reach.classes import Obscure
from tileops.port.reach.code import Code, Index
from tileops.port.reach.facts import Facts, Function
from tileops.port.reach.runs import Run
from tileops.port.source import trees
from tileops.port.source.module import Statement


class Trimmer:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.is_whole = cache(self._is_whole)

    def _is_whole(self, op_class: Statement) -> bool:
        """Whether an operator launches all that it names, whatever its cases are."""
        code = Code(self._index, op_class)
        with suppress(Obscure):
            return Run(code, configurable=False).live.issuperset(code.kernel_functions)
        return True

    def trimmed(self, linker: Linker) -> Linker:
        """The port without that code. Its cases must have been added, for they may launch more."""
        with suppress(Obscure):
            if len(linker.kernel_functions) > 1:
                return linker.trimmed(self._trimming(linker))
        return linker

    def _trimming(self, linker: Linker) -> Trimming:
        cases = {section.source: section for section in linker.cases}
        code = Code(self._index, linker.op_class, cases)
        unlaunched = set(linker.kernel_functions) - Run(code, configurable=False).live
        if not unlaunched:
            return Trimming()
        # What a kernel class's `config` could choose stays, though the operator never passes one.
        run = Run(code, configurable=True)
        dead = code.leading_to(unlaunched - run.live) - run.live
        own = run.live & {*linker.op.provided, *linker.wrapper.provided}
        cutting = map(code.facts.__getitem__, own & code.leading_to(dead))
        reason = f"{linker.op_class.name} never takes this path, so it was not ported."
        cuts = {facts.section.source: _cut(facts, dead, run, reason) for facts in cutting}
        return Trimming(cuts, unlaunched)


def _cut(facts: Facts, dead: set[Statement], run: Run, reason: str) -> Section:
    section, text = facts.section, facts.section.spans

    def names_dead(statements: list[ast.stmt]) -> bool:
        nodes = (node for statement in statements for node in trees.walk(statement))
        return any(not dead.isdisjoint(facts.meanings.get(node, ())) for node in nodes)

    def splices() -> Iterator[Splice]:
        for member in facts.methods:
            if not isinstance(member, Function):
                if member not in run.entered and names_dead([member]):
                    yield _dropped(text, member, is_last=len(facts.methods) == 1)
                continue
            docstring = member.body[:1] if ast.get_docstring(member) is not None else []
            for block in trees.blocks(member):
                tail = [each for each in block if each not in run.entered and each not in docstring]
                if names_dead(tail):
                    yield _raising(text, tail, reason)

    cut = section.with_text(text.spliced(splices()))
    return cut.with_text(cut.spans.spliced(unbind_unread(cut, section)))


def _dropped(text: Text, member: ast.stmt, is_last: bool) -> Splice:
    if is_last or not text.has_own_lines(member):
        return *text.span(member), "pass"
    return *text.statement_span(member), ""


def _raising(text: Text, tail: list[ast.stmt], reason: str) -> Splice:
    first, (start, _), (_, end) = tail[0], text.span(tail[0]), text.span(tail[-1])
    line, indent = f"raise NotImplementedError({reason!r})", text.indent(first)
    if indent.strip():
        return start, end, line
    if isinstance(first, ast.If) and text.of(first).startswith("elif"):
        line = f"else:\n{indent}    {line}"
    return text.statement_span(first)[0], end, indent + line
