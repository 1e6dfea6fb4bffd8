import math

import numpy as np
import pytest
import torch

from tileops.sim import functions, numeric
from tileops.sim.products import widen_half_products

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("size", [5, 3 * numeric.TORCH_THRESHOLD])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_arithmetic_rounds_as_torch_does(dtype, size):
    torch.manual_seed(0)
    a, b = (torch.randn(2, size) * 300).to(getattr(torch, dtype))
    for op in ("add", "mul", "div"):
        with np.errstate(all="ignore"):
            result = functions.apply(op, [numeric.as_array(a), numeric.as_array(b)], dtype)
        assert torch.equal(numeric.as_tensor(result), getattr(torch, op)(a, b))


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([2.7, -2.7, NAN, INF, -1e20], "int32", [2, -2, 0, 2**31 - 1, -(2**31)]),
        ([-1.5, 1e20], "uint32", [0, 2**32 - 1]),
        ([1e30, 3.9], "int64", [2**63 - 1, 3]),
        ([1000.0, -INF, 17.0], "float8_e4m3fn", [448, -448, 16]),
        ([0.5, -0.0, NAN], "bool", [True, False, True]),
    ],
)
def test_casts_are_cudas(values, dtype, expected):
    with np.errstate(all="ignore"):
        assert numeric.convert(np.array(values, np.float32), dtype).tolist() == expected


@pytest.mark.parametrize(
    ("op", "dtype", "operands", "expected"),
    [
        ("max", "float32", ([0.0, -0.0, NAN, -0.0], [-0.0, 0.0, 1, -0.0]), [0.0, 0.0, 1.0, -0.0]),
        ("min", "float16", ([0.0, -0.0, 2], [-0.0, 0.0, NAN]), [-0.0, -0.0, 2.0]),
        ("round", "float32", ([0.5, -2.5, 0.49999997],), [1.0, -3.0, 0.0]),
        ("nearbyint", "float32", ([0.5, -2.5],), [0.0, -2.0]),
        ("floormod", "int32", ([-7, 7], [2, -2]), [1, -1]),
        ("truncdiv", "int32", ([-7, 7], [2, -2]), [-3, -3]),
        ("popcount", "int32", ([-1, 5],), [32, 2]),
        ("clz", "uint32", ([0, 5],), [32, 29]),
    ],
)
def test_functions_are_cudas(op, dtype, operands, expected):
    result = functions.apply(op, [np.array(each, dtype) for each in operands], dtype)
    assert repr(result.tolist()) == repr(expected)


def test_widened_products_keep_dtypes_values_and_gradients():
    widen_half_products()
    a = torch.randint(-3, 4, (6, 6)).half().requires_grad_()
    exact = a.detach().double()
    product = torch.addmm(a, a, a, beta=2)
    assert product.dtype == torch.float16 and torch.equal(product, 2 * exact + exact @ exact)
    product.sum().backward()
    assert a.grad.dtype == torch.float16
    with pytest.raises(RuntimeError, match="dtype"):
        a @ exact
