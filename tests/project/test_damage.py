"""Whatever happens to the state, a run is right, or is refused by name with a remedy that works."""

import bz2
import json
import os
import shutil

import pytest

from tests.fixtures import append, edit, snapshot
from tests.project.ports import commit, git, sources
from tileops.catalog.ported import State, edited, state_of
from tileops.catalog.results import Results
from tileops.catalog.stored import STATE, key_of
from tileops.ownership import decoded

RELU = "tileops/ops/elementwise/relu.py"
MANIFEST = "tileops/manifest/elementwise.yaml"


def delete(file):
    file.unlink()


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def rewrite(file):
    """An edit by someone who knows the format, so that the file still unpacks."""
    data = file.read_bytes()
    if data.startswith(b"BZh"):
        file.write_bytes(bz2.compress(bz2.decompress(data).replace(b"e", b"a", 1) + b"\n\n"))
    else:
        file.write_bytes(data.replace(b"2", b"1") + b" ")


@pytest.fixture(scope="module")
def newer(sample, tmp_path_factory):
    """A revision that changes the two files which the user has edited."""
    library = shutil.copytree(sample, tmp_path_factory.mktemp("newer") / "library")
    edit(library / "src/tileops/ops/elementwise/activations.py", "max(input, 0)", "Positive part")
    edit(library / "src" / MANIFEST, '"torch.sigmoid"', '"torch.special.expit"')
    return library


@pytest.fixture
def start(tool, sample, tmp_path):
    root = tmp_path / "start"
    tool(root, sample, "ReluFwdOp", "SigmoidFwdOp")
    append(root / RELU, "\n\nOURS = 1\n")
    edit(root / MANIFEST, '"feature-map"', '"our-map"')
    Results(root).record("ReluFwdOp", "simulated", False)
    return root


def stages(result):
    return {each["op"]: each["stages"]["simulated"] for each in json.loads(result.stdout)["ops"]}


DAMAGES = [delete, truncate, rewrite]


def victims(root, damage):
    """The bases of unedited files are alike, so each gets one damage unless EXHAUSTIVE is set."""
    files = snapshot(root)
    alike = sorted(
        {f"{STATE}/objects/{key_of(decoded(data))}" for data in files.values()} & {*files}
    )
    spared = {*alike} - {*alike[DAMAGES.index(damage) :: len(DAMAGES)]}
    paths = (path for path in files if path.startswith(STATE))
    return [path for path in paths if path not in spared or "EXHAUSTIVE" in os.environ]


@pytest.mark.parametrize("damage", DAMAGES)
def test_every_file_in_turn(run, tool, sample, newer, start, tmp_path, damage):
    commands = [(sample, "AddFwdOp"), (newer, "update")]
    expected = []
    for number, command in enumerate(commands):
        tool(intact := shutil.copytree(start, tmp_path / f"intact{number}"), *command)
        expected.append(sources(intact))

    refusals = 0
    for path in victims(start, damage):
        for command, right in zip(commands, expected, strict=True):
            root = shutil.copytree(start, tmp_path / "damaged")
            damage(root / path)
            before = snapshot(root)
            listed = run("list", "--project", root, "--json")
            if listed.exit_code:
                assert path in listed.stderr
            else:
                assert stages(listed)["SigmoidFwdOp"] is None
                assert stages(listed)["ReluFwdOp"] == "failed" or "/results/" in path
            if (result := tool(root, *command, status=None)).exit_code:
                refusals += 1
                assert result.exit_code == 2 and f"{path}: error J2" in result.stderr
                assert snapshot(root) == {f"{STATE}/lock": b""} | before
                tool(root, sample, "update", "--repair")
                tool(root, *command)
            assert sources(root) == right, path
            shutil.rmtree(root)
    assert refusals > 5


def test_with_no_base_left_every_difference_is_shown(tool, newer, start):
    (start / STATE / "objects" / key_of(state_of(start).as_ported(RELU))).unlink()
    assert f"{RELU}:" in tool(start, newer, "update", "--repair", status=1).stdout
    text = (start / RELU).read_text()
    assert "<<<<<<< yours" in text and "OURS = 1" in text and "Positive part" in text


def test_a_state_that_is_all_gone_is_rebuilt(tool, sample, start):
    tool(start, sample, "SigmoidFwdOp", "--family", "gates")
    for folder in ("objects", "operators", "rosters"):
        shutil.rmtree(start / STATE / folder)
    assert "operators/ReluFwdOp" in tool(start, sample, "update", status=2).stderr
    tool(start, sample, "update", "--repair", status=1)
    assert "OURS = 1" in (start / RELU).read_text() and "our-map" in (start / MANIFEST).read_text()
    assert sorted(edited(State(start))) == [MANIFEST, RELU]
    assert (start / "tileops/ops/gates/sigmoid.py").exists()


def test_a_damaged_result_is_stale_until_the_check_runs_again(start):
    truncate(next((start / STATE / "results/ReluFwdOp").iterdir()))
    assert Results(start).of("ReluFwdOp")["simulated"].state == "stale"
    Results(start).record("ReluFwdOp", "simulated", True)
    assert Results(start).of("ReluFwdOp")["simulated"].state == "passed"


def test_a_later_format_is_refused(tool, sample, start):
    edit(start / STATE / "source.json", "2", "3")
    assert "source.json: error J16" in tool(start, sample, "update", "--repair", status=2).stderr
    (start / STATE / "source.json").unlink()
    tool(start, sample, "update")


@pytest.mark.parametrize("old, new", [(b"= 128", b"= 256"), (b"elementwise op", b"pointwise op")])
def test_a_replacement_in_every_file_is_an_edit(tool, sample, start, old, new):
    append(start / RELU, "# An elementwise op.\n")
    for path, data in snapshot(start).items():
        (start / path).write_bytes(data.replace(old, new))
    before = snapshot(start)
    tool(start, sample, "update")
    assert snapshot(start) == before and any(new in data for data in before.values())


def test_a_checkout_with_crlf_is_the_same_project(tool, sample, newer, start, tmp_path):
    git(start, "init")
    commit(start)
    git(tmp_path, "clone", "--config", "core.autocrlf=true", start, clone := tmp_path / "clone")
    assert b"\r\n" in (clone / RELU).read_bytes() and edited(State(clone)) == edited(State(start))
    assert Results(clone).of("ReluFwdOp")["simulated"].state == "failed"
    tool(clone, sample, "update")
    assert git(clone, "status", "--porcelain") == ""
    for root in (start, clone):
        tool(root, newer, "update")
    assert (clone / RELU).read_bytes() == (start / RELU).read_bytes().replace(b"\n", b"\r\n")


def test_state_is_a_small_part_of_a_first_port(start):
    lines = {path: data.count(b"\n") for path, data in snapshot(start).items()}
    assert sum(n for path, n in lines.items() if path.startswith(STATE)) < sum(lines.values()) / 10
