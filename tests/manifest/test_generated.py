"""Generated workloads, tests and benchmarks."""

import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.manifest.entries import TYPED, UNTYPED, as_op, read
from tileops.diagnostics import Refused
from tileops.lang.choice import selected_kernels, using
from tileops.port import generate
from tileops.port.generate.reference import torch_reference
from tileops.port.generate.selection import full_cases, smoke_cases
from tileops.spec import testing

META = SimpleNamespace(family="family", op_slug="slug")


@pytest.fixture
def workload_of(tmp_path, generated):
    def workload_of(text, name):
        entry = read(tmp_path, a=text).entries[name]
        return generated(entry)(smoke_cases(entry)[0])

    return workload_of


def test_cases_start_with_three_floats_and_cover_the_other_kinds_of_row(tmp_path):
    entry = read(tmp_path, a=TYPED).entries["LogFwdOp"]
    smoke = smoke_cases(entry)
    assert [(case.id, case.row["S"]) for case in smoke + full_cases(entry, smoke)] == [
        ("smoke-float32", [256, 256]),
        ("smoke-float16", [256, 256]),
        ("smoke-bfloat16", [256, 256]),
        ("smoke-float64", [256, 256]),
        ("odd-size-bfloat16", [256, 257]),
        ("small-batched-bfloat16", [4, 16, 1024]),
    ]


def test_a_dtype_that_the_rules_forbid_for_the_row_is_left_out(tmp_path):
    entry = read(tmp_path, a=TYPED).entries["GroupedFwdOp"]
    smoke = smoke_cases(entry)
    assert {c.dtypes["T"] for c in smoke + full_cases(entry, smoke)} == {"float16", "bfloat16"}


@pytest.mark.parametrize(
    ("ref_api", "words"),
    [
        ("torch.log", "check_against_torch"),
        ("quack.softmax", "`torch.nn.functional.softmax`, which its `ref_api` reimplements"),
        ("somelib.softmax", "@pytest.mark.original_reference"),
        ("torch.log(input); print", "@pytest.mark.original_reference"),
    ],
)
def test_the_test_says_what_it_compares_with(tmp_path, ref_api, words):
    entry = read(tmp_path, a=TYPED.replace("torch.log", ref_api)).entries["LogFwdOp"]
    assert words in generate.test_file(entry, META)


def test_text_from_the_manifest_stays_text(tmp_path):
    label = 'a"), print("x'
    entry = read(tmp_path, a=TYPED.replace("batched", f"'{label}'")).entries["LogFwdOp"]
    constants = compile(generate.test_file(entry, META), "test", "exec").co_consts
    assert f"small-{label}" in constants
    entry = read(tmp_path, a=TYPED.replace("input:", "'x, y':")).entries["LogFwdOp"]
    with pytest.raises(Refused, match="M5"):
        generate.workload_share(entry)


def test_inputs_lie_in_the_functions_domain(workload_of):
    workload = workload_of(TYPED, "LogFwdOp")
    assert workload.ref_program(*workload.gen_inputs()).isfinite().all()


def test_a_reference_evaluates_without_the_generated_class(workload_of, tmp_path):
    workload = workload_of(TYPED, "LogFwdOp")
    reference = torch_reference(read(tmp_path, a=TYPED).entries["LogFwdOp"])
    (result,) = reference.evaluate(workload, [torch.tensor([1.0, 0.0]).half()])
    assert result.dtype == torch.float32 and result.tolist() == [0, -torch.inf]


def test_the_mask_of_agreement_has_the_checks_tolerances():
    expected = torch.tensor([1.0, 1.0, torch.nan, torch.inf])
    actual = torch.tensor([1.001, 1.01, torch.nan, -torch.inf]).half()
    assert testing.agrees(actual, expected).tolist() == [True, False, True, False]
    assert not testing.agrees(torch.tensor(2**40), torch.tensor(2**40 + 1))


def test_a_row_that_gives_no_shape_is_refused(workload_of):
    with pytest.raises(Refused, match="does not give the shape of q"):
        workload_of(UNTYPED, "PackedFwdOp").gen_inputs()


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(lambda x: x.log() * 1.001, id="value"),
        pytest.param(lambda x: x.log().double(), id="dtype"),
        pytest.param(lambda x: x.log().flatten(), id="shape"),
        pytest.param(lambda x: x.log_(), id="writes-its-input"),
        pytest.param(lambda x: x.log().index_fill(0, torch.tensor(3), torch.nan), id="nan"),
    ],
)
def test_the_torch_check_fails_a_wrong_operator(workload_of, wrong):
    workload = workload_of(TYPED, "LogFwdOp")
    testing.check_against_torch(as_op(torch.log), workload)
    with pytest.raises(AssertionError):
        testing.check_against_torch(as_op(wrong), workload)


def test_small_values_are_held_to_their_own_scale():
    expected = torch.randn(8, 4096, generator=torch.manual_seed(0)).softmax(-1)
    testing.assert_close("y", expected.bfloat16(), expected)
    with pytest.raises(AssertionError):
        testing.assert_close("y", (expected * 1.1).bfloat16(), expected)


def test_memory_that_neither_kernel_writes_is_not_compared(workload_of):
    def masked(x):
        torch.full_like(x, 1 + (selected_kernels() == "lowered"))  # The allocator's next block.
        return torch.empty_like(x)

    with using("lowered"):
        testing.check_against_original(as_op(masked), workload_of(TYPED, "LogFwdOp"))


def test_the_original_kernel_is_a_reference_only_for_the_lowered_one(workload_of):
    workload = workload_of(TYPED, "LogFwdOp")
    drifting = as_op(lambda x: x + (selected_kernels() == "lowered"))
    with using("lowered"):
        testing.check_against_original(as_op(torch.exp), workload)
        with pytest.raises(AssertionError):
            testing.check_against_original(drifting, workload)
    with using("original"), pytest.raises(pytest.skip.Exception, match="no reference"):
        testing.check_against_original(drifting, workload)


@pytest.mark.parametrize("wrong", [lambda x: torch.dropout(x, 0.3, True), lambda x: x * (x > 2)])
def test_the_dropout_check_fails_a_wrong_rate_or_scale(workload_of, wrong):
    text = TYPED.replace("torch.log", "torch.nn.functional.dropout").replace(
        "    inputs:\n      input:", "    params: {p: {default: 0.5}}\n    inputs:\n      input:"
    )
    workload = workload_of(text, "LogFwdOp")
    testing.check_dropout(as_op(lambda x: torch.dropout(x, 0.5, True)), workload)
    with pytest.raises(AssertionError):
        testing.check_dropout(as_op(wrong), workload)


def test_the_dropout_check_fails_an_ignored_seed(workload_of):
    text = TYPED.replace("torch.log", "torch.nn.functional.dropout").replace(
        "    inputs:\n      input:",
        "    params: {p: {default: 0.5}, seed: {default: 1}}\n    inputs:\n      input:",
    )

    def seeded(seed):
        return lambda x: 2 * x * (torch.rand(x.shape, generator=torch.manual_seed(seed)) < 0.5)

    testing.check_dropout(seeded, workload_of(text, "LogFwdOp"))
    with pytest.raises(AssertionError, match="seed"):
        testing.check_dropout(lambda seed: seeded(1), workload_of(text, "LogFwdOp"))


def test_a_library_without_tests_gets_ones_that_pass(run, library, tmp_path):
    for folder in ("tests", "benchmarks", "workloads"):
        shutil.rmtree(library / folder)
    for file in library.rglob("*.yaml"):
        file.write_text(re.sub(r"(?m)^ +(test|bench): .*\n", "", file.read_text()))
    wheel = shutil.make_archive(tmp_path / "tileops", "zip", library / "src")
    project, ops = tmp_path / "project", ["SoftmaxFwdOp", "LerpTensorFwdOp", "RMSNormFwdOp"]
    result = run(*ops, "--gpu-repo-root", wheel, "--project", project, "--no-verify")
    assert result.exit_code == 0, result.output
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests", "benchmarks", "-k", "smoke and not bfloat"],
        cwd=project,
        env=os.environ | {"TILEOPS_DEVICE": "sim", "TILEOPS_KERNELS": "original"},
        capture_output=True,
        text=True,
    )
    assert tested.returncode == 0 and "skipped" not in tested.stdout, tested.stdout
