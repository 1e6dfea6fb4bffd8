"""`scripts/integrate_kernel.py`: `integrate`, with the command line that the conductor uses."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from tileops.catalog.ported import Meta, ported
from tileops.catalog.stored import STATE
from tileops.diagnostics import DiagnosticError
from tileops.lang.codes import BAD_KERNEL_FILE
from tileops.npuir.parsing import has_kernel, parse
from tileops.npuir.targets import TargetSoc
from tileops.port.cli.integrate import checks, family_here
from tileops.port.cli.output import show_diagnostics
from tileops.port.integrate import integrate
from tileops.port.integrate.candidates import Candidate, candidate, functions
from tileops.port.integrate.files import design_place
from tileops.port.project.originals import integrated_folder
from tileops.port.project.store import Project


def main(script: str, arguments: Sequence[str] | None = None) -> None:
    """`script` is the file that was run, from which the project may be found."""
    given = _parser().parse_args(arguments)
    try:
        _run(given, Path(script))
    except DiagnosticError as error:
        _stop(f"{error.diagnostic} {error.diagnostic.remedy}".rstrip())
    except OSError as error:
        _stop(f"{error.filename}: {error.strerror}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Test and install the conductor's kernels.")
    add = parser.add_argument
    add("--meta", type=Path, help="The operator's .migration_meta.json.")
    add("--op-slug")
    add("--family")
    add("--functions", nargs="+", help="Default: all of the operator's.")
    add("--extracted-module", help="If given, it must be the operator's own.")
    add("--wrapper", type=Path, help="Likewise.")
    add(
        "--func-dir", action="append", default=[], metavar="NAME=PATH", help="A file or its folder."
    )
    add("--tileops-root", type=Path, help="Default: the project around --meta, or this script.")
    add("--examples-root", type=Path, help="Default: the folder that holds the project.")
    add("--skip-smoke", action="store_true", help="Check the files, but run no test.")
    add("--dry-run", action="store_true", help="Find the files, and change nothing.")
    return parser


def _run(given: argparse.Namespace, script: Path) -> None:
    fields = _read_meta(given.meta) if given.meta else {}
    slug, family = given.op_slug or fields.get("op_slug"), given.family or fields.get("family")
    names = given.functions or fields.get("extracted_functions")
    if names == []:
        _stop(f"{slug} has no function of its own; integrate those of the operators that it uses")
    if not (slug and family and names):
        _stop("need --meta or (--op-slug --family --functions)")
    root = (given.tileops_root or _project_around([given.meta, script, Path("here")])).resolve()
    meta = _operator(root, slug, family, given)
    if strangers := [name for name in names if name not in meta.extracted_functions]:
        _stop(f"{meta.op_name} has {', '.join(meta.extracted_functions)}, and not {strangers[0]}")
    examples, places = (given.examples_root or root.parent).resolve(), _places(given.func_dir)
    sources = {name: _delivery(name, places.get(name), examples, slug) for name in names}

    folder = root / integrated_folder(meta)
    print(f"[plan] op_slug={slug} family={family} target={folder}")
    offered = [each for name, file in sources.items() if (each := _offer(name, file, meta, root))]
    if not offered:
        _stop("none of the files has a kernel")
    if given.dry_run:
        print("[ok] dry run complete")
        return
    chip = TargetSoc.parse(family_here())
    options = None if given.skip_smoke else checks(None, chip, compare=True)
    outcome = integrate(Project(root), meta, offered, chip, options, skips_unused=True)
    show_diagnostics(outcome.diagnostics)
    if outcome.status != "ok":
        _stop(f"the kernels were refused, and {outcome.summary}")
    print(f"[smoke] {outcome.summary}")
    installed = outcome.details["functions"]
    designs = {e.function: str(root / design_place(e)) for e in offered if e.design}
    summary = {
        "op_slug": slug,
        "family": family,
        "functions": names,
        "sources": {name: str(file) for name, file in sources.items()},
        "design_docs": {name: designs.get(name) if name in installed else None for name in names},
        "target_dir": str(folder),
        "wrapper": str(root / meta.wrapper_path),
        "wrapper_rewritten": False,
        "reexported": installed,
        "smoke": "skipped" if given.skip_smoke else "pass",
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
    }
    print(f"[json] {json.dumps(summary)}\n[ok] integration complete")


def _offer(name: str, file: Path, meta: Meta, root: Path) -> Candidate | None:
    tree = parse(file, BAD_KERNEL_FILE)
    if name in functions(tree) and not has_kernel(tree):
        print(f"[warn] {file} has no kernel, so the GPU's {name} goes on choosing among the others")
        return None
    new, design = candidate(file, meta, name, None), file.with_name("DESIGN.md")
    print(f"[copy] {file} -> {root / new.place}")
    if not design.is_file():
        print(f"[warn] no DESIGN.md beside {file}")
        return new
    print(f"[copy] {design} -> {root / design_place(new)}")
    return replace(new, design=design)


def _read_meta(file: Path) -> dict[str, Any]:
    try:
        fields = dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError) as error:
        _stop(f"cannot read {file}: {error}")
    for key in ("op_slug", "family", "wrapper_path"):
        if key not in fields:
            _stop(f"meta file {file} missing required key '{key}'")
    return fields


def _project_around(files: Sequence[Path | None]) -> Path:
    folders = (folder for file in files if file for folder in file.resolve().parents)
    return next((folder for folder in folders if (folder / STATE).is_dir()), Path.cwd())


def _operator(root: Path, slug: str, family: str, given: argparse.Namespace) -> Meta:
    metas = (operator.meta for operator in ported(root).values())
    meta = next((each for each in metas if (each.op_slug, each.family) == (slug, family)), None)
    if meta is None:
        _stop(f"no operator was ported to {root} as {family}/{slug}")
    if given.wrapper and given.wrapper.resolve() != root / meta.wrapper_path:
        _stop(f"the wrapper of {meta.op_name} is {root / meta.wrapper_path}")
    if given.extracted_module not in (None, module := Path(meta.extracted_file).stem):
        _stop(f"the extracted module of {meta.op_name} is {module}")
    return meta


def _places(items: Sequence[str]) -> dict[str, Path]:
    pairs = [item.partition("=")[::2] for item in items]
    for item, (_, path) in zip(items, pairs, strict=True):
        if not path:
            _stop(f"bad --func-dir {item!r}, expected NAME=PATH")
    return {name: Path(path) for name, path in pairs}


def _delivery(name: str, place: Path | None, examples: Path, slug: str) -> Path:
    """The file that was named, or else the operator's own, or else the only one of that name."""
    if place and not place.is_dir():
        usual, others = place, []
    elif place:
        usual = place / f"{name}.py"
        others = [file for file in sorted(place.glob("*.py")) if _defines(file, name)]
    else:
        usual = examples / slug / name / f"{name}.py"
        others = sorted(examples.glob(f"*/{name}/{name}.py"))
    found = [usual] if usual.is_file() else others
    if len(found) != 1:
        seen = f"found {' and '.join(map(str, found))}" if found else f"there is no {usual}"
        _stop(f"no one conductor product for '{name}': {seen}; pass --func-dir {name}=PATH")
    return found[0].resolve()


def _defines(file: Path, name: str) -> bool:
    try:
        return file.name != "__init__.py" and name in functions(parse(file, BAD_KERNEL_FILE))
    except DiagnosticError:
        return False


def _stop(message: str) -> NoReturn:
    sys.exit(f"[error] {message}")
