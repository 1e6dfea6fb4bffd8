"""Tier 2 against the GPU original. The operators' own tests miss each fault planted here."""

import json
import math
import random
import shutil

import pytest
import torch

from tests.fixtures import edit
from tileops.port.verify.compare import values
from tileops.port.verify.compare.calls import Call
from tileops.port.verify.compare.sizes import MOST_ELEMENTS, Sizes, innermost_of
from tileops.port.verify.compare.trials import Expected, Trial

KEEPS_NAN, DROPS_NAN = "x < zero, zero, x", "x > zero, x, zero"
RELU = "tileops/kernels/elementwise/relu/relu.py"


def verify(run, root, *arguments):
    options = ("--tier=2", "--device=sim", "--no-benchmarks", "--project", root, "--json")
    return {op["op"]: op for op in json.loads(run("verify", *arguments, *options).stdout)["ops"]}


def messages(op, code):
    return " ".join(each["message"] for each in op["diagnostics"] if each["code"] == code)


@pytest.fixture(scope="module")
def edited(run, ported, tmp_path_factory):
    root = shutil.copytree(ported, tmp_path_factory.mktemp("compare") / "my project")
    edit(root / RELU, KEEPS_NAN, DROPS_NAN)
    [norm] = root.glob("tileops/kernels/*/rms_norm/_*kernels.py")
    edit(norm, "/ N + eps", "/ N + 1e-6")
    add = root / "tileops/kernels/elementwise/add/add.py"
    edit(add, ".view(self.shape)", ".view(self.shape) + (self.shape[-1] == 70001)")
    mul = root / "tileops/kernels/elementwise/mul/mul.py"
    edit(mul, "return a * b", "return b * a")
    return root, verify(run, root, "ReluFwdOp", "RMSNormFwdOp", "AddFwdOp", "MulFwdOp")


@pytest.mark.parametrize(
    "op, words",
    [
        ("Relu", "is 0 from nan, where the GPU original gives nan and torch gives nan"),
        ("RMSNorm", "eps=0.3"),
        ("Add", "70001]"),
    ],
    ids=["a hard value", "an ignored parameter", "a long row"],
)
def test_an_edit_that_changes_a_result_fails(edited, op, words):
    report = edited[1][f"{op}FwdOp"]
    assert report["status"] == "failed" and report["comparison"]["failed"]
    assert not any(counts["failed"] for counts in report["stages"].values())
    assert words in messages(report, "V23")


def test_an_edit_that_changes_no_result_passes(edited):
    report = edited[1]["MulFwdOp"]
    assert report["status"] == "ok" and report["comparison"]["passed"] > 30


def test_the_comparison_can_be_left_out_but_its_failure_stands(run, edited):
    report = verify(run, edited[0], "ReluFwdOp", "--no-compare")["ReluFwdOp"]
    assert (report["status"], report["comparison"]) == ("ok", None)
    assert "`comparison`" in messages(report, "V22")


def test_a_fault_of_the_library_is_reported_as_its_own_and_may_be_mended(run, library, tmp_path):
    edit(library / "src/tileops/kernels/elementwise/activations.py", KEEPS_NAN, DROPS_NAN)
    root = tmp_path / "project"
    run("ReluFwdOp", "--gpu-repo-root", library, "--project", root, "--no-verify")
    faithful = verify(run, root, "ReluFwdOp")["ReluFwdOp"]
    assert faithful["status"] == "ok"
    assert "the GPU original gives 0 and torch gives nan" in messages(faithful, "V24")
    edit(root / RELU, DROPS_NAN, KEEPS_NAN)
    mended = verify(run, root, "ReluFwdOp")["ReluFwdOp"]
    assert (mended["status"], messages(mended, "V24")) == ("ok", "")


def test_a_call_moves_to_the_device_all_that_is_not_meant_for_the_host():
    class Operator:
        def __init__(self, table, device):
            seen.extend([table.device.type, device])

        def __call__(self, x, offsets):
            seen.extend([x.device.type, offsets.device.type])
            raise StopIteration  # Nothing can be copied back from this device.

    seen, x = [], torch.ones(2)
    with pytest.raises(StopIteration):
        Call({"table": x, "device": "cpu"}, (x,), {"offsets": x}, [1]).run(Operator, "meta")
    assert seen == ["meta", "meta", "meta", "cpu"]


def judged(function, result, x, has_reference):
    """The codes that `result` gets, with `function` as the original and perhaps as torch."""
    nearby = [function(values.nudged(x, way)) for way in (1, -1)]
    expected = Expected("output", function(x), function(x) if has_reference else None, nearby)
    return [each.code for each in Trial(Call({}, (x,), {}), [expected], True, 0).findings([result])]


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_rounding_in_a_sensitive_problem_passes_and_a_fault_does_not(seed, has_reference):
    def centred(x):
        return x - x.mean(-1, keepdim=True)

    x = 1e4 + torch.randn(7, 131, generator=torch.Generator().manual_seed(seed))
    in_another_order = x - (x / 131).flip(-1).cumsum(-1)[:, -1:]
    assert not torch.allclose(in_another_order, centred(x), 1e-4, 1e-4)
    assert judged(centred, in_another_order, x, has_reference) == []
    assert judged(centred, x - x[:, :-1].sum(-1, True) / 131, x, has_reference) == ["V23"]


@pytest.mark.parametrize(
    "function, wrong",
    [
        (torch.round, lambda x: (x + 0.5).floor()),
        (torch.argmax, lambda x: x.numel() - 1 - x.flip(0).argmax()),
        (torch.abs, lambda x: x.abs().double()),
        (torch.abs, lambda x: x.abs()[None]),
    ],
    ids=["halves", "the last of a tie", "a dtype", "a shape"],
)
def test_a_jump_or_a_tie_excuses_nothing(function, wrong):
    x = torch.tensor([0.5, 2.5, 0.25, 2.5, -1.25, 1.75, 0.75])
    assert judged(function, function(x), x, True) == []
    assert judged(function, wrong(x), x, True) == ["V23"]


@pytest.mark.parametrize("value, codes", [(422, []), (300, ["V23"]), (math.nan, ["V23"])])
def test_terms_that_cancel_may_leave_their_rounding(value, codes):
    original = torch.tensor([3408, 432, 1e-3, 1]).bfloat16()
    result = original.index_fill(0, torch.tensor(1), value)
    expected = Expected("output", original, None, [original])
    trial = Trial(Call({}, (original,), {}), [expected], True, 1.6e-2)
    assert [each.code for each in trial.findings([result])] == codes


def test_the_width_of_a_head_stays_while_the_tokens_change():
    def shapes(row):
        return [(row["tokens"], row["heads"], row["width"])] * 3

    row = {"tokens": 512, "heads": 8, "width": 64}
    sizes = Sizes(row, shapes, [], True, innermost_of([shapes(row)]))
    assert innermost_of([shapes(row)[:1]]) == "short"
    rows = [row for rows in (*sizes.one_axis(), sizes.primes(), sizes.ones()) for row in rows]
    assert {row["width"] for row in rows} == {64} and {1, 257} <= {row["tokens"] for row in rows}


@pytest.mark.parametrize("seed", range(20))
def test_ragged_sizes_keep_the_rules_and_the_limit(seed):
    rng = random.Random(seed)
    m, n, k = (rng.choice([64, 256, 4096]) for _ in range(3))
    group = rng.choice([1, 32])

    def shapes(row):
        return None if row["k"] % group else [(row["m"], row["k"]), (row["k"], row["n"])]

    sizes = Sizes({"m": m, "n": n, "k": k, "mode": 2}, shapes, ["mode"], True, "long")
    rows = [row for rows in (*sizes.one_axis(), *sizes.long()) for row in rows]
    assert all(
        row["mode"] == 2 and max(map(math.prod, shapes(row))) <= MOST_ELEMENTS for row in rows
    )
    for key in "mn" if group > 1 else "mnk":
        assert {1, 257} <= {row[key] for row in rows}
    assert any(row["k"] in (70001, 70016) for row in rows)
