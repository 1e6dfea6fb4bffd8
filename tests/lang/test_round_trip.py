"""`lower`, an edit, and `integrate`."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.fixtures import append, edit, snapshot
from tileops.lang.calls import Serves

OP, FUNCTION = "RMSNormFwdOp", "_rms_norm_kernel"
FOLDER = "tileops/kernels/normalization/rms_norm/rms_norm_kernel"
DECODE = "build/lowered/rms_norm/rms_norm_kernel_decode_float16.py"

CALLS = """
import torch
from tileops.lang.choice import using
from tileops.lang.record import recording
from tileops.ops.normalization import RMSNormFwdOp

def call(rows, **options):
    RMSNormFwdOp(**options)(torch.ones(rows, 2048).half(), torch.ones(2048).half())

with recording() as launches:
    call(1), call(3), call(1, eps=0.5)
    with using(integrated=False):
        call(1)
print(*(each.kernels for each in launches))
"""


def report(run, root, *arguments):
    [only] = json.loads(run(*arguments, "--project", root, "--json").stdout)["ops"]
    return only


@pytest.fixture(scope="module")
def _lowered(run, ported, tmp_path_factory):
    root = shutil.copytree(ported, tmp_path_factory.mktemp("lowered") / "a project")
    assert run("lower", OP, "--project", root).exit_code == 0
    return root


@pytest.fixture
def lowered(_lowered, tmp_path):
    return shutil.copytree(_lowered, tmp_path / "a project")


def test_a_file_serves_its_own_call_and_the_lowered_kernel_the_others(run, lowered):
    file = lowered / DECODE
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    found = report(run, lowered, "integrate", OP, file.parent)
    assert found["launched"] == [{"name": FUNCTION, "kernels": "integrated"}]
    assert len(found["exact"]) == len(list(file.parent.iterdir())) > 1
    done = subprocess.run(
        [sys.executable, "-c", CALLS], cwd=lowered, capture_output=True, text=True
    )
    assert done.stdout.split("\n")[-2] == "integrated lowered lowered lowered", done.stderr

    assert run("integrate", OP, "--undo", "--project", lowered).exit_code == 0
    assert not (lowered / FOLDER).exists()


def test_an_edit_is_judged_at_the_files_own_shape(run, lowered):
    """No test has this shape, so nothing else would see the fault."""
    edit(lowered / DECODE, "T.vmul(", "T.vadd(")
    before = snapshot(lowered)
    found = report(run, lowered, "integrate", OP, lowered / DECODE, "--no-compare")
    assert found["status"] == "refused" and "(in decode-float16)" in str(found["diagnostics"])
    assert snapshot(lowered) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"'{FUNCTION}'", "'other'", "it serves other"),
        ("'format': 1", "'format': 2", "format 2 is not 1"),
        ("'views'", "'vistas'", "cannot read its SERVES"),
        ("'factory': '", "'factory': 'no_", "does not define its factory"),
    ],
)
def test_a_broken_declaration_is_bad_input(run, lowered, old, new, message):
    edit(lowered / DECODE, old, new)
    result = run("integrate", OP, lowered / DECODE, "--project", lowered)
    assert result.exit_code == 2 and message in result.output


def test_the_prompts_say_what_is_lowered_until_that_is_stale(run, lowered):
    [known] = report(run, lowered, "prompts", OP)["lowered"]
    assert (known["function"], known["provider"]) == (FUNCTION, "lowered")
    assert known["workloads"] > 1 and 1 <= known["times_bound"][0] <= known["times_bound"][1]
    append(lowered / "tileops/ops/normalization/rms_norm.py", "# An edit.\n")
    assert f"run `tileops-port lower {OP}`" in run("prompts", OP, "--project", lowered).output


@pytest.mark.parametrize(
    ("rows", "elements", "sizes"),
    [(5, 40, (5,)), (64, 512, (64,)), (65, 520, None), (0, 0, None), (5, 48, None)],
)
def test_a_count_stands_for_one_number_up_to_a_limit(rows, elements, sizes):
    pattern = {"M": "<n>", "shape": ["8*<n>"], "seed": "<any>"}
    text = Serves("f", "g", [pattern], [], {}, [], ["<n>"], most=64).text()
    fitted = Serves.of(text).fitted({"M": rows, "shape": [elements], "seed": 3, "other": 1})
    assert (fitted and fitted.sizes) == sizes
