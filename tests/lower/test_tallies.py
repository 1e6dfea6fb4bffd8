"""Atomic updates of one fixed element."""

import pytest

from tests.lower.running import outcome, small_integers, trace
from tests.lower.test_user_kernels import COLUMNS, STEPS, kernel_text

BODIES = {
    "once for each iteration": COLUMNS + "if x[row, j] > 0:\n        T.atomic_add(y[1, 2], 1)",
    "once for each thread": "T.atomic_add(y[0, 0], 3)",
    "twice": STEPS + "T.atomic_add(y[0, 0], x[row, j])\nT.atomic_add(y[0, 0], tx)",
    "of a running value": STEPS + "v += x[row, j]\n    T.atomic_max(y[2, 0], v)",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_tally(body, tmp_path):
    kernel = trace(kernel_text(body, "int32", "int32", threads=4), tmp_path)
    assert outcome(kernel, small_integers(kernel), tmp_path) == "right"
