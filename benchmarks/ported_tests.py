"""Count a checkout's test functions as ported, listed with a reason, or neither.

python benchmarks/ported_tests.py CHECKOUT [--project DIR] [--names]

A test is ported if a test file of the project defines it and names its file as a source. It is
listed if a file's header, or the report of `--all`, gives its name, file and a reason. Nothing of
the porter is imported. The exit status is 1 if a test is neither.
"""

from __future__ import annotations

import argparse
import ast
import collections
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A file of the checkout, and `Class::function` or `function`.
Key = tuple[str, str]

_SOURCE = re.compile(r"(?m)^  (tests/\S+\.py)$")
_ENTRY = re.compile(r"(?m)^  (\w+) (tests/\S+\.py):\d+\n((?:    .*\n?)+)")
_REASON = re.compile(r"([\w:]+)\s+is\s+left\s+out\W+\w")


def functions(tree: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from functions(node, f"{prefix}{node.name}::")
        elif isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
            yield prefix + node.name


def port(checkout: Path, project: Path) -> list[tuple[str, str, str]]:
    """Port everything. The code, file and message of each test that the report lists."""
    places = ["--gpu-repo-root", checkout, "--project", project]
    command = [sys.executable, "-m", "tileops.port", "--all", "--no-verify", "--json", *places]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    return [(note["code"], note["file"], note["message"]) for note in report["tests_left_out"]]


def census(checkout: Path, project: Path) -> dict[Key, str]:
    """For each test function: "ported", "neither", or the code under which it is listed."""
    notes = port(checkout, project)
    ported: set[Key] = set()
    for file in project.glob("tests/ops/test_*.py"):
        tree = ast.parse(file.read_bytes())
        header = ast.get_docstring(tree) or ""
        ported |= {(path, name) for path in _SOURCE.findall(header) for name in functions(tree)}
        notes += [(code, path, text.strip()) for code, path, text in _ENTRY.findall(header)]
    listed = {
        (path, match[1].rpartition("::")[2]): code
        for code, path, text in sorted(notes, reverse=True)
        if (match := _REASON.match(text))
    }

    def verdict(path: str, name: str) -> str:
        # Of two tests with one name, the later gets its file's name as a suffix.
        if {(path, name), (path, f"{name}_{Path(path).stem}")} & ported:
            return "ported"
        return listed.get((path, name.rpartition("::")[2]), "neither")

    return {
        (path, name): verdict(path, name)
        for file in sorted(checkout.glob("tests/**/test_*.py"))
        for path in [file.relative_to(checkout).as_posix()]
        for name in functions(ast.parse(file.read_bytes()))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--project", type=Path, help="Port into this folder, and keep it.")
    parser.add_argument("--names", action="store_true", help="Name the tests that are not ported.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = census(options.checkout, options.project or Path(scratch, "project"))

    for title, in_ops in (("tests/ops", True), ("the rest of tests", False)):
        part = (v for (path, _), v in verdicts.items() if path.startswith("tests/ops/") is in_ops)
        counts = collections.Counter(part)
        total, ported, neither = counts.total(), counts.pop("ported", 0), counts.pop("neither", 0)
        codes = ", ".join(f"{code} {count}" for code, count in sorted(counts.items()))
        listed = f"{counts.total()} listed ({codes})"
        print(f"{title}: {total} functions, {ported} ported, {listed}, {neither} neither")
    for (path, name), verdict in verdicts.items():
        if verdict == "neither" or (options.names and verdict != "ported"):
            print(f"  {verdict} {path}::{name}")
    sys.exit("neither" in verdicts.values())


if __name__ == "__main__":
    main()
