"""Install a separately written npuir kernel in place of an extracted function, or take it out."""

from __future__ import annotations

import ast
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from pathlib import Path

from tileops.catalog.ported import Meta, State, is_host
from tileops.catalog.results import result_files
from tileops.catalog.stored import STATE, subject
from tileops.diagnostics import BadInput, Diagnostic
from tileops.lang import codes, signatures
from tileops.lang.integrated import INDEX, Integration, index_text, read_index
from tileops.npuir.codes import NOT_TRACED
from tileops.npuir.mode import Mode
from tileops.npuir.parsing import declared_mode, has_kernel, implied_mode, parse
from tileops.npuir.targets import TargetSoc
from tileops.ownership import decoded, link_to, read
from tileops.port.outcome import Outcome
from tileops.port.project.originals import (
    generated,
    integrated_folder,
    original_digest,
    text_digest,
)
from tileops.port.project.store import Project
from tileops.port.project.transaction import Transaction
from tileops.port.verify.codes import NOT_IN_A_HOST
from tileops.port.verify.tier2 import Options, tier2

# All that the operator's tests need of a project.
_TRIAL_PARTS = ("tileops", "tests", "benchmarks", STATE, "pyproject.toml", "conftest.py")


@dataclass(frozen=True)
class Candidate:
    """A kernel file, and the extracted function that it is for."""

    path: Path
    text: str
    definition: ast.FunctionDef
    mode: Mode


def candidate(path: Path, meta: Meta, function: str | None, mode: Mode | None) -> Candidate:
    tree = parse(path, codes.BAD_KERNEL_FILE)
    defined = {
        name: node for name, node in _functions(tree).items() if name in meta.extracted_functions
    }
    # The conductor names a file after its function, and may put others in it that it calls.
    function = function or (path.stem if path.stem in defined else None)
    chosen = [node for name, node in defined.items() if function in (None, name)]
    if len(chosen) != 1:
        wanted = ", ".join(meta.extracted_functions)
        found = f"defines {' and '.join(defined)}" if defined else "defines none of them"
        raise BadInput(
            codes.BAD_KERNEL_FILE.at(f"{meta.op_name} has {wanted}, and this file {found}.", path)
        )
    if not has_kernel(tree):
        remedy = "Leave a dispatcher's file out: the GPU's own chooses among integrated kernels."
        bare = codes.BAD_KERNEL_FILE.at("it defines no T.prim_func of its own.", path)
        raise BadInput(replace(bare, remedy=remedy))
    mode = mode or declared_mode(tree) or implied_mode(tree)
    return Candidate(path, decoded(path.read_bytes()), chosen[0], mode)


def integrate(
    project: Project,
    meta: Meta,
    candidates: Sequence[Candidate],
    target: TargetSoc,
    options: Options,
) -> Outcome:
    """Check the kernels, run the operator's tests on a copy that has them, and then switch over."""
    if is_host(project.root):
        raise BadInput(NOT_IN_A_HOST.at("a host's wrappers import their kernels.", project.root))
    names = [each.definition.name for each in candidates]
    if len(set(names)) < len(names):
        raise BadInput(codes.BAD_KERNEL_FILE.at("two of the files are for the same function."))
    with project.locked():
        state = State(project.root)
        found = [d for each in candidates for d in _static_findings(state, meta, each, target)]
        if any(each.severity == "error" for each in found):
            return Outcome(meta.op_name, "refused", "the project is unchanged", found)
        changes = _installation(state, meta, candidates, target)
        # Staged now, so that a file which the user edits during the tests is merged and not lost.
        files = Transaction(project.root, changes)
        with tempfile.TemporaryDirectory(prefix="tileops-integrate-") as name:
            trial = _copy(project.root, Path(name))
            Project(trial).commit(changes)
            [tested] = tier2(trial, [meta], options)
            # They are tied to the files' contents, so they hold for the project too.
            results = {path: read(trial / path) for path in result_files(trial, meta.op_name)}
        for path in result_files(project.root, meta.op_name):
            if subject(path) in map(subject, results):
                results.setdefault(path, None)
        folder = integrated_folder(meta)
        sources = {f"{folder}/{each.definition.name}.py": str(each.path) for each in candidates}
        found += [replace(d, file=sources.get(d.file or "", d.file)) for d in tested.diagnostics]
        details = {**tested.details, "functions": names}
        if problem := _unproven(tested, names):
            found.append(codes.TESTS_FAIL.at(problem, meta.test_path))
            return Outcome(
                meta.op_name,
                "refused",
                "the project is unchanged",
                list(dict.fromkeys(found)),
                details,
            )
        files.update(results)
        files.commit()
    summary = f"{', '.join(names)} installed in {folder}; {tested.summary}"
    return Outcome(meta.op_name, "ok", summary, list(dict.fromkeys(found)), details)


def undo(project: Project, meta: Meta, function: str | None) -> Outcome:
    """Go back to the lowered kernel, for one function or for all."""
    with project.locked():
        index = read_index(project.root / meta.package)
        names = [name for name in index if function in (None, name)]
        if not names:
            what = f"{function} of {meta.op_name}" if function else meta.op_name
            raise BadInput(codes.NOT_INTEGRATED.at(f"{what} has no integrated kernel."))
        changes: dict[str, str | None] = {}
        notes = []
        for integration in map(index.pop, names):
            path = f"{integrated_folder(meta)}/{integration.file}"
            if _is_spare_copy(project.root, path, integration):
                changes[path] = None
            elif (project.root / path).exists():
                message = "this may be your only copy, so it stays; nothing uses it now."
                note = codes.EDITED.at(message, path)
                notes.append(replace(note, severity="note", remedy=""))
        changes[f"{integrated_folder(meta)}/{INDEX}"] = index_text(index) if index else None
        project.commit(changes)
    return Outcome(meta.op_name, "ok", f"{', '.join(names)} taken out", notes, {"functions": names})


def _functions(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def _is_our_copy(root: Path, path: str, installed: Integration | None) -> bool:
    if installed is None or not installed.source or link_to(root, path):
        return False
    return _holds(root / path, installed.digest)


def _is_spare_copy(root: Path, path: str, installed: Integration) -> bool:
    """Whether we wrote the file, and the one that we copied is still there."""
    source = Path(installed.source)
    is_elsewhere = source.resolve() != (root / path).resolve()
    return _is_our_copy(root, path, installed) and is_elsewhere and _holds(source, installed.digest)


def _signature(function: ast.FunctionDef) -> Signature:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [
        *[None] * (len(positional) - len(arguments.defaults)),
        *arguments.defaults,
        *arguments.kw_defaults,
    ]
    named = zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    return Signature(
        [Parameter(a.arg, Parameter.KEYWORD_ONLY, default=d or Parameter.empty) for a, d in named]
    )


def _static_findings(
    state: State, meta: Meta, new: Candidate, target: TargetSoc
) -> list[Diagnostic]:
    from tileops.npuir.lint import lint_file

    name = new.definition.name
    original = _functions(ast.parse(generated(state, meta.extracted_file)))[name]
    if problem := signatures.mismatch(_signature(original), _signature(new.definition)):
        return [codes.SIGNATURE_DIFFERS.at(f"`{name}` {problem}.", new.path, new.definition.lineno)]
    path = f"{integrated_folder(meta)}/{name}.py"
    root = state.root
    is_free = not (root / path).exists() or _holds(root / path, text_digest(new.text))
    if not is_free and not _is_our_copy(root, path, read_index(root / meta.package).get(name)):
        return [codes.EDITED.at("this file is yours, and would be overwritten.", path)]
    # The tests go on to check the kernel at real sizes, so what lint could not trace is no news.
    return [
        each
        for each in lint_file(new.path, mode=new.mode, target=target)
        if each.code != NOT_TRACED.code
    ]


def _installation(
    state: State, meta: Meta, candidates: Sequence[Candidate], target: TargetSoc
) -> Mapping[str, str]:
    root = state.root
    index, files = read_index(root / meta.package), {}
    module = Path(meta.extracted_file).stem
    for each in candidates:
        name, checksum = each.definition.name, text_digest(each.text)
        path = f"{integrated_folder(meta)}/{name}.py"
        if _holds(root / path, checksum):
            # It is left as it lies, and is no more ours than it was.
            source = index[name].source if _is_our_copy(root, path, index.get(name)) else ""
        else:
            files[path], source = each.text, str(each.path.resolve())
        original = original_digest(state, meta, name)
        index[name] = Integration(
            name, module, each.mode.value, target.name, original, checksum, source
        )
    return {**files, f"{integrated_folder(meta)}/{INDEX}": index_text(index)}


def _copy(root: Path, folder: Path) -> Path:
    for source in (root / part for part in _TRIAL_PARTS):
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "lock", "results")
            shutil.copytree(source, folder / source.name, ignore=ignored)
        elif source.is_file():
            shutil.copy(source, folder)
    return folder.resolve()


def _unproven(tested: Outcome, names: Sequence[str]) -> str | None:
    if tested.status == "refused":
        return "a kernel that the tests need was refused; give the files for all of them together."
    if tested.status == "failed":
        return "the tests fail with this kernel."
    ran = {each["name"] for each in tested.details["launched"] if each["kernels"] == "integrated"}
    unused = [name for name in names if name not in ran]
    return f"no test runs `{unused[0]}`; add a case that does." if unused else None


def _holds(file: Path, checksum: str) -> bool:
    return file.is_file() and text_digest(read(file) or "") == checksum
