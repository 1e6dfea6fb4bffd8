import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.project.ports import port
from tileops.catalog import (
    Arguments,
    Implementation,
    Manifest,
    Metadata,
    TargetSoc,
    fastest,
    get_operators,
)
from tileops.catalog.implementation import OpCaller
from tileops.catalog.results import Results
from tileops.diagnostics import BadInput

PAGE = Path(__file__).parents[2] / "docs/catalog.md"
HALF, SINGLE = ("row", "float16"), ("row", "float32")


def implementation(op, provider="lowered", **metadata):
    return Implementation(Metadata(op, provider, **metadata), lambda *tensors, **params: params)


def names(implementations):
    return [found.metadata.op for found in implementations]


def providers(implementations):
    return [found.metadata.provider for found in implementations]


@pytest.fixture(scope="module")
def manifest(sample):
    entries = {}
    for file in sorted((sample / "src/tileops/manifest").glob("*.yaml")):
        entries |= yaml.safe_load(file.read_text())
    chosen = ("AddFwdOp", "GemmFwdOp", "SoftmaxFwdOp")
    return Manifest(implementation(op, signature=entries[op]["signature"]) for op in chosen)


@pytest.mark.parametrize(
    "args, expected",
    [
        (None, ["AddFwdOp", "GemmFwdOp", "SoftmaxFwdOp"]),
        ("GemmFwdOp", ["GemmFwdOp"]),
        ({"dtypes": ["float32"]}, ["AddFwdOp", "SoftmaxFwdOp"]),
        ({"dtypes": ["int8"]}, []),
        ({"dtypes": ["float16", "float32"]}, []),
        ({"shapes": [(4, 8), (8, 2)]}, ["GemmFwdOp"]),
        ({"shapes": [(4, 8), (8,)]}, ["AddFwdOp"]),
        (Arguments("SoftmaxFwdOp", shapes=[(4, 8)], params={"dim": 1}), ["SoftmaxFwdOp"]),
        (Arguments("SoftmaxFwdOp", shapes=[(4, 8)], params={"dim": 2}), []),
    ],
)
def test_args_filter_by_operator_dtypes_and_shapes(manifest, args, expected):
    assert names(manifest.get_operators(args)) == expected


def test_params_are_bound(manifest):
    (softmax,) = manifest.get_operators(Arguments("SoftmaxFwdOp", params={"dim": 0}))
    assert (softmax(), softmax(dim=1)) == ({"dim": 0}, {"dim": 1})


@pytest.mark.parametrize(
    "target, expected",
    [
        ("910B3", ["any", "Ascend910B", "Ascend910B3"]),
        ("910B4", ["any", "Ascend910B"]),
        ("Ascend910_9391", ["any"]),
    ],
)
def test_target_filter(target, expected):
    made_for = ("any", "Ascend910B", "Ascend910B3")
    manifest = Manifest(implementation(name, target=TargetSoc.parse(name)) for name in made_for)
    assert names(manifest.get_operators(target=target)) == expected


def test_a_manifest_collects_and_filters_again(manifest):
    collected = Manifest(manifest.get_operators("GemmFwdOp"))
    collected.add(manifest.get_operators(metadata_filter=lambda it: "float32" in it.dtypes))
    collected.add(manifest)
    assert names(collected) == ["GemmFwdOp", "AddFwdOp", "SoftmaxFwdOp"] and len(collected) == 3
    assert collected.get_operators(providers=["integrated"]) == []


def test_two_searches_find_the_same_implementations(ported):
    def search(provider="lowered"):
        caller = OpCaller(Results(ported).operators["SoftmaxFwdOp"].meta, {}, provider)
        return Implementation(Metadata("SoftmaxFwdOp", provider), caller)

    assert len(Manifest([search(), search()])) == 1
    assert len(Manifest([search(), search("integrated"), search().with_params(dim=0)])) == 3


@pytest.mark.parametrize("args", [["GemmFwdOp"], {"shapes": (4, 8)}, {"dtypes": "float16"}])
def test_misshapen_args_are_an_error_and_no_empty_search(manifest, args):
    with pytest.raises(TypeError, match="must be"):
        manifest.get_operators(args)


def test_a_heuristic_ranks_and_prunes_before_the_limit(manifest):
    chosen = manifest.get_operators(heuristic=lambda found, args: found[:0:-1], limit=5)
    assert names(chosen) == ["SoftmaxFwdOp", "GemmFwdOp"]
    assert names(manifest.get_operators(heuristic=lambda found, args: found[::-1], limit=1)) == [
        "SoftmaxFwdOp"
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"heuristic": lambda found, args: [found[0], found[0]]},
        {"heuristic": lambda found, args: [implementation("Other")]},
        {"heuristic": lambda found, args: found.append(implementation("Other")) or found},
        {"limit": 0},
        {"limit": -1},
        {"providers": ["nobody"]},
        {"target": "H100"},
    ],
)
def test_bad_queries(manifest, options):
    with pytest.raises(ValueError):
        manifest.get_operators(**options)


def test_fastest_prefers_measurements_to_counts():
    manifest = Manifest(
        [
            implementation("Op", "unknown"),
            implementation("Op", "heavy", counted_bytes={HALF: 9, SINGLE: 9}),
            implementation("Op", "light", counted_bytes={HALF: 5}),
            implementation("Op", "slow", measured_ms={HALF: 2.0}, counted_bytes={SINGLE: 1}),
            # Its long float32 case must not count against it beside one that never ran that.
            implementation("Op", "quick", measured_ms={HALF: 1.0, SINGLE: 50.0}),
        ]
    )
    ranked = manifest.get_operators(heuristic=fastest)
    assert providers(ranked) == ["quick", "slow", "light", "heavy", "unknown"]
    ranked = manifest.get_operators({"dtypes": ["float32"]}, heuristic=fastest)
    assert providers(ranked) == ["quick", "slow", "heavy", "unknown", "light"]


def test_a_provider_registers_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "vendor_kernels.py").write_text(
        "from tileops.catalog import Implementation, Metadata\n"
        "def offer(): yield Implementation(Metadata('NegFwdOp', 'vendor'), lambda x: -x)\n"
    )
    (tmp_path / "vendor-1.dist-info").mkdir()
    (tmp_path / "vendor-1.dist-info/METADATA").write_text("Name: vendor\nVersion: 1\n")
    (tmp_path / "vendor-1.dist-info/entry_points.txt").write_text(
        "[tileops.catalog.providers]\nvendor = vendor_kernels:offer\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (negate,) = get_operators("NegFwdOp", providers=["vendor"])
    assert negate(3) == -3


def test_without_a_project_the_error_says_so(monkeypatch):
    monkeypatch.setattr("tileops.catalog.providers.STATE", ".elsewhere")
    with pytest.raises(BadInput, match="PYTHONPATH"):
        get_operators()


def test_an_op_that_is_built_for_one_shape_is_built_for_each(monkeypatch):
    import torch

    built = []

    def op_class(a_shape, other_shape, dtype, alpha=1):
        built.append((a_shape, other_shape, dtype))
        return lambda input, other: input + alpha * other

    monkeypatch.setitem(sys.modules, "tileops.ops.demo.add", SimpleNamespace(Add=op_class))
    add = OpCaller(port("Add").meta, {"inputs": {"input": {}, "other": {}}}, None)
    one, two = torch.ones(1), torch.ones(2)
    results = [add(two, one), add(two, other=one), add(one, one, alpha=3)]
    assert [result.tolist() for result in results] == [[2, 2], [2, 2], [4]]
    assert built == [((2,), (1,), torch.float32), ((1,), (1,), torch.float32)]


SCRIPT = """
import sys
from tileops.catalog import Arguments, get_op, get_operators

(softmax,) = get_operators("SoftmaxFwdOp")
assert (softmax.metadata.provider, softmax.metadata.stage) == ("lowered", "compiler-checked")
assert softmax.metadata.counted_bytes == {("tiny", "float16"): 12}
assert len(get_operators()) == 8 and get_operators(providers=["integrated"]) == []
assert not [name for name in sys.modules if name.startswith(("torch", "libcst", "tileops.port"))]

import pytest, torch
from tileops.lang.record import recording

x, y = torch.randn(4, 64), torch.randn(64)
with recording() as launches:
    torch.testing.assert_close(softmax(x, dim=0), x.softmax(0))
    torch.testing.assert_close(softmax(x), x.softmax(-1))
    (add,) = get_operators(Arguments.of("AddFwdOp", x, y))
    torch.testing.assert_close(add(x, y), x + y)
    torch.testing.assert_close(get_op("SoftmaxFwdOp", dim=0)(x), x.softmax(0))
assert [launch.kernels for launch in launches] == ["lowered"] * 3 + ["original"]
with pytest.raises(LookupError, match="SoftmaxFwdOp"):
    get_op("SoftmaxOp")
"""


def test_a_projects_operators_are_found_and_called(project):
    kernel = {"label": "tiny", "dtype": "float16", "counted_bytes": 6}
    Results(project).record("SoftmaxFwdOp", "compiler-checked", True, kernels=[kernel, kernel])
    choices = {"TILEOPS_DEVICE": "sim", "TILEOPS_KERNELS": "original"}
    cache = {"TILEOPS_CACHE_DIR": str(project / "cache")}
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    script = f"{SCRIPT}\nimport os\ndel os.environ['TILEOPS_KERNELS']\n{example}"
    options = {"cwd": project, "env": os.environ | choices | cache, "capture_output": True}
    result = subprocess.run([sys.executable, "-c", script], text=True, **options)
    assert result.returncode == 0, result.stderr
