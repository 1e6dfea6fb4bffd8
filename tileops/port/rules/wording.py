"""Messages, docstrings and comments stop speaking of CUDA devices and of autotuning."""

from __future__ import annotations

import functools
import inspect
import io
import re
import tokenize
from collections.abc import Iterator

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import prose, syntax
from tileops.port.rules.device import backend
from tileops.port.rules.engine import Site, rule, says
from tileops.port.rules.rewriting import REMOVE, Result

C7 = Code(
    "C7",
    "message-wording",
    "An error message that asks for a CUDA tensor asks for a device tensor. The `match=` patterns "
    "of tests are reworded from the same table, so they stay in step.",
    before='raise ValueError("x must be a CUDA tensor")',
    after='raise ValueError("x must be a device tensor")',
    severity="note",
)
C8 = Code(
    "C8",
    "comment-wording",
    "Docstrings and comments lose what they say of autotuning and of supported architectures, and "
    "speak of the device where they named CUDA's. Remarks on the CUDA compiler stay: they still "
    "explain the extracted kernel.",
    before="# The rows live on a CUDA device. The autotuner sweeps block_m.\nrows = x.view(m, n)",
    after="# The rows live on the active device.\nrows = x.view(m, n)",
    severity="note",
)

_WIDTH = 96

_PHRASES = [
    (r"\b(same|different|current|default|\w's) CUDA(?= device| generator|$)", r"\1"),
    (r"\ba (CUDA|cuda) device", "the active device"),
    (r"(\bbe|\bnot|``|\*|^Return .*) on CUDA\b(?! cores)", r"\1 on the active device"),
    (r"\bis (not|off) CUDA\b", "is not on the active device"),
    (r"\bis a CUDA kernel", "needs device tensors"),
    (r"\bCUDA (tensor|input|OOM)", r"device \1"),
    (r"(?<=: )CUDA device", "Device"),
    (r"\bCUDA/device|\bCUDA device", "device"),
    (r"\(CUDA / ", "(device / "),
    (r"\(e\.g\., 'cuda'\)", "(e.g., 'npu')"),
]
_PROSE_PHRASES = [
    (r"""device=["']cuda["']""", "device=get_device_backend().name"),
    (r"\btorch\.cuda\.", "get_device_backend()."),
    (r"\b_require_cuda\b", "_require_device"),
    (r"\b(top|tileops)::(?=\w+_(fwd|bwd)\b|foo\b)", "npub::"),
    (r", tune(?=[,)])| / ``tune``|(?<=[(,]) ?tune(=False)?, ", ""),
    (r" or autotuned\b|(?<=he) tuned or(?= default)", ""),
    (r"\bthe tuned (?=config|num_)", "the chosen "),
    (r"when it is not tuned\b", "by default"),
    (r", and whether to autotune\b", ""),
    (r"(?i)\b(the|this|its|\w+'s) untuned( default)?\b", r"\1 default"),
    (r"(?<=[a-z,]) (when )?untuned\b", " by default"),
]
_NAMES = [
    (r"(?<![A-Z])(AUTO)?TUNE_(?=[A-Z])", "GPU_"),
    (r"(?<=[a-z])Autotune(?=Mixin$)", ""),
    (r"^_tuned_config$", "_complete_config"),
]
_STALE = re.compile(
    r"(?i)(?<!triton )autotun|\btun(e|es|er|able)\b|\btuning\b(?! data| parameter)|_tune\b|\btune_"
    r"|\btuned mode|\bare tuned\b|Supports SM\d+\+ arch"
)
_TOPICS = ("cuda", "tune", "tuning", "tunable", "supports sm", "::")
_TRIGGER = f"(?i){'|'.join(_TOPICS)}"


def rename_globals(text: str) -> str:
    """Rename, in a finished file, the definitions that outlive the autotuner they are named for.

    This is no rule, since it spans statements. A name from the extracted file must stay.
    """
    if not re.search("TUNE_|Autotune|_tuned_", text):
        return text
    imports = re.findall(r"(?m)^from \S*\._\w+_kernels import (\([^)]*\)|.*)", text)
    fixed = set(re.findall(r"\w+", " ".join(imports)))
    return re.sub(r"\w+", lambda word: word[0] if word[0] in fixed else _renamed(word[0]), text)


@functools.cache
def _renamed(name: str) -> str:
    return reword(name, _NAMES)


def reword(text: str, phrases: list[tuple[str, str]] = _PHRASES) -> str:
    for old, new in phrases:
        text = re.sub(old, new, text, flags=re.MULTILINE)
    return text


@rule(C7, cst.SimpleString, cst.FormattedStringText, when=says("cuda"))
def _message(node: cst.SimpleString | cst.FormattedStringText, site: Site) -> Result | None:
    parent = site.parent
    if "cuda" not in node.value.lower() or isinstance(parent, cst.Expr):
        return None
    text = reword(node.value) if " " in node.value else node.value
    if isinstance(parent, cst.Arg) and syntax.last_name(parent.keyword) == "match":
        text = re.sub(r"""(?i)(?<=["'])cuda(?=["'])""", "device", text)
        if re.search(r"\bcuda\b", text) and not re.search("[{}]", text):
            # The message names the device that it found.
            name = syntax.code(backend(site, "name"))
            return syntax.expression("f" + re.sub(r"\bcuda\b", f"{{{name}}}", text))
    return node.with_changes(value=text) if text != node.value else None


@rule(C8, cst.Expr, when=says(*_TOPICS))
def _docstring(node: cst.Expr, site: Site) -> Result | None:
    literal = node.value
    if not isinstance(literal, cst.SimpleString) or not re.search(_TRIGGER, literal.value):
        return None
    text = reword(literal.raw_value, _PROSE_PHRASES + _PHRASES)
    if _STALE.search(text):
        margin = " " * 4 * sum(type(outer) is cst.IndentedBlock for outer in site.path)
        lines = prose.strike(inspect.cleandoc(text).split("\n"), _STALE, _WIDTH - len(margin) - 3)
        if not lines:
            return REMOVE
        below = "".join(f"\n{margin}{line}" if line else "\n" for line in lines[1:])
        closes_apart = below or lines[0].endswith(('"', "'", "\\"))
        text = lines[0] + (f"{below}\n{margin}" if closes_apart else "")
    if text == literal.raw_value:
        return None
    quote = literal.quote[0] * 3 if "\n" in text or '"' in text else literal.quote
    return node.with_changes(
        value=literal.with_changes(value=f"{literal.prefix}{quote}{text}{quote}")
    )


@rule(C8, when=rf"(?i)#.*({_TRIGGER[4:]})", phase="text")
def _comments(text: str, site: Site) -> str:
    lines = text.split("\n")
    for row, count, column in reversed(list(_comment_blocks(text))):
        old = lines[row : row + count]
        if re.search(_TRIGGER, "\n".join(line[column:] for line in old)):
            new = _reword_comment(old, column)
            if new != old:
                site.record(C8, "\n".join(old), "\n".join(new))
                lines[row : row + count] = new
    return "\n".join(lines)


def _comment_blocks(text: str) -> Iterator[tuple[int, int, int]]:
    """The first row, number of rows and column of each run of comments."""
    row = count = column = 0
    joinable = False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type != tokenize.COMMENT:
            continue
        own_line = not token.line[: token.start[1]].strip()
        if joinable and own_line and token.start == (row + count + 1, column):
            count += 1
            continue
        if count:
            yield row, count, column
        row, count, column, joinable = token.start[0] - 1, 1, token.start[1], own_line
    if count:
        yield row, count, column


def _reword_comment(lines: list[str], column: int) -> list[str]:
    code, marker = lines[0][:column], "#:" if lines[0].startswith("#:", column) else "#"
    old = [line[column:].removeprefix(marker).removeprefix(" ") for line in lines]
    new = [reword(line, _PROSE_PHRASES + _PHRASES) for line in old]
    new = prose.strike(new, _STALE, 1000 if code.strip() else _WIDTH - column - 2)
    if new == old:
        return lines
    if not any(re.search(r"\w", line) for line in new):
        return [code.rstrip()] if code.strip() else []
    return [f"{code}{marker} {line}".rstrip() for line in new]
