"""Take sentences out of comments and docstrings, and leave what remains tidy."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

# A bullet, or an entry of an `Args:` section.
_ITEM = re.compile(r"\s*([-*] |\d+[.)] |\*{0,2}\w+( \([^)]*\))?:(\s+|$))")
_SECTION = re.compile(r"\s*[A-Z][a-z]+( [A-Za-z]+)?:")
_RULER = re.compile(r"\s*[-=~─]{2,}")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.)(?<=[.!?])\s+")
_ASIDE = re.compile(r"\s\([^()]*\)")


def strike(lines: list[str], stale: re.Pattern[str], width: int) -> list[str]:
    """`lines` without the asides, clauses, sentences and entries that match `stale`."""
    kept: list[str] = []
    for block in _blocks(lines):
        kept += _strike_block(block, stale, width) if stale.search(" ".join(block)) else block
    if kept == lines:
        return lines
    for index in reversed(range(len(kept))):
        following = kept[index + 1] if index + 1 < len(kept) else ""
        is_empty_section = _SECTION.fullmatch(kept[index]) and not following.strip()
        if is_empty_section or not (kept[index].strip() or following.strip()):
            del kept[index]
    return kept[1:] if kept and not kept[0].strip() and lines[0].strip() else kept


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _blocks(lines: list[str]) -> Iterator[list[str]]:
    """Paragraphs and entries. Headings, rulers and blank lines stand alone."""
    block: list[str] = []
    for line in lines:
        alone = not line.strip() or _SECTION.fullmatch(line) or _RULER.match(line)
        hangs = block and _ITEM.match(block[0]) and _indent(line) > _indent(block[0])
        if block and (alone or (_ITEM.match(line) and not hangs and _starts_item(line, block))):
            yield block
            block = []
        block.append(line)
        if alone:
            yield block
            block = []
    if block:
        yield block


def _starts_item(line: str, block: list[str]) -> bool:
    """A sentence may also wrap onto a word with a colon. Entries are indented, or come in runs."""
    return bool(_ITEM.match(block[0])) or _indent(line) > 0 or line[0] in "-*"


def _strike_block(block: list[str], stale: re.Pattern[str], width: int) -> list[str]:
    item = _ITEM.match(block[0])
    head = item[0] if item else " " * _indent(block[0])
    if stale.search(head):
        return []
    text = " ".join([block[0][len(head) :], *(line.strip() for line in block[1:])]).strip()
    text = _ASIDE.sub(lambda aside: "" if stale.search(aside[0]) else aside[0], text)
    sentences = [_strike_clauses(sentence, stale) for sentence in _SENTENCE_END.split(text)]
    hang = " " * (_indent(block[1]) if len(block) > 1 else _indent(head) + 4 * bool(item))
    return textwrap.wrap(
        " ".join(filter(None, sentences)),
        width,
        initial_indent=head,
        subsequent_indent=hang,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _strike_clauses(sentence: str, stale: re.Pattern[str]) -> str:
    """A sentence up to the clause where it goes stale, if that leaves a statement."""
    if not (match := stale.search(sentence)):
        return sentence
    breaks = list(re.finditer(r"; |, so | — ", sentence[: match.start()]))
    head = sentence[: breaks[-1].start()] if breaks else ""
    return f"{head}." if head and head.count("(") == head.count(")") else ""
