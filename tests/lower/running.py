"""Runs a kernel in each form that lowering gives it."""

import importlib.util
import textwrap
import warnings

import numpy as np
import pytest
import torch

from tileops import hivm, ir, sim
from tileops.diagnostics import Refused
from tileops.lang.tensors import Scratch
from tileops.lower import lower
from tileops.lower.terms import nodes
from tileops.lower.terms.algebra import identity
from tileops.lower.terms.nodes import INDEX, Tensor
from tileops.npuir import source
from tileops.npuir.lint import lint
from tileops.npuir.mode import Mode
from tileops.npuir.targets import ASCEND_950, DEFAULT_TARGET
from tileops.sim import functions
from tileops.sim.numeric import NUMPY, as_array, convert

HEADER = "from tileops.lang import T\n{}\n\n@T.prim_func\n"


targets = pytest.mark.parametrize("target", [DEFAULT_TARGET, ASCEND_950], ids=["910B", "950"])


def trace(text, folder, preamble=""):
    """The IR of `def main(...)`, given as source text."""
    path = folder / f"gpu_{len(list(folder.iterdir()))}.py"
    path.write_text(HEADER.format(preamble) + textwrap.dedent(text).lstrip("\n"))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.main.kernel


def copies(arguments):
    return [each.clone() if torch.is_tensor(each) else each for each in arguments]


def small_integers(kernel, seed=0):
    """Arguments on which sums are exact in any order. What is only written starts as zero."""
    generator = torch.Generator().manual_seed(seed)
    tensors = []
    for buffer in kernel.params:
        if isinstance(buffer, ir.Var):
            tensors.append(3)
            continue
        least = 0 if buffer.dtype == "bool" else -4
        values = torch.randint(least, 5, ir.static_shape(buffer.shape), generator=generator)
        tensors.append(values.to(getattr(torch, buffer.dtype)))
    return tensors


def run_original(kernel, arguments):
    arguments = copies(arguments)
    sim.run(kernel, arguments)
    return arguments


def _loaded(lowered, folder, target):
    path = folder / f"npuir_{len(list(folder.iterdir()))}.py"
    path.write_text(lowered.source)
    return source.load(path, Mode(lowered.mode), target)


def retrace_all(lowered, folder, target=DEFAULT_TARGET):
    """The IR of each of `lowered.kernels`, read back from the emitted text."""
    module = _loaded(lowered, folder, target)
    return [getattr(module, each.factory)().program.kernel for each in lowered.kernels]


def retrace(lowered, folder):
    (only,) = retrace_all(lowered, folder)
    return only


def run_text(lowered, arguments, folder, target=DEFAULT_TARGET):
    """Simulate the emitted text. Any finding fails, but for a scalar loop that was reported."""
    arguments = copies(arguments)
    views = [
        each
        if declared.shape is None
        else each.view(-1).view(getattr(torch, declared.dtype)).view(declared.shape)
        for each, declared in zip(arguments, lowered.parameters, strict=True)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if lowered.scalar_loops:
            warnings.filterwarnings("ignore", message=".*scalar loop")
        function = getattr(_loaded(lowered, folder, target), lowered.factory)()
        with Scratch():
            function(*views, *lowered.sizes)
    return arguments


def run_lowered(kernel, arguments, folder):
    return run_text(lower(kernel), arguments, folder)


def checked(text, target, folder):
    """The lowered kernel, which has given the original's numbers."""
    kernel = trace(text, folder)
    lowered, arguments = lower(kernel, target), small_integers(kernel)
    assert_same(run_text(lowered, arguments, folder, target), run_original(kernel, arguments))
    return lowered


def assert_same(actual, expected, tolerance=0):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def run_program(program, parameters, arguments):
    """Evaluate the dataflow form directly, with one array axis for each variable."""
    arguments = copies(arguments)
    memory = {
        parameter: as_array(argument).reshape(-1)
        for parameter, argument in zip(parameters, arguments, strict=True)
        if isinstance(parameter, Tensor)
    }
    before = {tensor: array.copy() for tensor, array in memory.items()}
    for nest in program.nests:
        grid = np.indices(nest.shape, sparse=True)
        evaluator = _Evaluator(before, dict(zip(nest.axes, grid, strict=True)))
        live = np.broadcast_to(evaluator(nest.guard), nest.shape)
        for store in nest.stores:
            address = np.broadcast_to(evaluator.address(store.target), nest.shape)
            value = np.broadcast_to(evaluator(store.value), nest.shape)
            memory[store.tensor].view(value.dtype)[address[live]] = value[live]
    return arguments


def evaluated(term, variables):
    """The values of a term that loads nothing."""
    return _Evaluator({}, variables)(term)


def _typed(value, dtype):
    return np.asarray(value, np.int64 if dtype == INDEX else NUMPY[dtype])


class _Evaluator:
    def __init__(self, memory, values):
        self.memory, self.variables, self.values = memory, values, dict(values)

    def __call__(self, term):
        if term not in self.values:
            with np.errstate(all="ignore"):
                self.values[term] = self.compute(term)
        return self.values[term]

    def address(self, load):
        coordinates = np.broadcast_arrays(*map(self, load.args))
        return np.ravel_multi_index(coordinates, load.shape, mode="clip")

    def steps(self, term, held, initial, advance):
        """Run a loop. What does not depend on it is computed once, outside."""
        var, count = term.var, term.count
        values = initial
        for step in range(int(np.max(self(count)))):
            bound = {var: np.int64(step), **dict(zip(held, values, strict=False))}
            inner = _Inner(self, bound)
            updated = advance(inner, values)
            runs = step < self(count)
            values = [_chosen(runs, new, old) for new, old in zip(updated, values, strict=True)]
        return values

    def compute(self, term):
        match term:
            case nodes.Const(value):
                return _typed(value, term.dtype)
            case nodes.Load(tensor):
                return self.memory[tensor].view(NUMPY[term.dtype])[self.address(term)]
            case nodes.Reduce(body=body, by=by):
                return self.steps(
                    term,
                    (),
                    [self(identity(by, term.dtype))],
                    lambda at, old: [_apply(by, [old[0], at(body)], term.dtype)],
                )[0]
            case nodes.Fold(_, _, held, initial, updates):
                return self.steps(term, held, [*map(self, initial)], lambda at, _: map(at, updates))
        args = [self(arg) for arg in term.args]
        match term:
            case nodes.Sum(_, factors, constant):
                return sum(map(np.multiply, args, factors), np.int64(constant))
            case nodes.Quotient(_, divisor):
                return args[0] // divisor
            case nodes.Remainder(_, divisor):
                return args[0] % divisor
            case nodes.Negative():
                return args[0] < 0
            case nodes.Result(_, position) | nodes.Best(_, position):
                return args[0][position]
            case nodes.Rounded():
                return args[0]
            case nodes.Pair():
                return tuple(args)
            case nodes.Select():
                return _chosen(*args)
            case nodes.Cast():
                return convert(np.asarray(args[0]), "int64" if term.dtype == INDEX else term.dtype)
        return _apply(term.op, args, term.dtype)


class _Inner(_Evaluator):
    def __init__(self, outer, bound):
        super().__init__(outer.memory, bound)
        self.outer = outer

    def compute(self, term):
        return super().compute(term) if term.free & self.variables.keys() else self.outer(term)


def _chosen(condition, first, second):
    if isinstance(first, tuple):
        return tuple(_chosen(condition, *each) for each in zip(first, second, strict=True))
    return np.where(condition, first, second)


def _apply(op, args, dtype):
    if dtype == "pair":
        sign = 1 if op == "argmax" else -1
        (held, held_index), (offered, offered_index) = args
        tie = (offered == held) & (offered_index < held_index)
        return _chosen((sign * offered > sign * held) | tie, args[1], args[0])
    if op.startswith("bitwise") and dtype == "float32":
        return _apply(op, [np.asarray(arg).view(np.int32) for arg in args], "int32").view(dtype)
    op = "mul" if op == "chain" else op
    if op in ("and", "or") and len(args) > 2:
        args = [args[0], _apply(op, args[1:], dtype)]
    return functions.apply(op, [*map(np.asarray, args)], "int64" if dtype == INDEX else dtype)


def judged(lowered, folder):
    """The findings of the linter and of Huawei's compiler, and the latter's scalar loops."""
    mode, found = Mode(lowered.mode), []
    for kernel in retrace_all(lowered, folder):
        verdict = hivm.check(kernel, mode=mode)
        found += [
            *lint(kernel, mode, DEFAULT_TARGET),
            *verdict.diagnostics * (verdict.compiler != "not-run"),
        ]
    return found


def outcome(kernel, arguments, folder, tolerance=0):
    """Whether lowering is "right" or has "refused" with a line. Anything else raises."""
    try:
        lowered = lower(kernel)
    except Refused as refusal:
        assert refusal.diagnostic.line, refusal
        return "refused"
    errors = [
        each
        for emitted in retrace_all(lowered, folder)
        for each in lint(emitted, Mode(lowered.mode), DEFAULT_TARGET)
        if each.severity == "error"
    ]
    assert not errors, errors
    assert_same(run_text(lowered, arguments, folder), run_original(kernel, arguments), tolerance)
    return "right"
