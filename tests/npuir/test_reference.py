"""What derives from the dialect table is up to date with it."""

import ast
from pathlib import Path

import pytest

from tileops.npuir import reference
from tileops.npuir.casts import CASTS, DTYPES, cast_route
from tileops.npuir.dialect import DIALECT
from tileops.npuir.machine.operations import HANDLERS
from tileops.npuir.schema import Form
from tileops.npuir.table import OPERATIONS
from tileops.npuir.targets import ANY_TARGET, TargetSoc

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", reference.generated(ROOT), ids=lambda path: path.name)
def test_generated_files_are_fresh(path):
    expected = reference.generated(ROOT)[path]
    assert path.read_text(encoding="utf-8") == expected, "run python -m tileops.npuir.reference"


def test_the_stub_has_every_name_and_the_fork_s_keywords():
    tree = ast.parse(reference.stub())
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    assigned = {
        n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store
    }
    assert set(DIALECT.names) <= {*functions, *assigned, "Buffer"}
    assert [arg.arg for arg in functions["vcast"].args.args] == ["src", "dst", "size", "round_mode"]


def test_every_row_can_be_simulated():
    for row in OPERATIONS.values():
        steps = [row.name] if row.name in HANDLERS else row.expansion
        assert row.form is Form.CONTROL or (steps and set(steps) <= set(HANDLERS)), row.name


def test_cast_routes_are_legal_and_lose_no_range():
    for source in DTYPES:
        for destination in DTYPES:
            route = cast_route(source, destination) or ()
            assert all(pair in CASTS for pair in zip((source, *route), route, strict=False))
    assert cast_route("int32", "float16") == ("float32", "float16")
    assert cast_route("bfloat16", "int64") == ("float32", "int64")


def test_targets_parse_and_know_their_cores():
    assert TargetSoc.parse("ascend 910b2c").vector_cores == 48
    assert TargetSoc.parse("910B4-1").cube_cores == 20
    assert TargetSoc.parse("Ascend910B").vector_cores == 40
    with pytest.raises(ValueError, match="no target 'H100'"):
        TargetSoc.parse("H100")


@pytest.mark.parametrize(
    ("made_for", "runs_on"),
    [
        ("any", {"any", "910B", "910B1", "910B3", "910_9382"}),
        ("910B", {"910B", "910B1", "910B3"}),
        ("910B1", {"910B1"}),
    ],
)
def test_portability_has_three_levels(made_for, runs_on):
    names = (ANY_TARGET.name, "910B", "910B1", "910B3", "910_9382")
    assert set(filter(TargetSoc.parse(made_for).is_portable_to, names)) == runs_on
