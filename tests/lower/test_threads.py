"""Kernels that only run as they are written, with their threads in lockstep."""

import textwrap

import pytest

from tests.lower.running import (
    assert_same,
    retrace_all,
    run_original,
    run_text,
    small_integers,
    trace,
)
from tileops import hivm
from tileops.diagnostics import Refused
from tileops.lower import lower
from tileops.lower.targets.npuir import Npuir
from tileops.lower.terms.nodes import workspace
from tileops.lower.threads import plain
from tileops.lower.threads.launches import as_written
from tileops.npuir.targets import DEFAULT_TARGET


def kernel_text(body, x="int32", y="int32"):
    return f"""
def main(x: T.Tensor((3, 160), "{x}"), y: T.Tensor((3, 160), "{y}")):
    with T.Kernel(3, threads=40) as row:
        tx = T.get_thread_binding()
        n = T.alloc_var("int32", init=0)
        own = T.alloc_local((4,), "{y}")
        held = T.alloc_shared((40,), "{y}")
{textwrap.indent(textwrap.dedent(body), " " * 8)}
"""


BODIES = {
    "while": """
        while n < 150 and x[row, n] < tx % 5:
            n += tx % 3 + 1
        y[row, tx] = n
    """,
    "break": """
        for j in T.serial(tx % 7, 9):
            n += x[row, j]
            if n > 3:
                break
            n += 1
        y[row, tx] = n
    """,
    "ranks": """
        T.fill(held, 0)
        T.sync_threads()
        if x[row, tx] != 0:
            n = T.atomic_add(held[x[row, tx] + 4], 1, return_prev=True)
            y[row, (x[row, tx] + 4) * 16 + n] = tx
    """,
    "ranks across blocks": """
        y[row, tx + 9] = T.atomic_max(y[0, x[row, tx] + 4], tx - row * 9, return_prev=True)
    """,
    "shuffles and votes": """
        n = T.shfl_xor(x[row, tx], 3) + T.shfl_up(x[row, tx], 2) + T.shfl_sync(tx, x[row, 0] + 4)
        if tx % 3 != 1:
            y[row, tx] = n + T.cast(T.ballot(n > 5) >> 7, "int32")
    """,
    "registers that data picks": """
        for j in T.serial(6):
            own[x[row, tx + j] & 3] += j
        if x[row, tx] > -2:
            for j in T.vectorized(4):
                y[row, tx * 4 + j] = own[j]
    """,
    "in place": """
        for j in T.serial(3):
            y[row, tx * 4 + j + 1] = y[row, tx * 4 + j] * 2 + x[row, j]
    """,
    "stores that overlap in order": """
        for j in T.Parallel(160):
            y[row, j] = j
        if tx == 7:
            for j in T.serial(8):
                for k in T.serial(4):
                    y[row, j + k] = x[row, j]
    """,
    "a sum for each thread": """
        for j in T.Parallel(150):
            n += x[row, j]
        y[row, tx] = n
    """,
    "more than the chip holds": """
        large = T.alloc_shared((60000,), "int32")
        large[tx * 1400 + x[row, tx] + 4] = tx
        T.sync_threads()
        n = (39 - tx) * 1400 + x[row, 39 - tx] + 4
        y[row, tx] = T.atomic_add(large[n], 1, return_prev=True) + large[n - n % 2] * 50
    """,
    "across the grid": """
        first = x[row, tx]
        for j in T.serial(2):
            y[row, j * 40 + tx] = first + n
            T.sync_grid()
            n += y[2 - row, j * 40 + 39 - tx]
        y[row, 80 + tx] = n
    """,
}
PACKED = """
    words = T.alloc_local((2,), "uint32")
    for j in T.vectorized(4):
        T.view(words, (4,), "{0}")[j] = x[row, tx * 4 + j]
    for j in T.vectorized(2):
        T.view(y, (3, 80), "uint32")[row, tx * 2 + j] = (words[j] >> 16 | words[j] << 16) ^ 0x8001
"""
CASES = {name: (body,) for name, body in BODIES.items()}
CASES |= {f"packed {half}": (PACKED.format(half), half, half) for half in ("float16", "bfloat16")}


def written(kernel):
    with workspace():
        chip = Npuir(DEFAULT_TARGET)
        return chip.emit(as_written(kernel, chip, {}))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_as_written(case, tmp_path):
    kernel = trace(kernel_text(*case), tmp_path)
    arguments = small_integers(kernel)
    assert_same(run_text(written(kernel), arguments, tmp_path), run_original(kernel, arguments))


@pytest.mark.parametrize("name", ["while", "ranks across blocks", "more than the chip holds"])
def test_the_compiler_accepts_it(name, tmp_path):
    pytest.importorskip("ascendnpuir")
    lowered = written(trace(kernel_text(BODIES[name]), tmp_path))
    for verdict in map(hivm.check, retrace_all(lowered, tmp_path)):
        assert (verdict.compiler, verdict.retried) == ("accepted", False), verdict.diagnostics


def test_a_long_kernel_is_cut_into_launches(tmp_path, monkeypatch):
    body = """
        n = x[row, tx]
        if n > -3:
            first = x[row, 0] + n
            n = -5
            for j in T.serial(4):
                own[j] = first * j + n
            for j in T.vectorized(4):
                y[row, tx * 4 + j] = own[3 - j] + first
        else:
            y[row, tx * 4] = n
    """
    monkeypatch.setattr(plain, "_LONGEST_PIECE", 30)
    kernel = trace(kernel_text(body), tmp_path)
    lowered, arguments = written(kernel), small_integers(kernel)
    assert len(lowered.kernels) > 2
    assert_same(run_text(lowered, arguments, tmp_path), run_original(kernel, arguments))


def test_it_is_the_last_resort_and_says_that_it_is_slow(tmp_path):
    kernel = trace(kernel_text(BODIES["while"]), tmp_path)
    assert lower(kernel).source == written(kernel).source
    assert {each.code for each in lower(kernel).scalar_loops} == {"L5"}


REFUSED = {
    "spin": "while y[0, 0] < row:\n    n += 1\ny[0, 0] = row + 1",
    "barrier": "if tx < 32:\n    T.sync_threads(1, 40)\n    while n < 2:\n        n += 1",
}


@pytest.mark.parametrize("body", REFUSED.values(), ids=REFUSED)
def test_refused(body, tmp_path):
    with pytest.raises(Refused, match="another block|different branches"):
        lower(trace(kernel_text(body), tmp_path))
