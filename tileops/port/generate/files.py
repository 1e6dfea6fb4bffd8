"""The text of the generated files."""

from __future__ import annotations

import json
import math
import textwrap
from typing import Any

from tileops.diagnostics import Code, Refused
from tileops.port.generate.domains import draws
from tileops.port.generate.reference import Reference, torch_reference, unusable_name
from tileops.port.generate.selection import generated_cases
from tileops.port.manifest import Entry
from tileops.port.plan import Meta, Share
from tileops.spec import Case

BAD_NAME = Code(
    "M5",
    "bad-manifest-name",
    "The names of an entry's inputs and parameters become names in generated code.",
    "Use Python identifiers for them in the GPU library's manifest.",
)

_WORKLOAD = '''\
class {op}Workload(ManifestWorkload):
    """Inputs of {op} for a manifest case, generated from its signature."""

    op_name = "{op}"

    def gen_inputs(self) -> tuple[torch.Tensor | None, ...]:
{body}
'''

_REF_PROGRAM = """
    def ref_program({parameters}):
        return {call}
"""

_TEST = '''\
"""Tests of {op}, generated from its manifest entry.

{reference}
"""

import pytest

from tileops.ops.{meta.family}.{meta.op_slug} import {op}
from tileops.spec import Case
from tileops.spec.testing import {check}
from tileops.workloads.{meta.family} import {op}Workload

SMOKE = {smoke}

CASES = [
{cases}]


{marker}@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_{meta.op_slug}_{claim}(case: Case) -> None:
    {check}({op}, {op}Workload(case){options})
'''

_BENCH = '''\
"""Benchmarks of {op} on every workload of its manifest entry."""

from functools import partial

import pytest

from tileops.device.timing import compare
from tileops.ops.{meta.family}.{meta.op_slug} import {op}
from tileops.spec import Case
from tileops.workloads.{meta.family} import {op}Workload


@pytest.mark.parametrize("case", {op}Workload.cases(), ids=lambda case: case.id)
def test_{meta.op_slug}_bench(case: Case) -> None:
    workload = {op}Workload(case)
    op = workload.build({op})
    candidates = {{"tileops": partial(workload.run, op){baseline}}}
    compare(candidates, *workload.gen_inputs(), roofline=op.eval_roofline)
'''


def workload_share(entry: Entry) -> Share:
    """`{op}Workload`, as the operator's part of `tileops/workloads/{family}.py`."""
    if (name := unusable_name(entry)) is not None:
        problem = f"{entry.name} has an input or parameter named {name!r}."
        raise Refused(BAD_NAME.at(problem, entry.file, entry.line))
    reference = torch_reference(entry)
    lines = [
        f"self.{method}({', '.join(map(_literal, [name, *arguments]))}),"
        for name, (method, *arguments) in draws(entry, reference).items()
    ]
    body = "\n".join(["        return (", *(f"            {line}" for line in lines), "        )"])
    text = _WORKLOAD.format(op=entry.name, body=body if lines else "        return ()")
    imports = ["import torch", "from tileops.spec.workload import ManifestWorkload"]
    if reference:
        parameters = ", ".join(["self", *entry.signature.inputs])
        call = textwrap.indent(reference.call, " " * 8).lstrip()
        text += _REF_PROGRAM.format(parameters=parameters, call=call)
        imports += ["from tileops.spec import references"] if reference.is_formula else []
    return Share(imports, {f"{entry.name}Workload": text})


def test_file(entry: Entry, meta: Meta) -> str:
    reference = torch_reference(entry)
    smoke, full = generated_cases(entry)

    def param(case: Case, *marks: str) -> str:
        base, row = smoke[0].row, _literal(case.row)
        if base.keys() <= case.row.keys():
            changes = {
                key: value for key, value in case.row.items() if (key, value) not in base.items()
            }
            row = f"SMOKE | {_literal(changes)}" if changes else "SMOKE"
        listed = ", ".join(f"pytest.mark.{mark}" for mark in marks)
        listed = f"[{listed}]" if len(marks) > 1 else listed
        return f"    pytest.param(Case({row}, {_literal(case.dtypes)}), marks={listed}),\n"

    params = [param(smoke[0], "smoke", "packaging"), *(param(case, "smoke") for case in smoke[1:])]
    params += [param(case, "full") for case in full]
    fields = _comparison(entry, reference)
    return _TEST.format(
        op=entry.name, meta=meta, smoke=_literal(smoke[0].row), cases="".join(params), **fields
    )


def bench_file(entry: Entry, meta: Meta) -> str:
    reference = torch_reference(entry)
    # A formula is no baseline: it is written for the CPU, and not for speed.
    baseline = ', "torch": workload.ref_program' if reference and not reference.is_formula else ""
    return _BENCH.format(op=entry.name, meta=meta, baseline=baseline)


def _comparison(entry: Entry, reference: Reference | None) -> dict[str, str]:
    """The parts of a test that depend on what it can compare with."""
    if reference is None:
        return {
            "reference": "The manifest names no torch reference, so the lowered kernel is compared "
            "with the original one in the\nsimulator. That checks the lowering only: it does not "
            "show that the operator is right.",
            "check": "check_against_original",
            "claim": "lowering_matches_original",
            "marker": "@pytest.mark.original_reference\n",
            "options": "",
        }
    called = reference.call.partition("(")[0]
    origin = "" if reference.function == entry.ref_api else ", which its `ref_api` reimplements"
    if reference.is_formula:
        called, origin = f"tileops.spec.{called}", ", a formula in plain torch"
    options = "" if reference.may_widen else ", widen=False"
    options += f', staged="{reference.staged}"' if reference.staged else ""
    return {
        "reference": f"The reference is `{called}`{origin}.",
        "check": "check_dropout" if reference.is_random else "check_against_torch",
        "claim": "distribution" if reference.is_random else "matches_torch",
        "marker": "",
        "options": options,
    }


def _literal(value: Any) -> str:
    """Python for a value from YAML."""
    match value:
        case dict():
            return f"{{{', '.join(f'{_literal(k)}: {_literal(v)}' for k, v in value.items())}}}"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case None | bool() | int() | float():
            return repr(value)
    return json.dumps(str(value), ensure_ascii=False)
