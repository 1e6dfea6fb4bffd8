"""Putting the shared files right after git has merged two branches that ported operators."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tileops.catalog.ported import State, sides
from tileops.catalog.shares import Share, import_block, joined
from tileops.diagnostics import BadInput
from tileops.ownership import normalised
from tileops.port.project.codes import CONFLICT
from tileops.port.project.entries import REPEAT, split, text_of
from tileops.port.project.merge import Entries, conflict_line, merge_entries, needing_git, styled_as
from tileops.port.project.transaction import Transaction

_FACTS_OF_A_RUN = re.compile(r'"(created_at|gpu_repo_root)": .*')


def settle(files: Transaction, state: State) -> None:
    """Give each shared file the entries of both branches, whatever the merge has left in it."""
    arrived = sorted(state.arrived & state.operators.keys())
    agreed = sorted(state.operators.keys() - arrived)
    for path in sorted({path for op in arrived for path in state.shares(op)}):
        text = files[path]
        if text is None or "\n>>>>>>> tileops-port\n" in normalised(text):
            continue  # A conflict with a port is still the user's to decide.
        if (line := conflict_line(text)) and (departed := state.departed - state.operators.keys()):
            # What was generated for those is gone, so their entries would pass for the user's.
            message = f"one branch dropped {', '.join(sorted(departed))}, so decide this yourself."
            raise BadInput(CONFLICT.at(message, path, line))
        common, generated = state.assembled(path, agreed), state.as_ported(path)
        imports = joined(state.shares(op).get(path, Share()) for op in arrived).imports
        files[path] = _settled(path, text, common or "", generated or "", imports)

    # Two ports of one operator differ in when they were made, and from which folder.
    for path in (state.operators[op].meta.meta_path for op in arrived):
        if (text := files[path]) and conflict_line(text):
            ours, theirs = sides(text)
            if _FACTS_OF_A_RUN.sub("", ours) == _FACTS_OF_A_RUN.sub("", theirs):
                files[path] = styled_as(text, ours)


def _settled(path: str, text: str, common: str, generated: str, imports: Iterable[str]) -> str:
    """`generated`, which is for the operators of both branches, with the edits of both.

    `common` is what is generated for the operators that both had, and `imports` are those of the
    others. If the file lacks an entry of those others, the merge lost it and not the user.
    """
    is_python = path.endswith(".py")
    try:
        ours, theirs, before, after = (
            split(version, is_python) for version in (*sides(text), common, generated)
        )
    except (SyntaxError, ValueError):
        return text
    for side in (ours, theirs):
        _drop_repeats(side, {key: after[key] for key in after.keys() - before.keys()})
    with needing_git(path):
        both = merge_entries(before, ours, theirs, is_python, ("ours", "theirs"))
        entries = merge_entries(before, both, after, is_python)
    for key in entries.keys() & both.keys() & after.keys():
        # With no base, a new entry that its branch went on to edit looks like a conflict.
        if key not in before and conflict_line(entries[key].comments + entries[key].code):
            entries[key] = both[key]
        if key not in before or key.startswith("from "):
            entries[key] = entries[key]._replace(gap=after[key].gap)
    for statement in imports:
        # Where both branches import a class of one name, only one of the imports is generated.
        for key, alone in split(import_block([statement]), is_python).items():
            if key in entries and key not in after and entries[key][1:] == alone[1:]:
                del entries[key]
    return styled_as(text, text_of(entries))


def _drop_repeats(entries: Entries, added: Entries) -> None:
    """Git keeps both copies of a helper that each branch added in a place of its own."""
    for key, generated in added.items():
        if (repeat := key + REPEAT) in entries and repeat not in added:
            if entries[key][1:] == generated[1:]:
                entries[key] = entries.pop(repeat)
            elif entries[repeat][1:] == generated[1:]:
                del entries[repeat]
