"""Reading a manifest, and an entry's text in a project."""

import math
import random

import pytest
import yaml

from tests.manifest.entries import TYPED, UNTYPED, loaded, read
from tileops.diagnostics import BadInput, Refused
from tileops.port.manifest import Source, ported_entry

SOURCE = Source("kernel.py", {"key": "Kernel"}, "op.py", "test.py", "bench.py")
MINIMAL = "AOp:\n  family: a\n  signature: {}\n"


def ported(entry, family=None):
    return ported_entry(entry, family or entry.family, SOURCE).blocks[entry.name]


def rows(entry):
    return loaded(ported(entry))[entry.name]["workloads"]


def test_an_entry_knows_its_place_and_pointers(tmp_path):
    norm, packed = read(tmp_path, norm=UNTYPED).entries.values()
    assert (norm.file, norm.line, norm.family) == ("norm.yaml", 4, "norm")
    assert norm.text.startswith("# About the norm.\n") and norm.text.endswith("driven: true\n")
    assert norm.pointers("kernel") == ["tileops/kernels/a.py", "tileops/kernels/b.py"]
    assert (norm.pointers("op"), norm.pointers("test")) == (["tileops/ops/norm.py"], [])
    assert norm.kernel_classes == ["FastKernel", "SlowKernel"]
    assert (packed.ref_api, packed.references) == (None, ["tileops.perf.formulas.packed"])


def test_shared_types_reach_the_entries_that_use_them(tmp_path):
    types = "adts:\n  Layout:\n    sum: {flat: {python: tileops._ops.a.Flat}}\n"
    user = "BOp:\n  family: a\n  signature: {params: {layout: {type: Layout}}}\n"
    manifest = read(tmp_path, types=types, a=MINIMAL + user)
    assert manifest.shared == {"types.yaml": types}
    assert manifest.shared_references == ["tileops._ops.a.Flat"]
    assert [entry.uses_shared for entry in manifest.entries.values()] == [False, True]


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        pytest.param(MINIMAL + "  workloads: [{a: 1]\n", 4, "not valid YAML", id="syntax"),
        pytest.param("- AOp\n", None, "not a mapping", id="list"),
        pytest.param("\nAOp: 3\n", 2, "has no `family`", id="scalar"),
        pytest.param(MINIMAL + "  workloads: [3]\n", 1, "`workloads.*` of AOp", id="row"),
        pytest.param(MINIMAL + MINIMAL, 4, "already declared at a.yaml:1", id="twice"),
        pytest.param(MINIMAL + "  x: !!python/name:os.getcwd\n", 4, "not valid YAML", id="tag"),
        pytest.param("A/../Op: {}\n", 1, "not the name of a class", id="name"),
        pytest.param("a: " + "[" * 100_000, 1, "nesting", id="deep"),
        pytest.param("a: &a [*a]\n", 1, "values", id="cycle"),
        pytest.param(BOMB, 7, "values", id="aliases"),
        pytest.param("a: \x07\n", None, "cannot be read", id="control"),
    ],
)
def test_a_broken_file_gets_one_line(tmp_path, text, line, words):
    with pytest.raises(BadInput) as caught:
        read(tmp_path, a=text)
    found = caught.value.diagnostic
    assert (found.code, found.file, found.line) == ("M1", "a.yaml", line)
    assert words in found.message and "\n" not in str(found)


def test_signature_roofline_and_rows_stay_verbatim(tmp_path):
    entry = read(tmp_path, norm=UNTYPED).entries["ScaleNormFwdOp"]
    text = ported(entry, "layers")
    for start, end in [("  signature:", "  workloads:"), ("  roofline:", "  source:")]:
        assert UNTYPED[UNTYPED.index(start) : UNTYPED.index(end)] in text
    assert "    # A prefill.\n    - {x_shape: [2048, 7168], normalized_shape: [7168], dt" in text
    data = loaded(text)[entry.name]
    assert data["family"] == "layers"
    assert data["source"] == vars(SOURCE) | {"bench_manifest_driven": True}
    assert [(row["label"], row["x_shape"], row["normalized_shape"]) for row in rows(entry)] == [
        ("smoke-derived", [256, 384], [384]),
        ("big", [2048, 7168], [7168]),
        ("derived-1", [1024, 7168], [7168]),
        ("derived-2", [2048, 3584], [3584]),
    ]


def test_line_endings_and_a_byte_order_mark_change_nothing(tmp_path):
    text = UNTYPED.replace("A prefill.", "预填充")
    plain = read(tmp_path, norm=text).entries.values()
    windows = read(tmp_path, norm="\ufeff" + text.replace("\n", "\r\n")).entries.values()
    assert list(map(ported, windows)) == list(map(ported, plain))


ANCHORED = """\
_halves: &halves [float16, bfloat16]  # 半精度
AOp: &whole
  family: a
  signature: &signature
    inputs:
      x: {dtype: &kind "float16 | bfloat16"}  # kept
  workloads: &rows
  - {x_shape: [64], dtypes: *halves}
BOp:
  family: a
  signature:
    <<: *signature
    outputs: {y: {dtype: *kind}}  # kept
  workloads: *rows
COp: *whole
DOp: {family: a, signature: *signature, workloads: [{x_shape: [8], dtypes: [float16]}]}
EOp:
  <<: *whole
  status: spec-only
"""


@pytest.mark.parametrize("name", ["AOp", "BOp", "COp", "DOp", "EOp"])
def test_an_entry_with_anchors_stands_alone(tmp_path, name):
    entry = read(tmp_path, a=ANCHORED).entries[name]
    text = ported(entry)
    data = loaded(text)[name]
    assert data["signature"] == entry.data["signature"]
    assert data["workloads"][0] == entry.rows[0] and len(data["workloads"]) == 4
    assert "&" not in text and ("# kept" in text) == (name in ("AOp", "BOp"))


def test_an_entry_without_rows_is_refused(tmp_path):
    with pytest.raises(Refused, match="M2: AOp has no workloads"):
        ported(read(tmp_path, a=MINIMAL).entries["AOp"])


def test_sizes_that_only_a_benchmark_reads_keep_their_relations(tmp_path):
    smoke, *_, derived = rows(read(tmp_path, a=UNTYPED).entries["PackedFwdOp"])
    assert (smoke["length"], smoke["width"]) == (256, 256)
    for row in (smoke, derived):
        assert row["tokens"] == row["batch"] * row["length"]


@pytest.mark.parametrize("seed", range(20))
def test_derived_rows_keep_the_rules(tmp_path, seed):
    pick = random.Random(seed).choice
    groups, length, batch = pick([1, 2, 6, 8]), pick([512, 768, 4096]), pick([1, 3, 8])
    data = loaded(TYPED)["GroupedFwdOp"]
    data["workloads"][0] |= {
        "L": length * batch,
        "lengths": f"repeat({length}, {batch})",
        "G": groups,
        "H": groups * pick([4, 8, 20]),
        "D": pick([64, 256, 1152]),
        "flip": pick([False, True]),
    }
    entry = read(tmp_path, a=yaml.safe_dump({"AOp": data}, sort_keys=False)).entries["AOp"]
    derived = rows(entry)
    assert len({str(row | {"label": ""}) for row in derived}) == 4
    for row in derived:
        assert row["H"] % (4 * row["G"]) == 0 and row["L"] % 16 == 0
        assert math.prod(map(int, row["lengths"][7:-1].split(","))) == row["L"]
    smoke = derived[0]
    assert smoke["L"] <= 1024 and smoke["H"] <= 20 and 64 <= smoke["D"] <= 256
