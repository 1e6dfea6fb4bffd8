"""A kill, a full disk or another run, at every step that changes the disk."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.fixtures import append, edit, snapshot
from tests.project.ports import MANIFEST, port, write
from tileops.catalog.results import Results
from tileops.catalog.standing import standings
from tileops.diagnostics import BadInput, DiagnosticError

OP = "tileops/ops/demo/a.py"


class Killed(BaseException):
    """Nothing in the store catches this, so no cleaning up happens."""


@contextmanager
def failing(step, error):
    """Fail the numbered change to the disk, and all later ones. A write is left half done."""
    counter = itertools.count()

    def wrap(original):
        def change(target, *arguments, **options):
            if next(counter) >= step:
                if original.__name__ == "write_bytes":
                    original(target, arguments[0][:5])
                raise error
            return original(target, *arguments, **options)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write_bytes", "replace", "mkdir", "unlink"):
            patch.setattr(Path, name, wrap(getattr(Path, name)))
        yield


def change(root):
    """A run that merges, adds, moves and deletes files."""
    return write(root, port("A", body="return -x"), port("B", family="other"))


@pytest.fixture
def start(tmp_path):
    root = tmp_path / "start"
    write(root, port("A"), port("B"))
    edit(root / OP, "LIMIT = 1", "LIMIT = 2")
    append(root / MANIFEST, "Mine: {}\n")
    Results(root).record("B", "simulated", True)
    return root


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))])
def test_the_next_run_finishes_whatever_step_failed(tmp_path, start, error):
    finished = shutil.copytree(start, tmp_path / "finished")
    change(finished)
    before, expected = snapshot(start), snapshot(finished)
    for step in itertools.count():
        root = shutil.copytree(start, tmp_path / str(step))
        try:
            with failing(step, error):
                change(root)
            break
        except BadInput:
            assert snapshot(root) == before
        except (Killed, DiagnosticError):
            list(standings(Results(root)))
        change(root)
        assert snapshot(root) == expected, f"after a failure at step {step}"
    assert step > 50


def test_an_edit_made_after_a_kill_is_merged(start, monkeypatch):
    def kill(root):
        if (root / ".tileops-port/pending").exists():
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("tileops.port.project.transaction.finish_pending", kill)
        change(start)
    edit(start / OP, '"""A."""', '"""Edited."""')
    append(start / "tileops/ops/demo/b.py", "# Edited.\n")
    write(start, port("C"))
    assert (start / OP).read_text() == (
        '"""Edited."""\n\nLIMIT = 2\n\n\ndef forward(x):\n    return -x\n'
    )
    assert "# Edited." in (start / "tileops/ops/demo/b.py").read_text()


def test_a_result_that_cannot_be_recorded_is_an_error(start):
    with failing(1, OSError(errno.ENOSPC, "Full")), pytest.raises(DiagnosticError, match="Full"):
        Results(start).record("B", "simulated", False)
    assert Results(start).of("B")["simulated"].passed


def test_runs_at_once_take_turns(tmp_path):
    groups = ["ABCD", "EFGH", "IJAB"]
    script = (
        "import pathlib, sys\nfrom tests.project.ports import port, write\n"
        "print(flush=True), input()\n"
        "for name in sys.argv[2]: write(pathlib.Path(sys.argv[1]), port(name))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    runs = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path / "raced", names], **pipes)
        for names in groups
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        os.write(run.stdin.fileno(), b"\n")
    for run in runs:
        run.communicate()
        assert run.returncode == 0
    write(tmp_path / "alone", *map(port, "ABCDEFGHIJ"))
    assert snapshot(tmp_path / "raced") == snapshot(tmp_path / "alone")


@pytest.mark.parametrize("name", ["journal.json", "0.new"])
def test_a_damaged_unfinished_run_is_refused_and_can_be_run_again(start, tmp_path, name):
    change(finished := shutil.copytree(start, tmp_path / "finished"))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr("tileops.port.project.transaction._steps", Mock(side_effect=Killed))
        change(start)
    (start / ".tileops-port/pending" / name).write_text("{")
    with pytest.raises(BadInput, match=f"{name}: error J17"):
        change(start)
    shutil.rmtree(start / ".tileops-port/pending")
    change(start)
    assert snapshot(start) == snapshot(finished)
