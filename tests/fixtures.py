"""Fixtures that the whole suite shares."""

import shutil

import pytest
from click.testing import CliRunner

from tileops.port.cli import main
from tileops.port.sample import LIBRARY


@pytest.fixture(scope="session")
def run():
    """Runs `tileops-port` in this process, and fails the test if that ends in a traceback."""

    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def sample():
    """The sample GPU library. Do not change it: use `library` for that."""
    return LIBRARY


@pytest.fixture
def library(sample, tmp_path):
    """A copy of the sample library."""
    return shutil.copytree(sample, tmp_path / "library")


@pytest.fixture(scope="session")
def ported(run, sample, tmp_path_factory):
    """A project with every sample operator. Do not change it: use `project` for that."""
    root = tmp_path_factory.mktemp("ported")
    result = run("--all", "--gpu-repo-root", sample, "--project", root, "--no-verify")
    assert result.exit_code == 0, result.output
    return root


@pytest.fixture
def project(ported, tmp_path):
    """A copy of the ported project."""
    return shutil.copytree(ported, tmp_path / "project")


def snapshot(root):
    """Every file under a folder, with its bytes."""
    files = (file for file in root.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def edit(file, old, new):
    """Replace the first `old` in a file, which must have one."""
    text = file.read_bytes().decode()
    assert old in text, f"{old!r} is not in {file}"
    file.write_bytes(text.replace(old, new, 1).encode())


def append(file, text):
    file.write_bytes(file.read_bytes() + text.encode())
