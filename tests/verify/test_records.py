"""What `list` says after real runs."""

import pytest

from tests.fixtures import append
from tileops.catalog.results import Results

TIER2 = ("verify", "SoftmaxFwdOp", "--tier", "2", "--device", "sim")
LATE_IMPORT = """
@pytest.mark.smoke
def test_planted():
    import ours.late
"""


def states(project):
    return {stage: each.state for stage, each in Results(project).of("SoftmaxFwdOp").items()}


@pytest.mark.parametrize("jobs", [1, 2], ids=["one-process", "workers"])
def test_results_go_stale_with_the_users_own_modules(run, project, jobs):
    (project / "ours").mkdir()
    for name in ("early", "late", "unused"):
        (project / f"ours/{name}.py").write_text("")
    append(project / "tileops/ops/reduction/softmax.py", "\n__import__('ours.early')\n")
    append(project / "tests/ops/test_softmax.py", LATE_IMPORT.replace("late", "late  # noqa"))
    assert run("verify", "SoftmaxFwdOp", "--project", project).exit_code == 0
    assert run(*TIER2, "--smoke", "--jobs", jobs, "--project", project).exit_code == 0
    for name, expected in [
        ("unused", {"ported": "passed", "lowered": "passed"}),
        ("late", {"ported": "passed", "lowered": "stale"}),
        ("early", {"ported": "stale", "lowered": "stale"}),
    ]:
        append(project / f"ours/{name}.py", "CHANGED = True\n")
        assert states(project) == expected


def test_a_smoke_pass_leaves_a_failed_full_test_standing(run, project):
    append(project / "tests/ops/test_softmax.py", "\n@pytest.mark.full\ndef test_planted(): 1 / 0")
    assert run(*TIER2, "--project", project).exit_code == 1
    smoke = run(*TIER2, "--smoke", "--project", project)
    assert smoke.exit_code == 0 and "V22" in smoke.output
    assert states(project) == {"lowered": "failed"}
    assert "test_planted" in Results(project).of("SoftmaxFwdOp")["lowered"].diagnostics[0].message
