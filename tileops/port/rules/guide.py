"""The page that lists every rule, made from the registry of codes."""

from __future__ import annotations

from tileops.diagnostics import CODES, Code

# The extractor and the slicer carry these out, by changing nothing.
_PRESERVED = (
    Code(
        "K1",
        "jit-decorator",
        "`@tilelang.jit` functions and their `@T.prim_func` bodies are extracted byte for byte, "
        "with `compile_flags` and `pass_configs`. Lowering, or a rewritten kernel, supplies the "
        "npuir form.",
        severity="note",
    ),
    Code(
        "K2",
        "kernel-grid",
        "`T.Kernel(grid, threads=...)` is extracted as it is. Lowering drops the thread model.",
        severity="note",
    ),
    Code(
        "K3",
        "threads-in-factory",
        "An extracted function keeps its `threads` parameter, and its callers still pass it (K9).",
        severity="note",
    ),
    Code(
        "K4",
        "padding",
        "Padding to `DEFAULT_ALIGNMENT` and masked loads are extracted as they are.",
        severity="note",
    ),
    Code(
        "K10",
        "macro-factories",
        "`T.macro` factories such as `make_reduce_epilogue` are extracted unchanged, with the "
        "kernels that use them.",
        severity="note",
    ),
    Code(
        "O6",
        "op-flow",
        "An op's validation, reshaping, dispatch and roofline stay as they are. Only its calls to "
        "the device change.",
        severity="note",
    ),
)

_SECTIONS = {
    "K": "Kernel functions and kernel classes",
    "O": "Op classes",
    "W": "Workloads",
    "T": "Tests and benchmarks",
    "C": "Other CUDA-isms",
    "B": "Benchmark timing and baselines",
}

_INTRODUCTION = """\
# GPU to NPU adaptation

`tileops-port` applies these rules to an operator's host code: its kernel classes, op class,
workloads, tests and benchmarks, and the base classes under them. Kernel functions are copied
unchanged. `tileops-port explain CODE` prints one rule, and `tileops-port report` shows each edit.
This page is generated from the rules.

A rule never breaks code. When one makes a condition constant, the dead branch goes too, with the
locals, imports and private helpers that only it used. What cannot be changed safely stays as
working code and gets a diagnostic. Every test case that a rule drops is listed with its code.
"""

_LIMITS = """\
## Limits

- Rules read source and run nothing. Members are matched by name, so one that only autotuning
  used stays if a member in use shares its name.
- A replaced kernel (C3, C4) is gone on CUDA too: the port runs the portable one there.
- A kernel's blockers are judged from all the code that its class reaches, even branches that a
  given call never takes.
- A `threads` key in a caller's config is ignored after K9, like any other unknown key.
- Wording is changed by pattern, a sentence at a time, and some remarks on the GPU remain.

## Writing a rule

Declare a `Code`, and register a function for the libcst nodes that it inspects. The engine records
the edit and clears up after it. Import the module in `tileops/port/rules/__init__.py`.

```python
@rule(C2, cst.Call, when=r"\\.cuda\\(")  # Statements without this text are never parsed.
def _move(node: cst.Call, site: Site) -> Result | None:
    ...  # Return a replacement, REMOVE, or None to decline.
```

`python -m tileops.port.rules` prints this page.
"""


def adaptation_guide() -> str:
    parts = [_INTRODUCTION]
    for letter, title in _SECTIONS.items():
        codes = [code for name, code in CODES.items() if name.rstrip("0123456789") == letter]
        parts.append(f"## {title}\n")
        parts += map(_entry, sorted(codes, key=lambda code: int(code.code[1:])))
    return "\n".join([*parts, _LIMITS])


def _entry(code: Code) -> str:
    text = f"### {code.code}: {code.name}\n\n{f'{code.explanation} {code.remedy}'.strip()}\n"
    if not code.before:
        return text
    signed = [("-", code.before), ("+", code.after)]
    lines = [f"{sign} {line}".rstrip() for sign, source in signed for line in source.splitlines()]
    return text + "\n```diff\n" + "\n".join(lines) + "\n```\n"
