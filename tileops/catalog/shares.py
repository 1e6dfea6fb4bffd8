"""The text of a file that several operators write.

That text is the base of the file's merges and is not stored, so a change to how it is laid out is
a change to the format of the state.
"""

from __future__ import annotations

import ast
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tileops.catalog.stored import to_json

# The key of the block that stands above the imports.
HEADER = ""
# The header of our entries in a file of a host's. No line above it is ever changed.
FENCE = "# Ported from TileOPs:\n"

_LINE_LENGTH = 100
_FIRST_PARTY = {"benchmarks", "tests", "tileops"}


@dataclass
class Share:
    """One operator's part of a file that several operators write.

    Equal keys mean equal text, and the file lists its blocks in key order. So the file
    depends on which operators are ported, but not on the order in which they were.
    """

    imports: list[str] = field(default_factory=list)
    blocks: dict[str, str] = field(default_factory=dict)
    exports: list[str] = field(default_factory=list)


def joined(shares: Iterable[Share]) -> Share:
    """All of them as one, in a fixed order."""
    shares = list(shares)
    return Share(
        sorted({line for share in shares for line in share.imports}),
        dict(sorted({key: text for share in shares for key, text in share.blocks.items()}.items())),
        sorted({name for share in shares for name in share.exports}),
    )


def shares_text(shares: Mapping[str, Share]) -> str:
    """One operator's shares, by path, as they are stored."""
    return to_json({path: vars(joined([share])) for path, share in shares.items()})


def shares_from(text: str) -> dict[str, Share]:
    return {path: Share(**fields) for path, fields in json.loads(text).items()}


def assemble(path: str, share: Share) -> str:
    """The header, the imports, the other blocks in key order, and `__all__`."""
    is_python = path.endswith(".py")
    blocks = [text for key, text in sorted(share.blocks.items()) if key != HEADER]
    exports = export_list(share.exports) if share.exports else ""
    parts = [share.blocks.get(HEADER, ""), import_block(share.imports), *blocks, exports]
    parts = [part.strip("\n") + "\n" for part in parts if part.strip()]
    pieces = parts[:1]
    for above, below in zip(parts, parts[1:], strict=False):
        spacious = is_python and (_is_definition(above, -1) or _is_definition(below, 0))
        pieces += ["\n\n" if spacious else "\n", below]
    return "".join(pieces)


def import_block(statements: Iterable[str]) -> str:
    """Import statements, merged and sorted as ruff sorts them.

    Operators may each carry a class of one name. The module with the shortest name gives it.
    """
    modules: set[tuple[str, str | None]] = set()
    offers: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for node in ast.parse("\n".join(dict.fromkeys(statements))).body:
        if isinstance(node, ast.Import):
            modules |= {(alias.name, alias.asname) for alias in node.names}
            continue
        assert isinstance(node, ast.ImportFrom)
        for alias in node.names:
            bound = f"{origin(node)}.*" if alias.name == "*" else alias.asname or alias.name
            offers[bound].append((origin(node), ast.unparse(alias)))

    members: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for candidates in offers.values():
        module, member = min(candidates, key=lambda offer: (len(offer[0]), offer))
        # A renamed member has a statement to itself.
        members[module, None if member.isidentifier() else member].add(member)

    sections: dict[int, list[str]] = defaultdict(list)
    for module, name in sorted(modules, key=lambda pair: (pair[0].lower(), pair[1] or "")):
        sections[_section(module)].append(f"import {module}{f' as {name}' if name else ''}\n")
    for (module, _), names in sorted(members.items(), key=_statement_order):
        sections[_section(module)].append(from_import(module, names))
    return "\n".join("".join(lines) for _, lines in sorted(sections.items()))


def origin(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def from_import(module: str, names: Iterable[str]) -> str:
    names = sorted(names, key=_member_order)
    line = f"from {module} import {', '.join(names)}"
    if len(line) <= _LINE_LENGTH:
        return line + "\n"
    return f"from {module} import (\n{_one_per_line(names)})\n"


def export_list(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in sorted(set(names))]
    line = f"__all__ = [{', '.join(quoted)}]"
    if len(line) <= _LINE_LENGTH:
        return line + "\n"
    return f"__all__ = [\n{_one_per_line(quoted)}]\n"


def _one_per_line(items: Iterable[str]) -> str:
    return "".join(f"    {item},\n" for item in items)


def _section(module: str) -> int:
    top = module.partition(".")[0]
    tests = (top == "__future__", top in sys.stdlib_module_names, top and top not in _FIRST_PARTY)
    return next((section for section, holds in enumerate((*tests, top)) if holds), 4)


def _statement_order(item: tuple[tuple[str, str | None], set[str]]) -> tuple[object, ...]:
    (module, _), names = item
    name = module.lstrip(".")
    return len(name) - len(module), name.lower(), min(map(_member_order, names))


def _member_order(member: str) -> tuple[int, str, str]:
    """Constants, then classes, then the rest."""
    name = member.partition(" ")[0]
    kind = 0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2
    return kind, name.lower(), member


def _is_definition(block: str, index: int) -> bool:
    """Whether the first (0) or last (-1) statement of a block is a function or a class."""
    starts = [line for line in block.split("\n") if line[:1].isidentifier() or line[:1] == "@"]
    return bool(starts) and starts[index].startswith(("@", "class ", "def ", "async def "))
