"""The changes that put kernel files in a project or take them out. No user's file is lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tileops.catalog.ported import Meta, State
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang import codes
from tileops.lang.integrated import INDEX, Integration, index_text, read_index
from tileops.npuir.targets import TargetSoc
from tileops.ownership import link_to, read
from tileops.port.integrate.candidates import Candidate
from tileops.port.project.originals import integrated_folder, original_digest, text_digest

Changes = dict[str, str | None]


def in_the_way(root: Path, new: Candidate, target: TargetSoc) -> list[Diagnostic]:
    installed = read_index(root / new.owner.package).get(new.name)
    if installed and TargetSoc.parse(installed.target).dialect != target.dialect:
        found = codes.EDITED.at(f"this is the integrated kernel for {installed.target}.", new.place)
        return [replace(found, remedy="Take it out first, with --undo.")]
    taken = []
    if not _is_free(root, new.place, new.text) and not _is_our_copy(root, new.place, installed):
        taken.append(new.place)
    if new.design and not _is_free(root, path := design_place(new), read(new.design) or ""):
        taken += [] if installed and _holds(root / path, installed.design) else [path]
    return [codes.EDITED.at("this file is yours, and would be overwritten.", p) for p in taken]


def design_place(new: Candidate) -> str:
    return _design_of(new.place)


def installation(state: State, candidates: Sequence[Candidate], target: TargetSoc) -> Changes:
    root, files = state.root, Changes()
    indexes = {each.owner.package: read_index(root / each.owner.package) for each in candidates}
    for each in candidates:
        index, checksum = indexes[each.owner.package], text_digest(each.text)
        before = index.get(each.name)
        if _holds(root / each.place, checksum):
            # It is left as it lies, and is no more ours than it was.
            source = before.source if before and _is_our_copy(root, each.place, before) else ""
        else:
            files[each.place], source = each.text, str(each.path.resolve())
        design = before.design if before else ""
        if each.design:
            files[design_place(each)] = text = read(each.design) or ""
            design = text_digest(text)
        index[each.name] = Integration(
            each.function,
            Path(each.owner.extracted_file).stem,
            each.mode.value,
            target.name,
            original_digest(state, each.owner, each.function),
            checksum,
            source,
            "" if each.definition else each.name,
            design,
        )
        files[f"{integrated_folder(each.owner)}/{INDEX}"] = index_text(index)
    return files


def removal(
    root: Path, meta: Meta, chosen: str | None
) -> tuple[Changes, list[str], list[Diagnostic]]:
    """The changes, the functions that they are for, and a note on each file that stays."""
    index, folder = read_index(root / meta.package), integrated_folder(meta)
    going = [each for each in index.values() if chosen in (None, each.function, each.name)]
    if not going:
        what = f"{chosen} of {meta.op_name}" if chosen else meta.op_name
        raise BadInput(codes.NOT_INTEGRATED.at(f"{what} has no integrated kernel."))
    changes, notes = Changes(), []
    for each in going:
        del index[each.name]
        path, source = f"{folder}/{each.file}", Path(each.source)
        if _is_our_copy(root, path, each) and _is_spare(root, path, source, each.digest):
            changes[path] = None
        elif (root / path).exists():
            note = codes.EDITED.at(
                "this may be your only copy, so it stays; nothing uses it now.", path
            )
            notes.append(replace(note, severity="note", remedy=""))
        if each.design and _is_spare(
            root, _design_of(path), source.parent / "DESIGN.md", each.design
        ):
            changes[_design_of(path)] = None
    changes[f"{folder}/{INDEX}"] = index_text(index) if index else None
    return changes, list(dict.fromkeys(each.function for each in going)), notes


def _design_of(path: str) -> str:
    return f"{path.removesuffix('.py')}_DESIGN.md"


def _is_free(root: Path, path: str, text: str) -> bool:
    return not (root / path).exists() or _holds(root / path, text_digest(text))


def _is_our_copy(root: Path, path: str, installed: Integration | None) -> bool:
    if installed is None or not installed.source or link_to(root, path):
        return False
    return _holds(root / path, installed.digest)


def _is_spare(root: Path, path: str, source: Path, checksum: str) -> bool:
    """Whether a copy is as we made it, and the file that we copied is still there."""
    is_elsewhere = source.resolve() != (root / path).resolve() and not link_to(root, path)
    return is_elsewhere and _holds(root / path, checksum) and _holds(source, checksum)


def _holds(file: Path, checksum: str) -> bool:
    return file.is_file() and text_digest(read(file) or "") == checksum
