"""The prompts that hand a port's kernels to the conductor agent, which works in Chinese."""

from __future__ import annotations

from pathlib import Path

from tileops.catalog.ported import Meta

_TEMPLATE = """\
迁移 {meta.op_slug} 算子 {meta.op_name}。
其 TileLang 实现函数 {function} 在 {meta.extracted_file}。
{function} 是对外接口，不要改变接口的参数(除非该参数跟后端实现相关，在迁移时需要适配)。
{meta.op_name} 的规格见 {prefix}tileops/manifest/{meta.family}.yaml中 {meta.op_name} 的 workloads 部分。
精度用例见 {prefix}tests/ops/test_{meta.test_slug}.py，
性能用例见 {prefix}benchmarks/ops/bench_{meta.bench_slug}.py
用 developer 模式实现。"""  # noqa: E501


def prompts(meta: Meta, prefix: str) -> list[str]:
    """One for each kernel factory and dispatcher. `prefix` leads to the project's root."""
    prefix = "" if prefix in ("", ".") else prefix.rstrip("/") + "/"
    return [
        _TEMPLATE.format(meta=meta, function=f, prefix=prefix) for f in meta.extracted_functions
    ]


def path_in_repository(root: Path) -> str:
    """Where a project is in its git repository, from whose top the conductor works."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    return root.relative_to(top).as_posix()
