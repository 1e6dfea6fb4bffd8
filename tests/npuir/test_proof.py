"""An error needs proof: a result that changes, or a kernel that the compiler rejects too."""

import random

import pytest
import torch

from tests.npuir.kernels import build, source
from tileops import hivm
from tileops.npuir.findings import collecting
from tileops.npuir.lint import lint
from tileops.npuir.machine import run
from tileops.npuir.mode import Mode

TENSORS = "x:float32[2,16] y:float32[1,1]"
TILES = "a:float32[1,16] b:float32[1,16] mask:bool[1,16] total:float32[1,1]"
STALE = "T.copy(x[0:1, :], a)\nT.copy(x[1:2, 0:8], a[0:1, 0:8])\n"
UNSET = "T.copy(x[1:2, 0:8], a[0:1, 0:8])\n"
TAIL = "a[0:1, 8:16]"
PENALTY = f"T.vadd({TAIL}, T.float32(-1e30), {TAIL})"


def levels(findings, code="R11"):
    return [found.severity for found in findings if found.code == code]


@pytest.mark.parametrize(
    ("load", "mask", "reduction", "level"),
    [
        (STALE, f"T.vadd({TAIL}, T.float32(-1e4), {TAIL})", "max", "warning"),
        (STALE, f"T.vmul({TAIL}, T.float32(0), {TAIL})", "sum", "warning"),
        (STALE, f"T.vadd({TAIL}, T.float32(-5), {TAIL})", "max", "error"),
        (STALE, PENALTY, "min", "warning"),
        (f"{STALE}{PENALTY}\n{UNSET * 40}", PENALTY, "max", "warning"),
        (STALE, "pass", "max", "error"),
        (STALE, "pass", "min", "error"),
        (STALE, 'T.vcmp(a, T.float32(0), mask, "ne"); T.vcast(mask, a)', "min", "error"),
        # What was never set may be NaN, which no arithmetic hides.
        (UNSET, f"T.vmul({TAIL}, T.float32(0), {TAIL})", "sum", "error"),
        (UNSET, 'T.vcmp(a, T.float32(9), mask, "gt"); T.vcast(mask, a)', "max", "error"),
    ],
)
def test_undefined_data_is_an_error_if_it_changes_the_result(
    tmp_path, load, mask, reduction, level
):
    body = f"{load}{mask}\nT.reduce_{reduction}(a, total)\nT.copy(total, y)"
    kernel = build(tmp_path, source(body, TENSORS, TILES, out_idx=[1]))
    with collecting(keep_going=True) as findings:
        kernel(torch.ones(2, 16))
    assert levels(findings) == [level]
    with collecting(keep_going=True) as findings:
        run(kernel.kernel, [torch.ones(2, 16), torch.empty(1, 1)], [1], out_idx=False)
    assert levels(findings) == ["error"], "a lowered kernel has no excuse"


def test_a_second_run_starts_from_the_same_data_and_leaves_no_trace(tmp_path):
    body = f"{STALE}T.vmul({TAIL}, T.float32(0), {TAIL})\nT.reduce_sum(a, total)\n"
    kernel = build(tmp_path, source(body + "T.atomic_add(y, total)", TENSORS, TILES))
    total = torch.ones(1, 1)
    with collecting() as findings:
        kernel(torch.ones(2, 16), total)
    assert (levels(findings), total.item()) == (["warning"], 9)


def test_a_second_run_is_not_misled_by_an_output_that_overwrites_its_input(tmp_path):
    body = f"{STALE}T.vmul({TAIL}, T.float32(0), {TAIL})\nT.reduce_sum(a, total)\nT.copy(total, y)"
    values = torch.ones(2, 16)
    with collecting() as findings:
        build(tmp_path, source(body, TENSORS, TILES))(values, values[1:, :1])
    assert (levels(findings), values[1, 0].item()) == (["warning"], 8)


@pytest.mark.parametrize(
    ("first", "last", "out_idx", "level"),
    [
        ("pass", "T.copy(spare[:, 0:8], b[:, 0:8])", [1], "warning"),
        ("pass", "T.copy(spare[:, 0:8], b[:, 0:8])", [1, 2], "error"),
        ("pass", "pass", [1], "error"),
        ("T.copy(spare, b)", "T.copy(spare[:, 0:8], b[:, 0:8])", [1], "error"),
    ],
    ids=["read back", "returned", "never read", "updated in place"],
)
def test_only_scratch_may_hold_undefined_data(tmp_path, first, last, out_idx, level):
    body = f"{first}\n{UNSET}T.copy(a, spare)\n{last}\ny[0, 0] = 1"
    text = source(body, f"{TENSORS} spare:float32[1,16]", TILES, out_idx=out_idx)
    with collecting(keep_going=True) as findings:
        build(tmp_path, text)(*[torch.ones(2, 16), torch.ones(1, 16)][: 3 - len(out_idx)])
    assert levels(findings) == [level]


@pytest.mark.parametrize(("limit", "expected"), [(10, ["warning"]), (99, ["warning", "error"])])
def test_an_overflow_that_a_select_drops_is_no_error(tmp_path, limit, expected):
    body = f"""
        T.copy(x, a)
        T.vtanh(a, b)
        T.vcmp(a, T.float32({limit}), mask, "lt")
        T.vselect(mask, b, a, b)
        T.copy(b, y)
    """
    kernel = build(tmp_path, source(body, "x:float32[1,16] y:float32[1,16]", TILES, out_idx=[1]))
    with collecting(keep_going=True) as findings:
        kernel(torch.full((1, 16), 50.0))
    assert levels(findings, "N9") == expected


def crowded(chance):
    """A kernel of five tiles, of which three fit, in which every value is used in the end."""
    lines, ready, unread = [], [], set()
    for row in range(chance.randint(5, 10)):
        target = chance.choice([name for name in "abcde" if name not in unread] or sorted(unread))
        left, right = (chance.choice(ready or "a") for _ in range(2))
        forms = [f"T.copy(x[{row}, k, :], {target})"] * 2
        forms += [f"T.copy(x[{row}, k, 0:live], {target}[0:live])", f"T.clear({target})"]
        computed = [f"T.copy({left}, {target})", f"T.vadd({left}, {right}, {target})"]
        computed += [f"for i in T.Parallel(16384): {target}[i] = {left}[i] * {right}[i]"]
        if target in unread:
            lines.append(f"T.copy({target}, y[{row}, k, :])")
        lines.append(chance.choice(forms + computed * bool(ready)))
        ready.append(target)
        unread.add(target)
    lines += [f"T.copy({name}, y[{10 + n}, k, :])" for n, name in enumerate(sorted(unread))]
    loop = "\n    ".join(
        ["for k in T.serial(2):", "live = T.min(16384, 32000 - k * 16384)", *lines]
    )
    return loop, " ".join(f"{name}:float32[16384]" for name in "abcde")


@pytest.mark.skipif(not hivm.installation(), reason="needs the `compiler` extra")
@pytest.mark.parametrize("mode", Mode)
def test_the_compiler_rejects_whatever_is_said_to_overflow(tmp_path, mode):
    proven = 0
    for seed in range(30):
        body, tiles = crowded(random.Random(seed))
        tensors = "x:float32[16,2,16384] y:float32[16,2,16384]"
        kernel = build(tmp_path, source(body, tensors, tiles, allocator="alloc_ub"), mode).kernel
        if "error" in levels(lint(kernel, mode), "N46"):
            proven += 1
            assert hivm.check(kernel, mode=mode).compiler == "rejected", body
    assert proven > 2
