"""Judging calls by a signature."""

import random

import pytest
import torch

from tests.manifest.entries import TYPED, UNTYPED, loaded
from tileops.spec import Case, Invalid, Signature, Tensor
from tileops.spec.functions import FUNCTIONS

GROUPED = Signature(loaded(TYPED)["GroupedFwdOp"]["signature"])
NORM = Signature(loaded(UNTYPED)["ScaleNormFwdOp"]["signature"])
ROW = {"L": 64, "H": 8, "G": 2, "D": 16, "lengths": [24, 40]}
HALF = {"T": "float16"}


def test_a_typed_row_gives_every_tensor():
    call = GROUPED.bind(Case(ROW | {"flip": True}, HALF))
    assert call.exact and call.params == {"chunk": 16, "flip": True}
    assert call.tensors == {
        "q": ((64, 8, 32), "float16"),
        "k": ((32, 64), "float16"),
        "offsets": ((3,), "int32"),
        "o": ((4, 8), "float16"),
    }


@pytest.mark.parametrize(
    ("change", "dtype", "words"),
    [
        ({"H": 6}, "float16", "H % G == 0"),
        ({"lengths": [24, 41]}, "float16", "prefix_offsets"),
        ({"chunk": 0}, "float16", "by zero"),
        ({}, "int8", "present"),
        ({}, "float32", "not one of float16, bfloat16, int8"),
    ],
)
def test_a_row_that_breaks_the_signature_is_invalid(change, dtype, words):
    with pytest.raises(Invalid, match=words):
        GROUPED.bind(Case(ROW | change, {"T": dtype}))


def test_real_arguments_solve_the_sizes():
    q, offsets = Tensor((64, 8, 32), "float16"), Tensor((3,), "int32")
    call = GROUPED.check([q, Tensor((64, 32), "float16"), offsets], {})
    assert call.tensors["o"] == ((4, 8), "float16")
    with pytest.raises(Invalid, match="k is bfloat16, not float16"):
        GROUPED.check([q, Tensor((64, 32), "bfloat16"), offsets], {})
    with pytest.raises(Invalid, match=r"k is \[63, 32\], not \[64, 32\]"):
        GROUPED.check([q, Tensor((63, 32), "float16"), offsets], {})
    with pytest.raises(Invalid, match="offsets is missing"):
        GROUPED.check([q, Tensor((64, 32), "float16")], {})


def test_untyped_rules_define_the_shapes_that_a_row_leaves_out():
    row = {"x_shape": [4, 32], "normalized_shape": [32]}
    call = NORM.bind(Case(row, {"dtype": "bfloat16"}))
    assert call.exact and call.tensors["weight"] == ((32,), "bfloat16")
    with pytest.raises(Invalid, match="x is float32, not float16 or bfloat16"):
        NORM.check([Tensor((4, 32), "float32"), Tensor((32,), "float32")], {})


@pytest.mark.parametrize(
    "rule",
    ["new_function(n)", "open(path, 'w')", "n.__class__", "9 ** 9 ** 9", "-" * 500 + "n", "n +"],
)
def test_what_is_not_modelled_is_neither_run_nor_taken_to_hold(tmp_path, rule):
    signature = Signature({"shape_rules": [rule]})
    try:
        exact = signature.bind(Case({"n": 1, "path": str(tmp_path / "made")}, {})).exact
    except Invalid:
        exact = False
    assert not exact and not list(tmp_path.iterdir())


def test_shape_functions_agree_with_torch():
    draw = random.Random(0)
    for _ in range(200):
        window, stride, gap = (draw.randint(1, 4) for _ in range(3))
        size, pad, ceil = draw.randint(13, 30), draw.randint(0, window // 2), draw.random() < 0.5
        pooled = torch.max_pool1d(torch.empty(1, size), window, stride, pad, gap, ceil)
        assert FUNCTIONS["pool.out"](size, window, stride, pad, gap, ceil) == pooled.shape[1]

        shape = tuple(draw.randint(1, 3) for _ in range(draw.randint(1, 4)))
        dim = tuple(draw.sample(range(-len(shape), 0), draw.randint(0, len(shape))))
        assert FUNCTIONS["reduced"](shape, dim, ceil) == torch.ones(shape).sum(dim, ceil).shape

        other = tuple(draw.choice([1, size]) for size in shape)[draw.randint(0, len(shape)) :]
        assert FUNCTIONS["broadcast"](other, shape) == torch.broadcast_shapes(other, shape)


def test_a_shape_with_two_forms_takes_the_one_that_the_row_fills():
    signature = Signature({"inputs": {"x": {"dtype": "float16", "shape": "[s, d] | [b, s, d]"}}})
    assert signature.bind(Case({"s": 2, "d": 3}, {})).tensors["x"].shape == (2, 3)
    assert signature.bind(Case({"b": 5, "s": 2, "d": 3}, {})).tensors["x"].shape == (5, 2, 3)
    with pytest.raises(Invalid, match="cannot have 1 axes"):
        signature.check([Tensor((4,), "float16")], {})


def test_a_dtype_that_follows_an_unknown_one_is_not_judged():
    call = NORM.check([Tensor(None, None), Tensor(None, "float16")], {})
    assert (call.tensors["weight"].dtype, call.tensors["output"].dtype) == ("float16", None)
