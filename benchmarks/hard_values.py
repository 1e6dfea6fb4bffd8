"""Check a project's lowered kernels against torch on hard values, in the simulator.

    python benchmarks/hard_values.py PROJECT [OP_OR_FAMILY...]

An element is a fault if the lowered kernel misses torch's value and the original kernel does not.
The tolerances are those that the operator's own smoke tests use most. See docs/lowering.md.
"""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

from tileops.catalog.ported import Meta, ported
from tileops.lang.choice import using
from tileops.port.generate.reference import Reference, torch_reference
from tileops.port.manifest import Entry
from tileops.port.verify.isolation import Pool, Task, available_cores, device_environment
from tileops.port.verify.session import run_pytest
from tileops.spec import Case, cases
from tileops.spec.testing import TOLERANCES
from tileops.spec.workload import Input, ManifestWorkload

MOST_ELEMENTS = 2**15
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0])

Draw = Callable[[torch.Size], torch.Tensor]


def magnitudes(least: float, most: float) -> Draw:
    """Both signs, and spread evenly over these powers of ten."""
    return lambda shape: torch.randn(shape).sign() * 10 ** torch.empty(shape).uniform_(least, most)


def crowded(shape: torch.Size) -> torch.Tensor:
    special = SPECIAL[torch.randint(len(SPECIAL), shape)]
    return torch.where(torch.rand(shape) < 0.5, special, magnitudes(-6, 4)(shape))


def lone(value: float) -> Draw:
    """About one in each row, so that no other special value hides it from a reduction."""
    return lambda shape: torch.randn(shape).masked_fill(
        torch.rand(shape) * math.prod(shape[-1:]) < 1, value
    )


VALUES: dict[str, Draw] = {
    "1e-6 to 1e4": magnitudes(-6, 4),
    "near 1e-6": magnitudes(-6, -5),
    "near 1e4": magnitudes(3, 4),
    "signed zeros": lambda shape: torch.randn(shape) * 0,
    "special values": crowded,
    **{f"a lone {value}": lone(value) for value in (math.nan, math.inf, -math.inf)},
}


def prime_below(size: int) -> int:
    return next(n for n in range(size, 0, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))


SIZES: dict[str, Callable[[int], int]] = {"round": int, "prime": prime_below, "unit": lambda _: 1}


def resized(row: dict[str, Any], entry: Entry, change: Callable[[int], int]) -> dict[str, Any]:
    """A small row like this one. Sizes that are equal stay equal."""
    shapes = [value for key, value in row.items() if key.endswith("_shape")]
    shapes.append([v for k, v in row.items() if type(v) is int and k not in entry.signature.params])
    small = {size: size for shape in shapes for size in shape if size > 0}
    while max(math.prod(small.get(size, 1) for size in shape) for shape in shapes) > MOST_ELEMENTS:
        small[max(small, key=small.__getitem__)] //= 2

    def mapped(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(mapped, value)]
        return change(small[value]) if type(value) is int and value in small else value

    return {key: mapped(value) for key, value in row.items()}


def hard_cases(entry: Entry) -> Iterator[tuple[str, Case]]:
    """The first row of each kind: rows that differ only in their sizes are one kind."""
    kinds: dict[str, dict[str, Any]] = {}
    for row in entry.rows:
        form = resized(row, entry, SIZES["unit"]) | {"label": "", "dtypes": ()}
        kinds.setdefault(repr(sorted(form.items())), row)
    for row in kinds.values():
        if "float16" in row.get("dtypes", ()):
            row = row | {"dtypes": [*dict.fromkeys([*row["dtypes"], "float32"])]}
        for name, change in SIZES.items():
            yield from ((name, case) for case in cases(resized(row, entry, change)))


class Tolerances:
    """A pytest plugin that notes the tolerances of each comparison, by the test's dtype."""

    def __init__(self) -> None:
        self.used: dict[torch.dtype, Counter[tuple[float, float]]] = defaultdict(Counter)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        with (
            mock.patch("torch.allclose", wraps=torch.allclose) as first,
            mock.patch("torch.testing.assert_close", wraps=torch.testing.assert_close) as second,
        ):
            yield
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        dtype = next((value for value in given if isinstance(value, torch.dtype)), None)
        for arguments, keywords in (*first.call_args_list, *second.call_args_list):
            if arguments and None not in (pair := (keywords.get("rtol"), keywords.get("atol"))):
                self.used[dtype or arguments[0].dtype][pair] += 1

    def close(self, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        if not actual.is_floating_point():
            return actual == expected
        used = self.used[actual.dtype] or Counter([(TOLERANCES[actual.dtype],) * 2])
        wanted = expected.to(actual.dtype).double()
        return torch.isclose(actual.double(), wanted, *used.most_common(1)[0][0], equal_nan=True)


def listed(result: Any) -> list[torch.Tensor]:
    return list(result) if isinstance(result, tuple | list) else [result]


class Trial:
    """One operator at one case."""

    def __init__(self, meta: Meta, case: Case, reference: Reference) -> None:
        module = importlib.import_module(meta.op_path.removesuffix(".py").replace("/", "."))
        self.workload, self.reference = ManifestWorkload(case, meta.op_name), reference
        self.operator = self.workload.build(getattr(module, meta.op_class_name))

    def inputs(self, draw: Draw) -> list[Input]:
        torch.manual_seed(0)
        return [
            draw(each.shape).to(each.dtype)
            if each is not None and each.is_floating_point()
            else each
            for each in self.workload.gen_inputs()
        ]

    def run(self, kernels: str, inputs: list[Input]) -> list[torch.Tensor]:
        copies = (None if each is None else each.clone() for each in inputs)
        with using(kernels, integrated=False):
            return listed(self.workload.run(self.operator, *copies))

    def expected(self, inputs: list[Input]) -> list[torch.Tensor]:
        names: dict[str, Any] = {"torch": torch, "self": self.workload}
        for name, each in zip(self.workload.signature.inputs, inputs, strict=True):
            widen = each is not None and each.is_floating_point() and self.reference.may_widen
            wide = torch.float32 if widen else None
            names[name] = None if each is None else each.to(dtype=wide, copy=True)
        return listed(eval(self.reference.call, names))

    def fault(self, inputs: list[Input], tolerances: Tolerances) -> str | None:
        """Raises if torch or the original kernel cannot do the case either."""
        expected = self.expected(inputs)
        try:
            lowered = self.run("lowered", inputs)
        except Exception as error:
            self.run("original", inputs)
            return f"{type(error).__name__}: {error}"
        for position, (actual, wanted) in enumerate(zip(lowered, expected, strict=True)):
            if (missed := ~tolerances.close(actual, wanted)).any():
                held = tolerances.close(self.run("original", inputs)[position], wanted)
                if (missed := missed & held).any():
                    alike = [x for x in inputs if x is not None and x.shape == missed.shape]
                    got, torchs, *operands = (x[missed][0].item() for x in (actual, wanted, *alike))
                    count = f"{missed.sum()} of {missed.numel()} missed"
                    example = f"{got} for {torchs} from {operands or 'a row'}"
                    return f"{count}, such as {example}; the original misses {(~held).sum()} others"
        return None


def task(emit: Callable[..., None], meta: dict[str, Any]) -> None:
    op = Meta(**meta)
    data = importlib.import_module("tileops.manifest").load_manifest()[op.op_name]
    entry = Entry(op.op_name, data, file="", line=0, text="", uses_shared=False, anchors={})
    if not (reference := torch_reference(entry)):
        return
    run_pytest(emit, op.test_path, ["-m", "smoke"], plugins=[tolerances := Tolerances()])
    for sizes, case in hard_cases(entry):
        emit(step=(name := f"{case.id} at {sizes} sizes"))
        try:
            trial = Trial(op, case, reference)
            for values, draw in VALUES.items():
                fault = trial.fault(trial.inputs(draw), tolerances)
                emit(trial=fault and f"{name}, {values}: {fault}")
        except Exception as error:
            emit(left_out=f"{name}: {type(error).__name__}: {error}")


def main(project: str, *names: str) -> int:
    metas = [each.meta for each in ported(Path(project)).values()]
    metas = [meta for meta in metas if not names or {meta.op_name, meta.family} & {*names}]
    tasks = [Task("hard_values:task", {"meta": asdict(meta)}) for meta in metas]
    paths = filter(None, (str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")))
    environment = device_environment("sim") | {"PYTHONPATH": os.pathsep.join(paths)}
    totals: Counter[str] = Counter()
    with Pool(
        Path(project), environment, ["torch._dynamo", "tileops.lower", "hard_values"]
    ) as pool:
        for index, finished in pool.run(tasks, available_cores(), 600):
            name, trials = metas[index].op_name, finished.of_kind("trial")
            faults = [*filter(None, trials), *(each.message for each in finished.diagnostics())]
            left_out = finished.of_kind("left_out")
            for line in (*faults, *(f"left out {each}" for each in left_out[:1])):
                print(f"{name}: {line.splitlines()[0]}")
            if not (trials or left_out or faults):
                print(f"{name}: left out, with no torch reference")
            totals.update(trials=len(trials), left_out=len(left_out))
            totals.update(["faulty" if faults else "sound"] if trials or faults else [])
    checked = totals["sound"] + totals["faulty"]
    print(f"{totals['sound']} of {checked} operators have no fault, in {totals['trials']} trials")
    print(f"  ({totals['left_out']} cases were left out: torch or the original could not run them)")
    return int(totals["faulty"] > 0 or not checked)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    sys.exit(main(*sys.argv[1:]))
