"""`explain`, `skill install`, `--help`, and the names that ports get."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tileops.port.cli.codes import all_codes
from tileops.port.names import slug


def test_a_rule_is_explained_with_its_example(run):
    result = run("explain", "k7")
    assert result.exit_code == 0
    assert result.stdout.startswith("K7 ")
    assert "npub::" in result.stdout.partition("After:")[2]


def test_the_specified_rules_are_all_listed(run):
    listed = {line.split()[0] for line in run("explain").stdout.splitlines()}
    counts = {"K": 11, "O": 6, "W": 1, "T": 4}
    assert listed >= {f"{kind}{n + 1}" for kind, count in counts.items() for n in range(count)}


def test_an_unknown_code_is_bad_input(run):
    assert run("explain", "Z9").exit_code == 2


@pytest.mark.parametrize(
    "arguments, code",
    [
        (["list"], "J1"),
        (["lower", "--all", "--target", "H100"], "N50"),
        (["verify", "--tier", "3"], "P14"),
        (["ReluFwdOp"], "P14"),
    ],
)
def test_json_is_printed_when_a_command_cannot_start(run, tmp_path, arguments, code):
    result = run(*arguments, "--project", tmp_path, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ops"]) == (2, [])
    assert [each["code"] for each in report["diagnostics"]] == [code]
    assert report["diagnostics"][0]["message"] in result.stderr


def test_a_mistyped_command_is_not_taken_for_an_operator(run):
    result = run("sumary")
    assert result.exit_code == 2 and "Did you mean summary?" in result.stderr


def test_explain_finds_every_code_that_any_module_declares():
    script = """
import importlib, pkgutil, tileops
from tileops.diagnostics import CODES
from tileops.port.cli.codes import all_codes

listed = set(all_codes())
for name in "catalog device frontend hivm lang lower npuir port sim spec".split():
    package = importlib.import_module(f"tileops.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"tileops.{name}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
assert set(CODES) == listed, set(CODES) - listed
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_skill_is_installed_for_both_agents(run, tmp_path):
    for _ in range(2):
        assert run("skill", "install", "--project", tmp_path).exit_code == 0
    for folder in (".agents", ".claude"):
        text = (tmp_path / folder / "skills/add-npu-op/SKILL.md").read_text()
        front = yaml.safe_load(text.split("---")[1])
        assert front["name"] == "add-npu-op"
        assert 0 < len(front["description"]) <= 1024
        assert set(re.findall(r"\b[A-Z]\d+\b", text)) <= set(all_codes())


def test_an_edited_skill_is_kept(run, tmp_path):
    mine = tmp_path / ".claude/skills/add-npu-op/SKILL.md"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert run("skill", "install", "--project", tmp_path).exit_code == 2
    assert mine.read_text() == "mine"
    assert not (tmp_path / ".agents").exists()


def test_help_loads_neither_torch_nor_libcst():
    command = [sys.executable, "-X", "importtime", "-m", "tileops.port", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "integrate" in result.stdout
    assert not re.search(r"\b(torch|libcst)\b", result.stderr)


@pytest.mark.parametrize(
    "name, reference, expected",
    [
        ("LogSumExpFwdOp", "torch.logsumexp", "logsumexp"),
        ("LogSoftmaxFwdOp", "torch.nn.functional.log_softmax", "log_softmax"),
        ("LerpTensorFwdOp", "torch.lerp", "lerp_tensor"),
        ("RMSNormFwdOp", None, "rms_norm"),
        ("SSDChunkScanFwdOp", None, "ssd_chunk_scan"),
        ("BatchNormBwdOp", "torch.nn.functional.batch_norm", "batch_norm_bwd"),
        ("FusedMoEExpertsFwdOp", None, "fused_moe_experts"),
        ("LeakyReLUFwdOp", None, "leaky_relu"),
        ("FFTC2COp", None, "fft_c2c"),
        ("AvgPool2dFwdOp", None, "avg_pool2d"),
        ("NotFwdOp", None, "not_op"),
    ],
)
def test_slugs(name, reference, expected):
    assert slug(name, reference) == expected
