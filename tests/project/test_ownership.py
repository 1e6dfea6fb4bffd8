"""No command replaces or deletes a file that it did not write, or follows a link to do so."""

import ast
import json
import shutil

import pytest
from click.testing import CliRunner

from tests.fixtures import append, edit, snapshot
from tests.lang.test_integrate_command import INSTALLED, KERNEL, OP
from tests.project.ports import MANIFEST, codes, port, write
from tileops.catalog.results import Results
from tileops.diagnostics import BadInput
from tileops.lang import cache
from tileops.port import integrate
from tileops.port.cli import extract
from tileops.port.outcome import Outcome

A = "tileops/ops/demo/a.py"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "cache"))


def linked(file, target):
    """Move a file or a folder, and leave a link to it."""
    file.rename(target)
    file.symlink_to(target)


@pytest.mark.parametrize("path", [A, "tileops/ops/demo"])
@pytest.mark.parametrize("change", [{"body": "return -x"}, {"family": "other"}])
def test_a_port_changes_nothing_through_a_link(tmp_path, path, change):
    write(tmp_path, port("A"))
    linked(tmp_path / path, tmp_path / "mine")
    before = snapshot(tmp_path)
    assert write(tmp_path, port("A")).changed == []
    with pytest.raises(BadInput, match="J4"):
        write(tmp_path, port("A", **change))
    assert snapshot(tmp_path) == before


def test_links_stay_behind_when_their_operator_moves(tmp_path):
    write(root := tmp_path / "project", port("A"))
    (root / "notes").mkdir()
    targets = [root / "notes/plan.md", tmp_path / "outside.md"]
    for target in targets:
        target.write_text("mine")
    for target in (*targets, root / "notes"):
        (root / "tileops/kernels/demo/a" / target.name).symlink_to(target)
    assert codes(write(root, port("A", family="other")), "A") == ["J11"] * 3
    assert [target.read_text() for target in targets] == ["mine", "mine"]


def test_a_dropped_operator_leaves_what_a_link_leads_to(tool, sample, project):
    linked(project / "tests/ops/test_relu.py", project / "test_mine.py")
    assert "J11" in tool(project, sample, "update", "--drop", "ReluFwdOp").stdout
    assert (project / "test_mine.py").exists()


def test_a_conflict_in_a_file_that_no_operator_has_is_not_forgotten(tmp_path):
    write(tmp_path, port("A"))
    edit(tmp_path / MANIFEST, "{n: 1}", "{n: 2}")
    assert codes(write(tmp_path, port("A", family="other")), "A") == ["J8"]
    assert codes(write(tmp_path, port("B", family="third")), "B") == ["J8"]
    Results(tmp_path).record("B", "ported", False)
    (tmp_path / MANIFEST).unlink()
    assert Results(tmp_path).of("B")["ported"].state == "stale"
    assert codes(write(tmp_path, port("B", family="third")), "B") == []


@pytest.mark.parametrize("out", [None, "notes"])
def test_a_report_replaces_only_its_own(run, project, out):
    folder = project / (out or "report")
    command = ("report", "--project", project, *(("--out", folder) if out else ()))
    page = folder / "report.md"
    assert run(*command).exit_code == 0
    page.write_bytes(b"\xef\xbb\xbf" + page.read_bytes().replace(b"\n", b"\r\n"))
    renamed = project.rename(project.with_name("renamed"))
    project.symlink_to(renamed)
    assert run(*command).exit_code == 0 and page.read_text().startswith("# renamed")

    (folder / "report.html").unlink()
    for text in (page.read_text().replace("Stage", "Our stage"), "mine"):
        page.write_text(text)
        assert "J18" in run(*command).stderr
        assert snapshot(folder) == {"report.md": text.encode()}
    page.unlink()
    page.symlink_to(folder / "absent.md")
    assert "J4" in run(*command).stderr and snapshot(folder) == {}


def test_lower_keeps_copies_and_links_and_takes_any_label(run, project):
    edit(project / "tileops/manifest/elementwise.yaml", '"blend"', '"混合 é"')

    def lower():
        result = run("lower", OP, "--project", project, "--jobs", 1, "--json")
        return json.loads(result.stdout)["ops"][0]

    first = lower()
    labels = [(each["label"], each["dtype"]) for each in first["workloads"]]
    assert labels.count(("混合 é", "float16")) == 1 and "\\" not in str(labels)
    one, two, three, *_ = sorted((project / "build/lowered/lerp_tensor").iterdir())
    shutil.copy(one, one.with_name("saved.py"))
    two.write_bytes(two.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(one, mine := project / "mine.py")
    three.unlink(), three.symlink_to(mine)
    before = snapshot(project / "build")
    warned = [each["file"] for each in lower()["diagnostics"] if each["code"] == "I10"]
    assert warned == [str(three.relative_to(project))] and snapshot(project / "build") == before


def test_the_cache_deletes_only_its_entries(run, ported):
    shelf = cache.shelf("tileops.kernels.elementwise.relu")
    shelf.mkdir(parents=True)
    (shelf / "mine.py").write_text("mine")
    (shelf / f"{'0' * 12}-{'0' * 32}.py").write_text("outdated")
    assert run("cache", "clear", "--all", "--project", ported).exit_code == 0
    assert snapshot(shelf) == {"mine.py": b"mine"}


def test_the_skill_and_the_extractor_write_through_no_link(run, sample, tmp_path):
    skill = tmp_path / ".claude/skills/add-npu-op/SKILL.md"
    skill.parent.mkdir(parents=True)
    for link in (skill, tmp_path / "kernels.py"):
        link.symlink_to(tmp_path / "absent")
    assert "J4" in run("skill", "install", "--project", tmp_path).stderr
    options = ["--op-name", "ReluFwdOp", "--gpu-repo-root", sample, "--out", link]
    assert "J4" in CliRunner().invoke(extract.command, list(map(str, options))).stderr
    assert snapshot(tmp_path) == {} and link.is_symlink()


def test_agents_may_share_a_folder_of_skills(run, tmp_path):
    (tmp_path / ".agents").mkdir()
    (tmp_path / ".claude").symlink_to(".agents")
    assert run("skill", "install", "--project", tmp_path).exit_code == 0
    assert (tmp_path / ".claude/skills/add-npu-op/SKILL.md").is_file()


@pytest.mark.parametrize("source", ["in place", "a link", "deleted", "changed", "kept"])
def test_undo_deletes_only_a_spare_copy(run, project, tmp_path, monkeypatch, source):
    # The tests of `integrate` run the kernel. Here it only has to be installed.
    launched = [{"name": INSTALLED.rpartition("/")[2][:-3], "kernels": "integrated"}]
    passed = [Outcome(OP, details={"launched": launched})]
    monkeypatch.setattr(integrate, "tier2", lambda *arguments, **options: passed)
    installed = project / INSTALLED
    installed.parent.mkdir()
    file = installed if source == "in place" else tmp_path / "kernel.py"
    file.write_text(KERNEL)
    if source == "a link":
        installed.symlink_to(file := file.rename(project / "kernel.py"))
    assert run("integrate", OP, file, "--project", project).exit_code == 0
    if source == "deleted":
        file.unlink()
    if source == "changed":
        append(file, "# The next attempt.\n")
    if source in ("in place", "a link"):
        (other := tmp_path / "other.py").write_text(KERNEL + "# Another.\n")
        assert "I10" in run("integrate", OP, other, "--project", project).stdout
    assert run("integrate", OP, "--undo", "--project", project).exit_code == 0
    assert (installed if source != "kept" else file).read_text() == KERNEL
    assert installed.exists() == (source != "kept")


@pytest.mark.parametrize(
    "top, encoding, word",
    [
        ("# coding: shift_jis\n", "shift_jis", "形状"),
        ("#!/usr/bin/env python\n# vim: set fileencoding=latin-1 :\n", "latin-1", "größe"),
        ("", "utf-8-sig", "形状"),
    ],
)
def test_text_survives_the_librarys_encoding(tool, library, tmp_path, top, encoding, word):
    file = library / "src/tileops/ops/op_base.py"
    file.write_text(f'{top}{file.read_text()}WORD = "{word}"\n', encoding)
    tool(tmp_path / "project", library, "ReluFwdOp")
    tree = ast.parse((tmp_path / "project/tileops/ops/op_base.py").read_bytes())
    assert tree.body[-1].value.value == word


def test_a_licence_keeps_its_bytes(tool, library, tmp_path):
    (library / "LICENSE").write_bytes(notice := "© Müller\n".encode("latin-1"))
    assert notice in tool(tmp_path / "project", library, "ReluFwdOp", "--dry-run").stdout_bytes
    tool(tmp_path / "project", library, "ReluFwdOp")
    assert (tmp_path / "project/LICENSE.TileOPs").read_bytes() == notice
