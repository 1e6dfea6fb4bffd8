"""A test is dropped, or skipped, for what its names mean and never for how they are spelt."""

import itertools
import math

import pytest
import torch

from tests.rules.adapting import adapt, assert_becomes, assert_untouched
from tileops.spec.zeros import ordered_maximum, ordered_minimum

DROPPED = {
    "alias": ("from torch.cuda import CUDAGraph as G\ndef test_a():\n    G()", "a CUDA graph"),
    "helper-of-a-helper": (
        "def inner(op):\n    return op.autotune_configs\n"
        "def outer(op):\n    return inner(op) or outer(op)\n"
        "def test_a():\n    outer(op)",
        "the autotuner's `autotune_configs`",
    ),
    "mock": (
        "from unittest.mock import patch as fake\n"
        'def test_a():\n    with fake("tileops.utils.is_hopper"):\n        run()',
        "fakes the GPU's `is_hopper`",
    ),
    "imported-script": ("from scripts import lint\ndef test_a():\n    lint.run()", "scripts.lint"),
    "refusal": (
        "def test_a():\n    with pytest.raises(ValueError):\n        select(Call(arch=70))",
        "architecture to be refused",
    ),
    "only-tuning": ("def test_a():\n    assert Op(tune=True).config", "`tune=True`"),
}


@pytest.mark.parametrize("source, reason", DROPPED.values(), ids=DROPPED)
def test_dropped_with_its_reason(tmp_path, source, reason):
    result = adapt(tmp_path, source, "test", {"scripts/lint.py": "def run(): ..."})
    assert "def test_a" not in result.text
    (note,) = result.diagnostics
    assert note.message.startswith("test_a is left out: it ") and reason in note.message


KEPT = {
    "name": "def test_fine_tuned_weights():\n    check()",
    "message": 'def test_a():\n    assert run(), "unlike torch.cuda.CUDAGraph or op.autotune()"',
    "comment": "def test_a():\n    run()  # from scripts import x; hopper=True",
    "local": "def test_a(scripts):\n    scripts.run()",
    "cpu-in-name": "def test_cpu_count():\n    with pytest.raises(ValueError):\n        op(-1)",
    "other-skip": 'def test_a():\n    if not has_fla():\n        pytest.skip("no FLA")',
    "mixed-skip": '@pytest.mark.skipif(no_fla or is_h200(), reason="")\ndef test_a(): ...',
    "maximum-of-values": "def test_a():\n    assert op(a, b) == torch.maximum(a, b)",
}


@pytest.mark.parametrize("source", KEPT.values(), ids=KEPT)
def test_near_miss(tmp_path, source):
    assert_untouched(tmp_path, "test", source)


def test_a_tuning_test_still_checks_its_values(tmp_path):
    before = """
        def test_autotune():
            op = Op(tune=True)
            test.check(op)
            assert op.config in op.autotune_configs
    """
    assert_becomes(
        tmp_path, "T3", "test", before, "def test_autotune():\n    op = Op()\n    test.check(op)"
    )


@pytest.mark.parametrize(
    "source",
    [
        "@pytest.mark.hopper\ndef test_a():\n    run()",
        "def recent():\n    return get_sm_version() >= 90\n"
        '@pytest.mark.skipif(not recent(), reason="")\ndef test_a():\n    run()',
        "def test_a():\n    major, _ = torch.cuda.get_device_capability()\n"
        '    if major < 9:\n        pytest.skip("")\n    run()',
        'def guard():\n    if get_sm_version() != 90:\n        pytest.skip("")\n'
        "def test_a():\n    guard()\n    run()",
    ],
    ids=["mark", "helper", "local", "guard"],
)
def test_no_test_waits_for_a_hopper(tmp_path, source):
    text = adapt(tmp_path, source, "test").text
    assert "pytest" not in text and "run()" in text


def test_a_skip_stays_where_the_op_itself_asks_for_the_gpu(tmp_path):
    op = """
        import torch

        class Fused:
            def __init__(self):
                self.is_fused = torch.cuda.get_device_capability()[0] >= 9
    """
    source = """
        from tileops.ops.fused import Fused

        @pytest.mark.hopper
        def test_a():
            assert Fused().is_fused
    """
    assert "mark.hopper" in adapt(tmp_path, source, "test", {"tileops/ops/fused.py": op}).text


def test_other_errors_are_checked_beside_a_cpu_tensors(tmp_path):
    before = """
        def test_a():
            with pytest.raises(ValueError, match="dtype"):
                op(x.double())
            with pytest.raises(ValueError, match="device"):
                op(x.cpu())
    """
    after = """
        def test_a():
            with pytest.raises(ValueError, match="dtype"):
                op(x.double())
            if not get_device_backend().is_simulator:
                with pytest.raises(ValueError, match="device"):
                    op(x.cpu())
    """
    assert_becomes(tmp_path, "C10", "test", before, after)


def test_only_the_row_that_needs_two_devices_skips(tmp_path):
    source = """
    def inputs(rows=4, device="cpu"): ...

    @pytest.mark.parametrize("change, n", [(dict(rows=8), 2), (dict(device="cuda"), 2)])
    def test_rebuilt(change, n):
        assert builds(inputs(), inputs(**change)) == n
    """
    text = adapt(tmp_path, source, "test").text
    assert "[(dict(rows=8), 2), pytest.param(dict(device=" in text
    assert text.count("is_simulator") == 1


def test_a_table_of_references_orders_zeros_where_signs_are_compared(tmp_path):
    source = """
    REFERENCES = [torch.minimum]

    @pytest.mark.parametrize("reference", REFERENCES)
    def test_zero(reference):
        assert torch.signbit(op(x)) == torch.signbit(reference(x))
    """
    text = adapt(tmp_path, source, "test").text
    assert "REFERENCES = [ordered_minimum]" in text and "skip" not in text


@pytest.mark.parametrize("reference, pick", [(ordered_maximum, max), (ordered_minimum, min)])
def test_ordered_references(reference, pick):
    values = [-math.inf, -1.0, -0.0, 0.0, 2.0, math.nan]
    for a, b in itertools.product(values, repeat=2):
        ordered = pick(a, b, key=lambda x: (x, math.copysign(1, x)))
        expected = math.nan if math.isnan(a) or math.isnan(b) else ordered
        assert repr(reference(torch.tensor(a), torch.tensor(b)).item()) == repr(expected)
