"""A conductor's delivery, by our script and by the kind that rewrites the wrapper's import."""

import json
import runpy
import sys

import pytest

from tests.fixtures import append, edit, snapshot
from tests.lang.test_integrate_command import FUNCTION, INSTALLED, KERNEL, OP

PACKAGE = "tileops/kernels/elementwise/lerp_tensor"
WRONG = KERNEL.replace("T.vadd(b, a, b)", "T.vsub(b, a, b)")


def deliver(project, folder="lerp_tensor", text=KERNEL):
    file = project.parent / folder / FUNCTION / f"{FUNCTION}.py"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def repoint(project, text):
    """As the conductor's own script leaves a package."""
    (folder := (project / INSTALLED).parent).mkdir()
    (project / INSTALLED).write_text(text)
    (folder / "__init__.py").write_text(f"from .{FUNCTION} import {FUNCTION}\n")
    edit(project / PACKAGE / "lerp_tensor.py", "._lerp_tensor_fwd_kernels ", ".lerp_tensor_kernel ")


@pytest.fixture
def script(project, monkeypatch, capsys):
    """Runs the project's script. Gives its exit status or error, and its summary."""

    def script(*arguments, meta=("--meta", project / PACKAGE / ".migration_meta.json")):
        monkeypatch.setattr(sys, "argv", ["script", *map(str, (*meta, *arguments))])
        try:
            runpy.run_path(str(project / "scripts/integrate_kernel.py"), run_name="__main__")
        except SystemExit as stop:
            return stop.code, None
        lines = capsys.readouterr().out.split("\n")
        return 0, next((json.loads(x[7:]) for x in lines if x.startswith("[json] ")), None)

    return script


def test_the_script_installs_a_delivery_with_its_design(run, script, project):
    deliver(project, "elsewhere", WRONG)
    file = deliver(project)
    file.with_name("DESIGN.md").write_text("# First\n")
    before = snapshot(project)
    assert script("--dry-run") == (0, None) and snapshot(project) == before

    status, summary = script("--skip-smoke")
    design = project / INSTALLED.replace(".py", "_DESIGN.md")
    assert (status, summary["smoke"], (project / INSTALLED).read_text()) == (0, "skipped", KERNEL)
    assert summary["sources"] == {FUNCTION: str(file)}
    assert summary["design_docs"] == {FUNCTION: str(design)}
    assert list(summary) == [
        *("op_slug", "family", "functions", "sources", "design_docs", "target_dir", "wrapper"),
        *("wrapper_rewritten", "reexported", "smoke", "timestamp"),
    ]

    file.with_name("DESIGN.md").write_text("# Second\n")
    assert script("--skip-smoke")[0] == 0 and design.read_text() == "# Second\n"
    append(design, "My notes.\n")
    assert "refused" in script("--skip-smoke")[0]
    assert run("integrate", OP, "--undo", "--project", project).exit_code == 0
    assert list(snapshot(design.parent)) == [design.name]


def test_the_script_tests_what_it_installs(script, project):
    deliver(project, text=WRONG)
    before = snapshot(project)
    assert script()[0].startswith("[error]") and snapshot(project) == before


def test_the_search_goes_from_the_named_place_to_any(script, project):
    def found(*arguments):
        return script("--skip-smoke", *arguments)[1]["sources"][FUNCTION]

    assert "there is no" in script()[0]
    other = deliver(project, "other")
    assert found() == str(other)
    deliver(project, "third")
    assert "no one conductor product" in script()[0]
    renamed = other.rename(other.with_name("tuned.py"))
    assert found("--func-dir", f"{FUNCTION}={other.parent}") == str(renamed)
    named = ("--op-slug", "lerp_tensor", "--family", "elementwise", "--functions", FUNCTION)
    assert script("--skip-smoke", meta=named)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--func-dir", "x"], "expected NAME=PATH"),
        (["--functions", "other"], "and not other"),
        (["--op-slug", "other"], "no operator was ported"),
        (["--wrapper", "other.py"], "the wrapper of"),
        (["--meta", "nowhere.json"], "nowhere.json"),
    ],
)
def test_the_script_names_what_is_wrong(script, arguments, message):
    assert message in script(*arguments)[0]


@pytest.mark.parametrize(
    ("text", "status"), [(KERNEL, "ok"), (WRONG, "failed")], ids=["right", "wrong"]
)
def test_tier_2_judges_a_repointed_wrapper(run, project, text, status):
    repoint(project, text)
    result = run("verify", OP, "--tier", 2, "--smoke", "--project", project, "--json")
    [found] = json.loads(result.stdout)["ops"]
    assert (found["status"], found["kernels"]) == (status, "integrated")
