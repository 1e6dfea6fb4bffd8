import re
import shutil
from pathlib import Path

import pytest


def write_host(root):
    _, *parts = re.split(r"(?m)^=== (.*)\n", Path(__file__).with_name("host.txt").read_text())
    for path, text in zip(parts[::2], parts[1::2], strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


@pytest.fixture
def host(tmp_path):
    """A host as its maintainers have it."""
    return write_host(tmp_path / "host")


@pytest.fixture(scope="session")
def _added(run, sample, tmp_path_factory):
    root = write_host(tmp_path_factory.mktemp("host"))
    names = ["SoftmaxFwdOp", "RMSNormFwdOp"]
    result = run(*names, "--gpu-repo-root", sample, "--project", root, "--no-verify")
    assert result.exit_code == 0, result.output
    return root


@pytest.fixture
def added(_added, tmp_path):
    """A host to which SoftmaxFwdOp and RMSNormFwdOp were added."""
    return shutil.copytree(_added, tmp_path / "added")
