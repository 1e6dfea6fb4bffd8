"""Functions and dtypes on hard values, against torch."""

import itertools
import math

import pytest
import torch

from tests.lower.running import assert_same, run_lowered, run_original, trace

SPECIAL = [
    0.0,
    -0.0,
    math.inf,
    -math.inf,
    math.nan,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    2.0,
    -3.0,
]
MAGNITUDES = torch.cat([torch.logspace(-6, 4, 701), torch.logspace(-37, 38, 151)])
HARD = torch.cat([torch.tensor(SPECIAL), MAGNITUDES, -MAGNITUDES, torch.linspace(-6, 6, 385)])
ULP = 2**-23


def mapped(expression, inputs, result, folder):
    """The kernel `y = expression(a, b)` over tensors of one length, and its arguments."""
    size = len(inputs[0])
    dtypes = [str(each.dtype).removeprefix("torch.") for each in inputs]
    declared = "".join(
        f'{n}_in: T.Tensor(({size},), "{d}"), ' for n, d in zip("ab", dtypes, strict=False)
    )
    names = "ab"[: len(inputs)]
    kernel = trace(
        f"""
        def main({declared}y: T.Tensor(({size},), "{result}")):
            with T.Kernel(T.ceildiv({size}, 64), threads=64) as bx:
                for i in T.Parallel(64):
                    {", ".join(names)} = {", ".join(f"{name}_in[bx * 64 + i]" for name in names)}
                    y[bx * 64 + i] = {expression}
        """,
        folder,
    )
    return kernel, [*inputs, torch.zeros(size, dtype=getattr(torch, result))]


def lowered(expression, *inputs, folder, result="float32"):
    return run_lowered(*mapped(expression, inputs, result, folder), folder)[-1]


def pairs(values):
    return tuple(map(torch.tensor, zip(*itertools.product(values, repeat=2), strict=True)))


def assert_same_signs_of_zero(actual, expected):
    zeros = (expected == 0) & (actual == 0)
    assert torch.equal(actual[zeros].signbit(), expected[zeros].signbit())


@pytest.mark.parametrize(
    ("name", "ulps", "absolute"),
    [
        ("erf", 8, 0),
        ("tanh", 6, 0),
        ("sinh", 8, 0),
        ("cosh", 6, 0),
        ("log1p", 4, 0),
        ("log2", 2, 0),
        ("log10", 2, 0),
        ("rsqrt", 2, 0),
        ("sigmoid", 4, 1e-37),
        ("exp2", 64, 1e-37),
        ("sin", 4, 1e-6),
        ("cos", 4, 1e-6),
    ],
)
def test_function_is_accurate_over_the_whole_range(name, ulps, absolute, tmp_path):
    expected = getattr(torch, name)(HARD.double()).float()
    actual = lowered(f"T.{name}(a)", HARD, folder=tmp_path)
    torch.testing.assert_close(actual, expected, rtol=ulps * ULP, atol=absolute, equal_nan=True)
    assert_same_signs_of_zero(actual, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("expression", "reference", "absolute"),
    [
        ("T.tanh({x})", torch.tanh, 0),
        ("T.erf({x})", torch.erf, 0),
        ("1 - T.erf({x})", torch.erfc, 1e-6),
        ("{x} * T.sigmoid({x})", torch.nn.functional.silu, 1e-30),
        ("{x} * T.tanh(T.log(1 + T.exp({x})))", torch.nn.functional.mish, 2e-6),
        # The logarithm of a negative number is NaN, which its square would hide.
        ("T.tanh(T.log(1 + {x}))", lambda x: x.log1p().tanh(), 1e-7),
    ],
)
def test_a_function_of_every_half_is_within_a_step(
    expression, reference, absolute, dtype, tmp_path
):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    expression, name = expression.format(x='T.cast(a, "float32")'), str(dtype).partition(".")[2]
    actual, expected = lowered(expression, every, folder=tmp_path, result=name), every.double()
    expected, limits = reference(expected), torch.finfo(dtype)
    atol = max(absolute, limits.smallest_normal * limits.eps)
    torch.testing.assert_close(
        actual.double(), expected, rtol=limits.eps, atol=atol, equal_nan=True
    )
    if not absolute:
        assert_same_signs_of_zero(actual, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sine_of_every_half(dtype, tmp_path):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    actual = lowered('T.sin(T.cast(a, "float32"))', every, folder=tmp_path)
    torch.testing.assert_close(
        actual, every.double().sin().float(), rtol=0, atol=1e-6, equal_nan=True
    )


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("T.floor(a)", torch.floor),
        ("T.ceil(a)", torch.ceil),
        ("T.trunc(a)", torch.trunc),
        ("T.nearbyint(a)", torch.round),
        ("-a", torch.neg),
        ("T.isnan(a)", torch.isnan),
        ("a != a", torch.isnan),
        ("T.isinf(a)", torch.isinf),
        ("T.isfinite(a)", torch.isfinite),
        (
            "T.copysign(1.0, T.if_then_else(T.isnan(a), 1.0, a))",
            lambda a: 1 - 2 * (a.signbit() & ~a.isnan()),
        ),
    ],
)
def test_exact_function(expression, reference, tmp_path):
    actual, expected = lowered(expression, HARD, folder=tmp_path), reference(HARD).float()
    assert_same(actual, expected)
    assert_same_signs_of_zero(actual, expected)


def test_pow(tmp_path):
    a, b = pairs([*SPECIAL, 1e-6, 0.03, 0.999, 7.0, -7.0, 9.25, 1e4])
    expected = a.double().pow(b.double()).float()
    actual = lowered("T.pow(a, b)", a, b, folder=tmp_path)
    slack = 4 * ULP * expected.abs().nan_to_num(0, 0) + 1e-37
    close = (actual == expected) | ((actual - expected).abs() <= slack)
    assert torch.equal(~close, expected.isnan())
    assert torch.equal(actual.isnan(), expected.isnan())
    assert_same_signs_of_zero(actual, expected)


def test_pow_with_a_result_near_the_ends_of_the_range(tmp_path):
    bases = torch.cat([torch.linspace(0.2, 3, 1000), torch.logspace(-37, 38, 200)])
    a, b = bases.repeat(2), torch.cat([85 / bases.log(), -85 / bases.log()])
    actual = lowered("T.pow(a, b)", a, b, folder=tmp_path)
    torch.testing.assert_close(actual.double(), a.double() ** b.double(), rtol=24 * ULP, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_remainder_in_half_precision_rounds_its_product(dtype, tmp_path):
    a, b = (each.to(dtype) for each in pairs([-4544.0, 176.0, 53.375, 4.07, 0.37, -0.1337]))
    whole = 'T.cast(T.floor(T.cast(a, "float32") / T.cast(b, "float32")), "{}")'
    name = str(dtype).removeprefix("torch.")
    text = f"a - {whole.format(name)} * b"
    expected = a - (a.float() / b.float()).floor().to(dtype) * b
    assert_same(lowered(text, a, b, folder=tmp_path, result=name), expected)


@pytest.mark.parametrize("base", [10000.0, 0.75])
def test_power_of_a_constant_is_correctly_rounded(base, tmp_path):
    exponents = torch.cat([torch.arange(-256, 257) / 128, torch.tensor([*SPECIAL, 9.6, 1e4, -1e4])])
    actual = lowered(f"T.pow({base}, a)", exponents, folder=tmp_path)
    assert_same(actual, (base ** exponents.double()).float())


def test_fmod_is_exact(tmp_path):
    a, b = pairs([*SPECIAL, 1e-6, 0.1, -0.3, 7.0, 12345.678, 1e4, 3e20])
    assert_same(lowered("T.fmod(a, b)", a, b, folder=tmp_path), a.double().fmod(b.double()).float())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_integers_wrap_and_compare_as_on_a_gpu(dtype, tmp_path):
    limits = torch.iinfo(getattr(torch, dtype))
    values = {
        limits.min + 1,
        limits.max,
        limits.max // 2 + 1,
        1,
        2,
        7,
        100,
        max(limits.min, -3),
    } - {0}
    a, b = (each.to(getattr(torch, dtype)) for each in pairs(sorted(values)))
    for expression, result in [
        ("a * b + a - b", dtype),
        ("T.max(a, b) ^ (a & b)", dtype),
        ("T.if_then_else(a < b, a // b, a % b)", dtype),
        ("T.if_then_else(a >= b, a >> 2, ~b)", "int8"),
        ("a + b", "float32"),
    ]:
        kernel, arguments = mapped(expression, (a, b), result, tmp_path)
        assert_same(run_lowered(kernel, arguments, tmp_path), run_original(kernel, arguments))


@pytest.mark.parametrize("result", ["int8", "int32", "int64"])
def test_casts_to_integers_truncate(result, tmp_path):
    values = torch.tensor([-2.999, -0.6, 0.6, 1.5, 2.5, 126.99])
    assert lowered("a", values, folder=tmp_path, result=result).tolist() == [-2, 0, 0, 1, 2, 126]


def test_half_arithmetic_rounds_once_but_a_cast_always_rounds(tmp_path):
    a, b = torch.tensor([2048.0]).half(), torch.tensor([1.0]).half()
    assert lowered("a + b + b", a, b, folder=tmp_path).item() == 2050
    rounded = 'T.cast(T.cast(a, "float32") + 1.0, "float16") + b'
    assert lowered(rounded, a, b, folder=tmp_path).item() == 2048


def test_bitwise_operators_on_one_element(tmp_path):
    a, b = torch.tensor([12], dtype=torch.int32), torch.tensor([10], dtype=torch.int32)
    assert lowered("(a ^ b) | (a & b)", a, b, folder=tmp_path, result="int32").item() == 14
