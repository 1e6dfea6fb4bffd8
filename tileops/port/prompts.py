"""The prompts that hand a port's kernels to the conductor agent, which works in Chinese."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tileops.catalog.ported import Meta
from tileops.catalog.results import Result

_TEMPLATE = """\
迁移 {meta.op_slug} 算子 {meta.op_name}。
其 TileLang 实现函数 {function} 在 {meta.extracted_file}。
{function} 是对外接口，不要改变接口的参数(除非该参数跟后端实现相关，在迁移时需要适配)。
{meta.op_name} 的规格见 {prefix}tileops/manifest/{meta.family}.yaml中 {meta.op_name} 的 workloads 部分。
精度用例见 {prefix}tests/ops/test_{meta.test_slug}.py，
性能用例见 {prefix}benchmarks/ops/bench_{meta.bench_slug}.py
{form}"""  # noqa: E501
# The last line, for each dialect.
_FORMS = {
    "npuir": "用 developer 模式实现。",
    "ascend": '目标芯片是 Ascend 950，用 tilelang.ascend.language (target="ascend") 实现。',
}
# The worst first.
_VERDICTS = {
    "rejected": "rejected by the compiler",
    "not-run": "not put to the compiler",
    "accepted": "accepted by the compiler",
}


def prompts(meta: Meta, prefix: str, dialect: str) -> list[str]:
    """One for each kernel factory and dispatcher. `prefix` leads to the project's root."""
    prefix = "" if prefix in ("", ".") else prefix.rstrip("/") + "/"
    return [
        _TEMPLATE.format(meta=meta, function=f, prefix=prefix, form=_FORMS[dialect])
        for f in meta.extracted_functions
    ]


def path_in_repository(root: Path) -> str:
    """Where a project is in its git repository, from whose top the conductor works."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    return root.relative_to(top).as_posix()


def lowered_kernels(meta: Meta, results: Mapping[str, Result]) -> list[dict[str, Any]]:
    """For each prompted function, what the last run of `lower` showed, if it still holds."""
    judged, tested = results.get("compiler-checked"), results.get("lowered")
    details = judged.details if judged and not judged.stale else {}
    ratios = {
        (each["label"], each["dtype"]): each["estimated_us"] / each["bound_us"]
        for each in details.get("workloads", ())
        if each.get("estimated_us") and each.get("bound_us")
    }
    found = []
    for function in meta.extracted_functions:
        kernels = [each for each in details.get("kernels", ()) if each["function"] == function]
        workloads = {(each["label"], each["dtype"]) for each in kernels}
        verdicts = {each["compiler"] for each in kernels}
        distances = [round(ratios[each], 2) for each in workloads & ratios.keys()]
        found.append(
            {
                "function": function,
                "provider": "+".join(sorted({each["provider"] for each in kernels})) or None,
                "workloads": len(workloads) if details else None,
                "compiler": next((v for v in _VERDICTS if v in verdicts), None),
                "tier2": tested.state if tested and kernels else "not-run",
                "times_bound": [min(distances), max(distances)] if distances else None,
            }
        )
    return found


def described(op: str, functions: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The lines that stand above an operator's prompts."""
    if any(each["workloads"] is None for each in functions):
        yield f"To see which have a lowered kernel, run `tileops-port lower {op}`, then `prompts`."
        return
    for each in functions:
        if not each["workloads"]:
            yield f"{each['function']}: not lowered (a dispatcher, in no workload, or refused)"
            continue
        facts = [
            f"{each['provider']} for {each['workloads']} of the workloads",
            _VERDICTS[each["compiler"]],
            f"Tier 2 {each['tier2'].replace('-', ' ')}",
        ]
        if each["times_bound"]:
            least, most = each["times_bound"]
            facts.append(f"estimated at {least:.2f} to {most:.2f} times the bound")
        yield f"{each['function']}: {', '.join(facts)}"
