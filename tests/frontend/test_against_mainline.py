"""Our front end against TileLang's own trace."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tileops.catalog.ported import ported as ported_operators

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tilelang") is None, reason="mainline tilelang is not installed"
)


def launches(project, tracer, log):
    environment = {
        **os.environ,
        "TRACER": tracer,
        "LAUNCH_LOG": str(log),
        "TILEOPS_DEVICE": "sim",
        "TILEOPS_KERNELS": "original",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "mainline", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*command, "tests/ops"], cwd=project, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return log.read_text().splitlines()


def test_the_sample_library_gives_the_same_bits_from_either_trace(ported, tmp_path):
    ours = launches(ported, "ours", tmp_path / "ours")
    assert ours == launches(ported, "mainline", tmp_path / "mainline")
    files = {operator.meta.test_path for operator in ported_operators(ported).values()}
    assert {line.partition("::")[0] for line in ours} == files
