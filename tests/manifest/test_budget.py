"""No expression of a manifest takes unbounded time or memory."""

import pytest

from tests.fixtures import edit
from tileops.diagnostics import Refused
from tileops.spec import Case, Invalid, Signature


def doubling(first, step):
    return {"v0": first} | {f"v{n + 1}": step.replace("v", f"v{n}") for n in range(60)}


@pytest.mark.parametrize(
    "definitions",
    [
        {"v": "[sum(repeat(1, 9000)) for a in repeat(1, 9000)]"},
        {"v": "repeat(repeat(1, 9000), 9000)"},
        {"v": "prod(repeat(3, 200000))"},
        {"v": "prod(['ab', 9999999999])"},
        {"v": "sum(repeat([1], 100000), [])"},
        {"v": "representable(1, 'int99999999999')"},
        {"v": "broadcast(repeat(1, 90000), *repeat([], 90000))"},
        doubling("3", "v * v"),
        doubling("'ab'", "v + v"),
        doubling("[1]", "[*v, *v]"),
        doubling("[1]", "[v, v]"),
    ],
    ids=lambda definitions: [*definitions.values()][-1],
)
def test_a_runaway_expression_is_stopped(definitions):
    with pytest.raises((Refused, Invalid)):
        Signature({"let": definitions}).bind(Case({}, {}))


def test_a_costly_rule_cannot_be_repeated_without_end():
    cheap, costly = (Signature({"shape_rules": [f"all(repeat(1, {n}))"]}) for n in (9000, 300000))
    assert all(cheap.bind(Case({}, {})).exact for _ in range(120))
    assert costly.bind(Case({}, {})).exact
    with pytest.raises(Refused, match="M8"):
        [costly.bind(Case({}, {})) for _ in range(4)]


def test_the_operator_is_refused_at_its_entry(run, library, tmp_path):
    rule = '    - "output.shape == x.shape"'
    costly = '    - "max(sum(repeat(n, 5000)) for n in repeat(1, 5000)) > 0"'
    edit(library / "src/tileops/manifest/reduction.yaml", rule, f"{rule}\n{costly}")
    options = ("--gpu-repo-root", library, "--project", tmp_path / "project", "--no-verify")
    result = run("SoftmaxFwdOp", "ReluFwdOp", *options)
    assert result.exit_code == 1 and "[ok] ReluFwdOp" in result.stdout
    assert "reduction.yaml:" in result.stdout and "M8: `max(" in result.stdout
