import operator
import random

import pytest

from tileops import ir


def var(dtype):
    return ir.Var("v", dtype)


# Each row was read off mainline TileLang 0.1.16.
@pytest.mark.parametrize(
    ("op", "operands", "dtype"),
    [
        ("mul", (var("float16"), 2.0), "float32"),
        ("mul", (var("float16"), 2), "float16"),
        ("add", (var("bfloat16"), var("float16")), "float16"),
        ("add", (var("int8"), 1), "int32"),
        ("add", (var("uint32"), var("int32")), "uint32"),
        ("add", (var("int32"), 2**33), "int64"),
        ("mul", (var("bool"), var("float32")), "float32"),
        ("bitwise_and", (var("uint16"), 65535), "uint16"),
        ("shift_left", (1, var("uint8")), "uint8"),
        ("shift_left", (var("uint8"), var("int32")), "int32"),
        ("select", (var("bool"), var("uint8"), 0), "int32"),
        ("exp", (var("int32"),), "float32"),
    ],
)
def test_types_are_tvms(op, operands, dtype):
    assert ir.call(op, *operands).dtype == dtype


def test_constants_differ_by_sign_and_nan_equals_itself():
    assert ir.const(0.0) != ir.const(-0.0)
    assert ir.const(float("nan")) == ir.const(float("nan"))


def test_integer_folding_wraps():
    assert ir.call("add", 2**31 - 1, 1) == ir.const(-(2**31))


def test_a_slice_has_a_constant_extent_however_it_is_written():
    block = ir.Var("block")
    start, stop = (ir.call("mul", ir.call("add", block, n), 8) for n in (1, 2))
    assert ir.build.difference(stop, start) == ir.const(8)


@pytest.mark.parametrize("seed", range(20))
def test_substitution_and_difference_keep_values(seed):
    rng = random.Random(seed)
    values = {ir.Var(name): rng.randint(-9, 9) for name in "abc"}

    def tree(depth):
        if not depth:
            number = rng.randint(-3, 3)
            return rng.choice([*values.items(), (ir.const(number), number)])
        op = rng.choice(["add", "sub", "mul"])
        (left, a), (right, b) = tree(depth - 1), tree(rng.randrange(depth))
        return ir.call(op, left, right), getattr(operator, op)(a, b)

    (left, a), (right, b) = tree(3), tree(3)
    constants = {name: ir.const(value) for name, value in values.items()}
    assert ir.substitute(ir.build.difference(left, right), constants) == ir.const(a - b)


def test_rewrite_splices_statements_and_shares_what_it_keeps():
    buffer = ir.Buffer("out", (ir.const(2),), "int32")
    first, second = (ir.Store(buffer, (ir.const(n),), ir.const(n)) for n in range(2))
    loop = ir.If(var("bool"), (first, second))
    assert ir.rewrite(loop, lambda node: None) is loop
    doubled = ir.rewrite(loop, lambda node: [node, node] if node is second else None)
    assert doubled.then == (first, second, second)


def test_the_text_tells_apart_variables_of_one_name():
    one, other = ir.Var("i"), ir.Var("i")
    assert ir.show(ir.call("add", one, other)) != ir.show(ir.call("add", one, one))
