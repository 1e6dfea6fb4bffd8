"""Tensors of 2**31 elements and more are lowered as long as no index of the text is that large."""

import pytest

from tests.lower.running import retrace_all, trace
from tileops import hivm, ir
from tileops.diagnostics import Refused
from tileops.lower import lower

ROWS = """
def main(x: T.Tensor((600000, 4096), "float16"), y: T.Tensor((600000, 4096), "float16")):
    with T.Kernel(600000, threads=128) as row:
        values = T.alloc_fragment((1, 4096), "float32")
        top = T.alloc_fragment((1,), "float32")
        T.copy(x[row, 0], values)
        T.reduce_max(values, top, dim=1)
        for j in T.Parallel(4096):
            y[row, j] = values[0, j] - top[0]
"""
EXPERTS = """
def main(
    a: T.Tensor((4, 64, 4096), "float16"),
    b: T.Tensor((256, 4096, 4096), "float16"),
    chosen: T.Tensor((4,), "int32"),
    c: T.Tensor((4, 64, 4096), "float32"),
):
    with T.Kernel(64, 4, threads=128) as (column, tile):
        left = T.alloc_shared((64, 64), "float16")
        right = T.alloc_shared((64, 64), "float16")
        total = T.alloc_fragment((64, 64), "float32")
        T.clear(total)
        for step in T.serial(64):
            T.copy(a[tile, 0, step * 64], left)
            T.copy(b[chosen[tile], column * 64, step * 64], right)
            T.gemm(left, right, total, transpose_B=True)
        T.copy(total, c[tile, 0, column * 64])
"""


@pytest.mark.parametrize("text", [ROWS, EXPERTS], ids=["rows", "experts"])
def test_every_coordinate_fits_int32(text, tmp_path):
    for kernel in retrace_all(lower(trace(text, tmp_path)), tmp_path):
        numbers = [each for each in ir.walk(kernel) if isinstance(each, ir.Const)]
        assert "int64" not in {each.dtype for each in numbers}
        assert hivm.check(kernel).compiler != "rejected"


def test_one_axis_that_long_is_refused(tmp_path):
    text = """
    def main(x: T.Tensor((2**31,), "int8")):
        with T.Kernel(1, threads=32):
            x[0] = 1
    """
    with pytest.raises(Refused, match="L4.*2\\*\\*31"):
        lower(trace(text, tmp_path))
