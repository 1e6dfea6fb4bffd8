"""Two git branches port operators, and are merged."""

import random

import pytest

from tests.fixtures import append, edit
from tests.project.ports import EXPORTS, WORKLOADS, commit, git, port, sources, write
from tileops.catalog.results import Results
from tileops.catalog.stored import STATE

MANIFEST = "tileops/manifest/elementwise.yaml"


def merged(root, one, two, style="merge"):
    """Do some work on each of two branches, merge them, and give the files that conflict."""
    git(root, "init", "--initial-branch=main")
    commit(root)
    for branch, work in ("one", one), ("two", two):
        git(root, "checkout", "-b", branch, "main")
        work()
        commit(root)
    git(root, "-c", f"merge.conflictStyle={style}", "merge", "one", check=False)
    conflicts = git(root, "diff", "--name-only", "--diff-filter=U").split()
    assert not [path for path in conflicts if path.startswith(STATE)]
    return conflicts


@pytest.fixture
def root(tmp_path):
    return tmp_path / "project"


@pytest.mark.parametrize(
    "first, one, two, choice",
    [
        ("ReluFwdOp", "AddFwdOp", "MulFwdOp", "merge"),
        ("ReluFwdOp", "AddFwdOp", "MulFwdOp", "diff3"),
        ("ReluFwdOp", "AddFwdOp", "MulFwdOp", "--ours"),
        ("ReluFwdOp", "AddFwdOp", "SigmoidFwdOp", "--theirs"),
        ("ReluFwdOp", "SoftmaxFwdOp", "RMSNormFwdOp", "merge"),
        ("SoftmaxFwdOp", "AddFwdOp", "MulFwdOp", "merge"),
        ("SoftmaxFwdOp", "AddFwdOp", "MulFwdOp", "--ours"),
    ],
)
def test_update_gives_a_port_of_them_all(tool, sample, root, tmp_path, first, one, two, choice):
    def work(op, passed):
        tool(root, sample, op)
        for name in (first, op):
            Results(root).record(name, "simulated", passed, device=op)

    tool(root, sample, first)
    Results(root).record(first, "simulated", True)
    style = choice if choice == "diff3" else "merge"
    conflicts = merged(root, lambda: work(one, False), lambda: work(two, True), style)
    if choice.startswith("--"):
        git(root, "checkout", choice, *conflicts)
    tool(root, sample, "update")
    tool(tmp_path / "fresh", sample, first, one, two)
    assert sources(root) == sources(tmp_path / "fresh")
    states = [Results(root).of(op)["simulated"].state for op in (first, one, two)]
    assert states == ["failed", "failed", "passed"]


def test_the_edits_of_both_branches_are_kept(tool, sample, root, tmp_path):
    def work(where, op, name):
        tool(where, sample, op)
        edit(where / MANIFEST, f"{op}:\n", f"{op}:\n  owner: {name}\n")
        append(where / "tileops/ops/elementwise/__init__.py", f"{name.upper()} = 1\n")

    for where in (root, fresh := tmp_path / "fresh"):
        tool(where, sample, "ReluFwdOp")
    assert merged(root, lambda: work(root, "AddFwdOp", "a"), lambda: work(root, "MulFwdOp", "b"))
    tool(root, sample, "SigmoidFwdOp")
    tool(fresh, sample, "SigmoidFwdOp")
    work(fresh, "AddFwdOp", "a"), work(fresh, "MulFwdOp", "b")
    assert {path: sorted(lines) for path, lines in sources(root).items()} == {
        path: sorted(lines) for path, lines in sources(fresh).items()
    }


def test_edits_that_disagree_stay_a_conflict(tool, sample, root):
    def work(op):
        tool(root, sample, op)
        edit(root / MANIFEST, "ReluFwdOp:\n", f"ReluFwdOp:\n  owner: {op}\n")

    tool(root, sample, "ReluFwdOp")
    merged(root, lambda: work("AddFwdOp"), lambda: work("MulFwdOp"))
    for _ in range(2):
        assert "J8" in tool(root, sample, "update", status=1).stdout
        text = (root / MANIFEST).read_text()
        assert text.count("<<<<<<<") == 1 and "\nAddFwdOp:" in text and "\nMulFwdOp:" in text
        assert "owner: MulFwdOp\n=======\n  owner: AddFwdOp\n" in text


def test_both_port_one_operator_from_their_own_checkouts(tool, sample, library, root, tmp_path):
    tool(root, sample, "ReluFwdOp")
    merged(root, lambda: tool(root, sample, "AddFwdOp"), lambda: tool(root, library, "AddFwdOp"))
    tool(root, sample, "update")
    tool(tmp_path / "fresh", sample, "ReluFwdOp", "AddFwdOp")
    assert sources(root) == sources(tmp_path / "fresh")


def test_one_branch_updates_while_the_other_ports(tool, sample, library, root, tmp_path):
    edit(library / "src/tileops/ops/op_base.py", "does not take", "refuses")
    tool(root, sample, "ReluFwdOp")
    merged(root, lambda: tool(root, library, "update"), lambda: tool(root, sample, "AddFwdOp"))
    assert "J5" in tool(root, library, "MulFwdOp", status=2).stderr
    edit(library / "src/tileops/ops/op_base.py", "refuses", "rejects")
    tool(root, library, "update")
    tool(tmp_path / "fresh", library, "ReluFwdOp", "AddFwdOp")
    assert sources(root) == sources(tmp_path / "fresh")


@pytest.mark.parametrize("other", ["SoftmaxFwdOp", "SigmoidFwdOp"])
def test_one_branch_drops_an_operator(tool, sample, root, tmp_path, other):
    tool(root, sample, "ReluFwdOp", other)
    drop = ("update", "--drop", "ReluFwdOp")
    merged(root, lambda: tool(root, sample, *drop), lambda: tool(root, sample, "AddFwdOp"))
    assert "J19" in tool(root, sample, "MulFwdOp", status=2).stderr
    tool(root, sample, "update")
    tool(tmp_path / "fresh", sample, "AddFwdOp", other)
    assert sources(root) == sources(tmp_path / "fresh")


def test_a_class_that_both_bring_is_imported_once(root, tmp_path):
    ports = {name: port(name) for name in ("A", "Long", "Longer")}
    for name in ("Long", "Longer"):
        ports[name].shares[EXPORTS].imports = [f"from .{name.lower()} import Kernel"]
    write(root, ports["A"])
    merged(root, lambda: write(root, ports["Long"]), lambda: write(root, ports["Longer"]))
    write(root, ports["A"])
    write(tmp_path / "fresh", *ports.values())
    assert sources(root) == sources(tmp_path / "fresh")


@pytest.mark.parametrize("seed", range(8))
def test_random_branches_with_helpers_in_common(root, tmp_path, seed):
    chance = random.Random(seed)
    ports = [port(name) for name in chance.sample("ABCDEFGHI", 9)]
    for each in ports:
        for name in chance.sample("ABCDEFGHI", 2):
            each.shares[WORKLOADS].blocks[f"{name}~"] = f"def help_{name}():\n    return 1\n"
    write(root, *ports[:3])
    merged(root, lambda: write(root, *ports[3:6]), lambda: write(root, *ports[6:]))
    write(root, ports[0])
    write(tmp_path / "fresh", *ports)
    assert sources(root) == sources(tmp_path / "fresh")
