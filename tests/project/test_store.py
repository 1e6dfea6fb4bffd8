import ast
import itertools
import json
import random
import subprocess
import sys

import pytest
import yaml

from tests.fixtures import append, edit, snapshot
from tests.project.ports import BASE, EXPORTS, MANIFEST, WORKLOADS, codes, port, write
from tileops.catalog.ported import ported
from tileops.catalog.shares import import_block
from tileops.diagnostics import BadInput
from tileops.port.project import Project

OP = "tileops/ops/demo/b.py"


def test_order_of_porting_does_not_show(tmp_path):
    write(tmp_path / "together", *map(port, "ABC"))
    for order in itertools.permutations("ABC"):
        root = tmp_path / "".join(order)
        for name in order:
            write(root, port(name))
        assert snapshot(root) == snapshot(tmp_path / "together")


def test_second_run_changes_nothing(tmp_path):
    write(tmp_path, port("A"))
    before = snapshot(tmp_path)
    written = write(tmp_path, port("A", created_at="2027-01-01T00:00:00Z"))
    assert (written.changed, snapshot(tmp_path)) == ([], before)
    assert written.metas["A"].created_at == "2026-01-01T00:00:00Z"
    assert [path for path, text in before.items() if b"2026-01" in text] == [
        "tileops/kernels/demo/a/.migration_meta.json"
    ]


def test_shared_files_are_assembled(tmp_path):
    write(tmp_path, port("B"), port("A"))
    assert (tmp_path / EXPORTS).read_text() == (
        'from .a import A\nfrom .b import B\n\n__all__ = ["A", "B"]\n'
    )
    assert (tmp_path / WORKLOADS).read_text() == (
        '"""Inputs."""\n\nfrom math import a, b\n\nimport torch\n\n\nclass Base:\n    pass\n\n\n'
        "class AWorkload(Base):\n    size = 1\n\n\nclass BWorkload(Base):\n    size = 1\n"
    )


def test_imports_are_in_ruffs_order():
    statements = [
        "from . import sibling",
        "from .. import parent",
        "from .deep import z, LIMIT, Kind",
        "from tileops.lang import language as T",
        "from tileops.lang import jit",
        "import torch.nn.functional as F",
        "import torch",
        "from typing import Any",
        "import os, ast",
        "from __future__ import annotations",
        f"from tileops.ops import {', '.join(f'LongName{letter}' for letter in 'ABCDEFGHIJ')}",
    ]
    options = ["--isolated", "--select=I", "--line-length=100", "--diff"]
    first_party = "lint.isort.known-first-party=['tileops']"
    command = [sys.executable, "-m", "ruff", "check", *options, "--config", first_party, "-"]
    result = subprocess.run(command, input=import_block(statements), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_name_is_imported_once():
    statements = ["from .log_softmax import Kernel, Log", "from .softmax import Kernel"]
    assert import_block(statements) == "from .log_softmax import Log\nfrom .softmax import Kernel\n"


@pytest.mark.parametrize("bom, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_edits_survive_a_changed_port(tmp_path, bom, newline):
    write(tmp_path, port("B"))
    text = (tmp_path / OP).read_text().replace("LIMIT = 1", "LIMIT = 2  # 上限")
    (tmp_path / OP).write_text(bom + text, "utf-8", newline=newline)
    assert codes(write(tmp_path, port("B", body="return -x")), "B") == []
    expected = bom + text.replace("return x", "return -x").replace("\n", newline)
    assert (tmp_path / OP).read_bytes() == expected.encode()


def test_overlap_is_a_conflict_until_it_is_resolved(tmp_path):
    write(tmp_path, port("B"))
    edit(tmp_path / OP, "return x", "return 2 * x")
    for _ in range(2):
        (found,) = write(tmp_path, port("B", body="return -x")).diagnostics["B"]
        assert (found.code, found.file, found.line) == ("J8", OP, 7)
    assert (
        (tmp_path / OP)
        .read_text()
        .endswith("<<<<<<< yours\n    return 2 * x\n=======\n    return -x\n>>>>>>> tileops-port\n")
    )
    (tmp_path / OP).write_text("resolved = True\n")
    assert codes(write(tmp_path, port("B", body="return -x")), "B") == []
    assert (tmp_path / OP).read_text() == "resolved = True\n"


def test_git_is_needed_only_to_merge(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write(tmp_path, port("B"))
    write(tmp_path, port("B", body="return -x"))
    edit(tmp_path / OP, "LIMIT = 1", "LIMIT = 2")
    before = snapshot(tmp_path)
    with pytest.raises(BadInput, match=f"{OP}: error J14"):
        write(tmp_path, port("B"))
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("path", [OP, BASE, MANIFEST, port("B").meta.meta_path])
def test_deleted_file_stays_deleted(tmp_path, path):
    write(tmp_path, port("B"))
    (tmp_path / path).unlink()
    assert codes(write(tmp_path, port("B", body="return -x")), "B") == ["J10"]
    assert not (tmp_path / path).exists()
    write(tmp_path, port("C"))
    assert (tmp_path / path).exists() == (path == MANIFEST)


def test_files_that_were_there_first_are_kept(tmp_path):
    (tmp_path / "tileops/port/cli").mkdir(parents=True)
    (tmp_path / "tileops/manifest").mkdir()
    (tmp_path / "pyproject.toml").write_text("mine = true\n")
    (tmp_path / MANIFEST).write_text("Mine:\n  family: demo")
    assert codes(write(tmp_path, port("A")), "A") == ["J9"]
    assert codes(write(tmp_path, port("B")), "B") == []
    assert (tmp_path / "pyproject.toml").read_text() == "mine = true\n"
    assert set(yaml.safe_load((tmp_path / MANIFEST).read_text())) == {"A", "B", "Mine"}


def test_own_entries_stay_beside_new_operators(tmp_path):
    write(tmp_path, port("B"))
    append(tmp_path / MANIFEST, "\n# Ours.\nMine:\n  family: demo\n")
    append(tmp_path / WORKLOADS, "\n\nclass Mine(BWorkload):\n    size = 9\n# The end.\n")
    edit(tmp_path / WORKLOADS, "import b", "import b, tau")
    edit(tmp_path / EXPORTS, "import B\n", "import B\nfrom .mine import Mine\n")
    edit(tmp_path / EXPORTS, '"B"]', '"B", "Mine"]')
    written = write(tmp_path, port("A"), port("C"))
    assert codes(written, "A") == codes(written, "C") == []
    assert "\n# Ours.\nMine:\n  family: demo\n" in (tmp_path / MANIFEST).read_text()
    assert list(yaml.safe_load((tmp_path / MANIFEST).read_text())) == ["A", "B", "Mine", "C"]
    workloads = (tmp_path / WORKLOADS).read_text()
    assert "from math import a, b, c, tau\n" in workloads and "# The end.\n" in workloads
    classes = [node.name for node in ast.parse(workloads).body if isinstance(node, ast.ClassDef)]
    assert classes == ["Base", "AWorkload", "BWorkload", "Mine", "CWorkload"]
    assert (tmp_path / EXPORTS).read_text() == (
        "from .a import A\nfrom .b import B\nfrom .mine import Mine\nfrom .c import C\n\n"
        '__all__ = ["A", "B", "C", "Mine"]\n'
    )


def test_an_export_with_a_comment_keeps_it(tmp_path):
    write(tmp_path, port("B"))
    edit(tmp_path / EXPORTS, '["B"]', '[\n    "B",\n    "Mine",  # ours\n]')
    assert codes(write(tmp_path, port("A")), "A") == []
    text = (tmp_path / EXPORTS).read_text()
    scope = {}
    exec(text[text.index("__all__") :], scope)
    assert sorted(scope["__all__"]) == ["A", "B", "Mine"] and "# ours" in text


@pytest.mark.parametrize("seed", range(8))
def test_an_edit_stays_in_its_entry_though_entries_look_alike(tmp_path, seed):
    chance = random.Random(seed)
    expected = {}
    for name in chance.sample("ABCDEFG", 7):
        assert codes(write(tmp_path, port(name)), name) == []
        expected[name] = "implemented"
        victim = chance.choice(sorted(expected))
        entry = f"{victim}:\n  family: demo\n  workloads:\n  - {{n: 1}}\n  status: "
        edit(tmp_path / MANIFEST, entry + expected[victim], entry + f"edit{name}")
        expected[victim] = f"edit{name}"
    entries = yaml.safe_load((tmp_path / MANIFEST).read_text())
    assert {name: entry["status"] for name, entry in entries.items()} == expected


def test_edits_and_own_files_follow_a_change_of_family(tmp_path):
    write(tmp_path, port("B"))
    edit(tmp_path / OP, "LIMIT = 1", "LIMIT = 2")
    (tmp_path / "tileops/kernels/demo/b/tuned.py").write_text("mine\n")
    assert codes(write(tmp_path, port("B", family="other")), "B") == []
    assert "LIMIT = 2" in (tmp_path / "tileops/ops/other/b.py").read_text()
    assert (tmp_path / "tileops/kernels/other/b/tuned.py").read_text() == "mine\n"
    assert not [path for path in tmp_path.rglob("*") if "demo" in path.name]


def test_fields_added_to_the_conductors_file_stay(tmp_path):
    file = tmp_path / write(tmp_path, port("B")).metas["B"].meta_path
    edit(file, '  "op_slug"', '  "owner": "us",\n  "op_slug"')
    changed = port("B")
    changed.meta.extracted_functions.append("other")
    write(tmp_path, changed)
    fields = json.loads(file.read_text())
    assert (fields["owner"], fields["extracted_functions"]) == ("us", ["kernel", "other"])


def test_dry_run_prints_a_patch_and_writes_nothing(tmp_path):
    assert "+++ b/pyproject.toml\n" in write(tmp_path / "new", port("B"), dry_run=True).diff
    assert not (tmp_path / "new").exists()
    write(tmp_path, port("B"))
    before = snapshot(tmp_path)
    diff = write(tmp_path, port("B", body="return -x"), dry_run=True).diff
    assert diff.startswith(f"--- a/{OP}\n") and diff.endswith("-    return x\n+    return -x\n")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "files, inside, accepted",
    [
        ([".git/HEAD", "env/pyvenv.cfg", ".claude/skills/x/SKILL.md"], "", True),
        (["tileops/port/cli/__init__.py", "README.md"], "", True),
        (["notes.txt"], "", False),
        (["notes.txt"], "new", True),
        (["tileops/__init__.py", "tileops/manifest/a.yaml"], "", False),
        (["src/tileops/__init__.py", "src/tileops/manifest/a.yaml"], "new/npu", False),
    ],
)
def test_which_folders_are_accepted(tmp_path, files, inside, accepted):
    for path in files:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    if accepted:
        assert OP in write(tmp_path / inside, port("B")).changed
    else:
        with pytest.raises(BadInput, match="J3"):
            Project(tmp_path / inside)


def test_revisions_are_not_mixed(tmp_path):
    write(tmp_path, port("A"))
    with pytest.raises(BadInput, match="revision one, not two"):
        write(tmp_path, port("B"), revision="two")
    assert list(ported(tmp_path)) == ["A"]


@pytest.mark.parametrize("family", ["../../../outside", "../../.git"])
def test_names_cannot_lead_outside(tmp_path, family):
    with pytest.raises(BadInput, match="J4"):
        write(tmp_path / "project", port("A", family=family))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("link", ["tests", OP, ".tileops-port/objects", ".tileops-port/lock"])
def test_links_cannot_lead_outside(tmp_path, link):
    root, outside = tmp_path / "project", tmp_path / "outside"
    (root / ".tileops-port").mkdir(parents=True)
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(outside)
    with pytest.raises(BadInput, match="J4"):
        write(root, port("B"))
    assert not outside.exists() and not (root / BASE).exists()


def test_clashing_operators_are_refused(tmp_path):
    write(tmp_path, port("Ab"))
    with pytest.raises(BadInput, match="Ab and AB disagree about this file"):
        write(tmp_path, port("AB"))
    other = port("D")
    other.shares[WORKLOADS].blocks["0"] = "Base = object\n"
    with pytest.raises(BadInput, match="C and D disagree about its entry '0'"):
        write(tmp_path, port("C"), other)
