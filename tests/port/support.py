"""Helpers for the porter's tests."""

import ast
import json

REDUCTION = "src/tileops/kernels/reduction"
SOFTMAX = "tileops/kernels/reduction/softmax"


def port(run, library, root, *arguments):
    """Port without verifying, and give each operator's part of the JSON report."""
    result = run(*arguments, "--gpu-repo-root", library, "--project", root, "--no-verify", "--json")
    assert result.exit_code != 2, result.stderr
    return {op["op"]: op for op in json.loads(result.stdout)["ops"]}


def definitions(file):
    """The source of each top-level function and class, decorators included, in order."""
    text = file.read_text("utf-8")
    lines = text.split("\n")
    return {
        node.name: "\n".join(lines[first_line(node) - 1 : node.end_lineno])
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def first_line(node):
    return min(part.lineno for part in (node, *node.decorator_list))


def load(file):
    """Run a self-contained file, and give its globals."""
    names = {"__name__": file.stem, "__file__": str(file)}
    exec(compile(file.read_text("utf-8"), str(file), "exec"), names)
    return names


def timeless(files):
    """A project's snapshot without the lines that say when and from where it was ported.

    Operators' records say the latter too, and rosters name the records.
    """
    return {
        path: [
            line
            for line in data.split(b"\n")
            if b"created_at" not in line and b"gpu_repo_root" not in line
        ]
        for path, data in files.items()
        if not path.startswith((".tileops-port/operators/", ".tileops-port/rosters/"))
    }
