"""Binding a signature to a workload row or to real arguments.

The typed language declares its sizes in `forall` and gives every tensor a shape. The untyped one
states shapes where it likes: on a tensor, in a rule such as `q.shape == (B, S, H, D)`, or in a
row's `q_shape`. Both become a list of constraints, each applied once enough is known.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tileops.spec.budget import Budget
from tileops.spec.case import Case
from tileops.spec.expression import Invalid, Scope, Shape, Unknown, callee, frozen, parse
from tileops.spec.functions import FUNCTIONS, PREDICATES, STRUCTURAL

Declaration = Mapping[str, Any]
Constraint = Callable[[Scope], None]

_DTYPE = re.compile(r"\b(?:bool|(?:u?int|b?float|complex)\d\w*)\b")


class Tensor(NamedTuple):
    """Either field is None where the entry does not determine it."""

    shape: Shape | None
    dtype: str | None


@dataclass(frozen=True)
class Call:
    params: dict[str, Any]
    # Inputs and outputs, without the optional ones that the call leaves out.
    tensors: dict[str, Tensor]
    # Whether every constraint was checked and every input's shape is known.
    exact: bool


class Signature:
    def __init__(self, signature: Mapping[str, Any]) -> None:
        def section(name: str) -> Any:
            return signature.get(name) or {}

        self.forall: Mapping[str, str] = section("forall")
        self.inputs: Mapping[str, Declaration] = section("inputs")
        self.outputs: Mapping[str, Declaration] = section("outputs")
        # Tensors that the constructor takes, which are declared among the parameters.
        self.held = {name: param for name, param in section("params").items() if "shape" in param}
        self.params = {n: p for n, p in section("params").items() if n not in self.held}
        self._tensors = {**self.inputs, **self.held}
        self._tensors |= {n: t for n, t in self.outputs.items() if n not in self.inputs}
        self._types, self._combinations = section("types"), section("dtype_combos")
        self._budget = Budget()
        self._constraints: list[Constraint] = [
            *(functools.partial(_let, name, text) for name, text in section("let").items()),
            *(functools.partial(self._tensor, name) for name in self._tensors),
            *(functools.partial(_rule, text) for text in section("shape_rules")),
            *(functools.partial(self._requirements, name) for name in self.inputs),
        ]

    @property
    def variables(self) -> dict[str, list[str]]:
        """The dtypes that each type variable may take."""
        if self.forall:
            kinds = self.forall.items()
            return {name: _DTYPE.findall(kind) for name, kind in kinds if kind.startswith("DType")}
        choices = [_DTYPE.findall(str(tensor.get("dtype"))) for tensor in self.inputs.values()]
        return {"dtype": max(choices, key=len)} if choices else {}

    def bind(self, case: Case) -> Call:
        """The call that a case states. Raises `Invalid` if it breaks the signature."""
        scope = self._scope(case.row)
        for name, tensor in (self.held | dict(self.inputs)).items():
            if f"{name}_shape" in case.row and not self.forall:
                scope.shapes[name] = frozen(case.row[f"{name}_shape"])
            if tensor.get("optional") is True:
                scope.present[name] = name in scope.shapes or name in case.row.get("some", ())
        if self.forall:
            scope.values.update(case.dtypes)
            return self._solved(scope, {})
        # Untyped rows spell the axes of "[M, K]" as m and k.
        scope.values.update({str(k).upper(): v for k, v in case.row.items() if len(str(k)) == 1})
        return self._solved(scope, self._untyped_dtypes(case.dtypes.get("dtype")))

    def check(self, tensors: Sequence[Tensor | None], params: Mapping[str, Any]) -> Call:
        """The call with these inputs, in order. Raises `Invalid` if it breaks the signature."""
        if len(tensors) > len(self.inputs):
            raise Invalid(f"{len(tensors)} inputs were given, but it takes {len(self.inputs)}")
        scope, dtypes = self._scope(params), {}
        given = dict(zip(self.inputs, tensors, strict=False))
        for name, declared in self.inputs.items():
            tensor = given.get(name)
            scope.present[name] = tensor is not None
            if tensor is None:
                if not declared.get("optional"):
                    raise Invalid(f"{name} is missing")
                continue
            if tensor.shape is not None:
                scope.shapes[name] = tuple(tensor.shape)
            if tensor.dtype is not None:
                dtypes[name] = tensor.dtype
                if declared.get("dtype") in self.forall:
                    scope.values.setdefault(declared["dtype"], tensor.dtype)
        return self._solved(scope, dtypes)

    def _scope(self, given: Mapping[str, Any]) -> Scope:
        defaults = {name: p["default"] for name, p in self.params.items() if "default" in p}
        values = {name: frozen(value) for name, value in (defaults | dict(given)).items()}
        self._budget.begin_call()
        scope = Scope(FUNCTIONS, values, budget=self._budget)
        for name in self.forall.keys() & values.keys():
            if isinstance(values[name], str):  # a list written as `repeat(512, 4)`
                _attempt(functools.partial(_let, name, values.pop(name)), scope)
        return scope

    def _untyped_dtypes(self, dtype: str | None) -> dict[str, str]:
        """Each input takes the case's dtype if it can, and otherwise the first that it lists."""
        chosen = {}
        for name, tensor in self.inputs.items():
            if choices := _DTYPE.findall(str(tensor.get("dtype"))):
                chosen[name] = str(dtype) if dtype in choices else choices[0]
        return chosen

    def _solved(self, scope: Scope, dtypes: dict[str, str]) -> Call:
        pending, before = self._constraints, None
        while pending and before != (
            before := (len(scope.values), len(scope.shapes), len(pending))
        ):
            pending = [constraint for constraint in pending if not _attempt(constraint, scope)]
        present = [name for name in self._tensors if scope.present.get(name, True)]
        self._settle_dtypes(scope, dtypes, present)
        tensors = {name: Tensor(scope.shapes.get(name), dtypes.get(name)) for name in present}
        params = {name: scope.values[name] for name in self.params if name in scope.values}
        shaped = all(name in scope.shapes for name in present if name in self.inputs)
        return Call(params, tensors, shaped and not pending)

    def _settle_dtypes(self, scope: Scope, dtypes: dict[str, str], present: list[str]) -> None:
        variables = self.variables if self.forall else {}
        for name, allowed in variables.items():
            if scope.values.get(name, allowed[0]) not in allowed:
                raise Invalid(f"{scope.values[name]} is not one of {', '.join(allowed)}")
        for name in present:
            text = str(self._tensors[name].get("dtype"))
            # In an untyped entry a tensor's name stands for its dtype, once that is known.
            known = scope if self.forall else Scope(FUNCTIONS, dtypes, budget=self._budget)
            try:
                allowed = [_dtype(choice, known) for choice in text.split("|")]
            except Unknown:
                continue
            if len(allowed) == 1:
                dtypes.setdefault(name, allowed[0])
            if dtypes.get(name, allowed[0]) not in allowed:
                raise Invalid(f"{name} is {dtypes[name]}, not {' or '.join(allowed)}")
        # An untyped entry lists only the combinations that it wants to single out.
        if self.forall and self._combinations:
            matches = (
                all(scope.values.get(name, dtype) == dtype for name, dtype in combination.items())
                for combination in self._combinations
            )
            if not any(matches):
                raise Invalid("the dtypes are not one of dtype_combos")

    def _tensor(self, name: str, scope: Scope) -> None:
        declared = self._tensors[name]
        condition = declared.get("optional", declared.get("nullable"))
        if isinstance(condition, str):
            wanted = bool(scope.evaluate(parse(condition)))
            if scope.present.setdefault(name, wanted) != wanted:
                raise Invalid(f"{name} is passed exactly when {condition}")
        if not scope.present.setdefault(name, True) or "shape" not in declared:
            return
        if "values" in declared and name not in scope.shapes:
            metadata = scope.evaluate(parse(declared["values"]))
            scope.values[name], scope.shapes[name] = metadata, metadata.shape
        _shape(name, self._pattern(name, scope), scope)

    def _pattern(self, name: str, scope: Scope) -> ast.expr:
        """A tensor's shape, with `[M] | [B, M]` or a type `Mat[transposed, M, K]` decided."""
        shape = self._tensors[name]["shape"]
        text = f"[{', '.join(map(str, shape))}]" if isinstance(shape, list) else str(shape)
        match node := parse(text.replace("...", "*_leading")):
            case ast.BinOp(ast.List() as short, ast.BitOr(), ast.List() as long):
                if name in scope.shapes:
                    return long if len(long.elts) == len(scope.shapes[name]) else short
                names = {axis.id for axis in long.elts if isinstance(axis, ast.Name)}
                return long if names <= scope.values.keys() else short
            case ast.Call(ast.Name("same_as"), [tensor]):
                return ast.Attribute(tensor, "shape")
            case ast.Subscript(ast.Name(kind), ast.Tuple(arguments)) if kind in self._types:
                definition = self._types[kind]
                actual = dict(zip(definition["params"], arguments, strict=False))
                keys = definition["match"]
                subject = (
                    [scope.evaluate(actual[key]) for key in keys]
                    if isinstance(keys, list)
                    else scope.evaluate(actual[keys])
                )
                for case in definition["cases"]:
                    if _matches(case["when"], subject):
                        return _substituted(case["is"], tuple(actual.items()))
                raise Invalid(f"no case of {kind} takes {subject}")
        return node

    def _requirements(self, name: str, scope: Scope) -> None:
        texts = self.inputs[name].get("requires", ())
        for text in texts if scope.present.get(name, True) else ():
            match parse(text):
                case ast.Call(function) if callee(function) in STRUCTURAL:
                    pass
                case ast.Call(function, arguments) if (
                    callee(function) in PREDICATES and name in scope.values
                ):
                    check = ast.Call(function, [ast.Name(name), *arguments], [])
                    if not replace(scope, functions=FUNCTIONS | PREDICATES).evaluate(check):
                        raise Invalid(f"{name} breaks {text}")
                case _:
                    raise Unknown(text)


def _attempt(constraint: Constraint, scope: Scope) -> bool:
    try:
        constraint(scope)
    except Unknown:
        return False
    return True


def _let(name: str, text: str, scope: Scope) -> None:
    scope.values[name] = scope.evaluate(parse(str(text)))


def _dtype(text: str, scope: Scope) -> str:
    return scope.extended({name: name for name in _DTYPE.findall(text)}).evaluate(parse(text))


def _rule(text: str, scope: Scope) -> None:
    """Check a rule. An equation in the untyped language may define its left side instead."""
    match node := parse(str(text)):
        case ast.Compare(ast.Attribute(ast.Name(name), "shape"), [ast.Eq()], [right]):
            if scope.present.get(name, True):
                _shape(name, right, scope)
        case ast.Compare(ast.Name(name), [ast.Eq()], [right]) if name not in scope.values:
            scope.values[name] = scope.evaluate(right)
        case _:
            if not scope.evaluate(node):
                raise Invalid(f"{text} does not hold")


def _shape(name: str, pattern: ast.expr, scope: Scope) -> None:
    """Give a tensor the pattern's shape, or learn the pattern's sizes from the tensor."""
    if name in scope.shapes and isinstance(pattern, ast.List | ast.Tuple):
        _learn(name, pattern.elts, scope)
    shape = scope.evaluate(pattern)
    if not isinstance(shape, tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise Invalid(f"{name} cannot have the shape {shape}")
    if scope.shapes.setdefault(name, shape) != shape:
        raise Invalid(f"{name} is {list(scope.shapes[name])}, not {list(shape)}")


def _learn(name: str, axes: list[ast.expr], scope: Scope) -> None:
    def width(axis: ast.expr) -> int | None:
        match axis:
            case ast.Starred(ast.Name(splice)) if splice not in scope.values:
                return None
            case ast.Starred(sizes):
                return len(scope.evaluate(sizes))
        return 1

    shape, widths = scope.shapes[name], [width(axis) for axis in axes]
    spare = len(shape) - sum(filter(None, widths))
    if widths.count(None) > 1:
        raise Unknown(name)
    if spare < 0 or (spare and None not in widths):
        raise Invalid(f"{name} cannot have {len(shape)} axes")
    for axis, count in zip(axes, widths, strict=True):
        count = spare if count is None else count
        sizes, shape = shape[:count], shape[count:]
        match axis:
            case ast.Starred(ast.Name(unknown)):
                scope.values.setdefault(unknown, sizes)
            case ast.Name(unknown):
                scope.values.setdefault(unknown, sizes[0])
            case ast.BinOp():
                _solve_linear(axis, sizes[0], scope)


def _solve_linear(axis: ast.expr, size: int, scope: Scope) -> None:
    """Solve an axis such as `B + 1` or `2 * N`. The caller checks the answer."""
    names = {node.id for node in ast.walk(axis) if isinstance(node, ast.Name)}
    if len(unknown := names - scope.values.keys()) == 1:
        at_one, at_two = (scope.extended(dict.fromkeys(unknown, n)).evaluate(axis) for n in (1, 2))
        if at_two > at_one > 0:
            scope.values[unknown.pop()] = 1 + (size - at_one) // (at_two - at_one)


def _matches(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, list):
        return all(map(_matches, pattern, value))
    if isinstance(pattern, dict):
        return all(key in value and _matches(part, value[key]) for key, part in pattern.items())
    return pattern in ("_", value)


@functools.cache
def _substituted(text: str, actual: tuple[tuple[str, ast.expr], ...]) -> ast.expr:
    spelt = {name: f"({ast.unparse(node)})" for name, node in actual}
    return parse(re.sub(r"(?<![.\w])\w+", lambda word: spelt.get(word[0], word[0]), text))
