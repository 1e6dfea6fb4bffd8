"""What goes wrong between the Ascend 950's cores, or between a kernel and its outputs."""

import random
import re
import textwrap

import pytest
import torch

from tileops.diagnostics import DiagnosticError
from tileops.npuir.source import load
from tileops.npuir.targets import ASCEND_950

KERNEL = """\
import tilelang
import tilelang.ascend.language as T


@tilelang.jit(target="ascend", out_idx=-1)
def build():
    @T.prim_func
    def main(x: T.Tensor((64,), "int32"), y: T.Tensor((60,), "int32")):
        with T.Kernel(4) as core:
            t = T.alloc_shared((16,), "int32")
{body}

    return main
"""
FETCH, PASS_ON = "T.copy(x[core * 16], t)", "T.copy(t, y[core * 16])"
FROM_NEXT = "T.copy(x[(core + 1) % 4 * 16], t)"
BARRIER = """
T.ascend_cross_core_set_flag(0, "PIPE_MTE3", 1)
T.ascend_cross_core_wait_flag(0, "PIPE_MTE2", 1)"""


@pytest.fixture
def verdict(tmp_path):
    """The error, or else the output."""

    def verdict(*lines):
        path = tmp_path / f"kernel_{len([*tmp_path.iterdir()])}.py"
        path.write_text(KERNEL.format(body=textwrap.indent("\n".join(lines), " " * 12)))
        try:
            return load(path, target=ASCEND_950).build()(torch.arange(64).int()).tolist()
        except DiagnosticError as error:
            return f"{error.diagnostic.code}: {error.diagnostic.message}"

    return verdict


def test_an_output_must_be_written_whole(verdict):
    assert verdict(FETCH, PASS_ON) == [*range(60)]
    said = "R12: 12 of 60 output elements are never written, from y[48]."
    assert verdict(FETCH, "if core < 3:", f"    {PASS_ON}") == said


def test_a_core_reads_anothers_store_only_after_a_barrier(verdict):
    doubling = FETCH, "t[0] = -1", "T.copy(t, x[core * 16])"
    said = "R13: block 0 reads x[16], which another block writes."
    assert verdict(*doubling, FROM_NEXT, PASS_ON) == said
    assert verdict(*doubling, BARRIER, FROM_NEXT, PASS_ON)[:2] == [-1, 17]


def test_a_core_changes_what_another_reads_only_after_a_barrier(verdict):
    said = "R13: block 0 changes x[0], which another block reads."
    assert verdict(FROM_NEXT, PASS_ON, "x[core * 16] = -1") == said
    assert verdict(FROM_NEXT, PASS_ON, BARRIER, "x[core * 16] = -1")[0] == 16


def test_cores_may_store_at_one_place_if_they_agree(verdict):
    assert verdict(FETCH, PASS_ON, "x[0] = 0", BARRIER, "y[5] = 7")[5] == 7
    said = "R13: block 1 writes y[5], which another block writes differently."
    assert verdict(FETCH, PASS_ON, BARRIER, "y[5] = core") == said


def test_the_last_core_to_take_a_ticket_may_read_the_others_stores(verdict):
    counted = """
y[core] = core + 1
with T.SimtVF(threads=1):
    ticket = T.atomic_add(x[0], 1, return_prev=True)
    if ticket == 3:
        for i in T.serial(56):
            y[4 + i] = y[i % 4]"""
    assert verdict(counted) == [1, 2, 3, 4] * 15


@pytest.mark.parametrize("seed", range(12))
def test_findings_agree_with_a_count_of_each_elements_writers(verdict, seed):
    draw = random.Random(seed)
    stride, idle = draw.choice((14, 15, 16)), draw.choice((1, 4, 4, 4))
    count = stride + draw.choice((-1, 0, 0, 1))
    writers = [
        [core for core in range(4) if core != idle and 0 <= at - core * stride < count]
        for at in range(60)
    ]
    found = verdict(
        f"if core != {idle}:",
        "    with T.SimtVF(threads=32):",
        f"        for i in T.Parallel({count}):",
        f"            y[core * {stride} + i] = core",
    )
    if any(len(each) > 1 for each in writers):
        at = re.fullmatch(r"R13: block \d writes y\[(\d+)\], .*", found)[1]
        assert len(writers[int(at)]) > 1
    elif gaps := writers.count([]):
        assert found.startswith(f"R12: {gaps} of 60 ")
    else:
        assert found == [core for (core,) in writers]
