"""Compare our MLIR with the npuir fork's own, by what the compiler says about each.

    python benchmarks/fork_pairs.py FORK_CHECKOUT

Each test in the fork's `unittest/npuir` builds a kernel, and has beside it the MLIR that the fork
emitted for it. The tests are run on our stand-in for TileLang, as far as their call of `lower`.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from tileops import hivm, ir
from tileops.frontend.facades import Facade
from tileops.hivm.compiler import Module, Verdict, judge
from tileops.npuir.mode import Mode
from tileops.npuir.source import empty_module
from tileops.npuir.standin import Fork
from tileops.npuir.targets import DEFAULT_TARGET


class Traced(Exception):
    """Carries a test's kernel out of it."""


def stop(function: Any, **_options: object) -> None:
    raise Traced(function.kernel)


def kernel_of(test: Path) -> ir.Kernel:
    fork = Fork()
    vars(fork.module("tilelang"))["engine"] = Facade("tilelang.engine", lower=stop)
    names = vars(empty_module(test, fork))
    with mock.patch.object(sys, "argv", [str(test)]):
        exec(compile(test.read_bytes(), test, "exec", dont_inherit=True), names)
        try:
            next(value for name, value in names.items() if name.startswith("test"))()
        except Traced as traced:
            return ir.rewrite(traced.args[0], destination_first)
    raise SystemExit(f"{test} lowers no kernel")


def destination_first(node: ir.Node) -> ir.TileOp | None:
    """The pairs date from when `atomic_add` took its source first."""
    match node:
        case ir.TileOp("atomic_add", (tile, ir.Region(ir.Buffer(scope="global")) as tensor)):
            return ir.TileOp("atomic_add", (tensor, tile), written=(0,), location=node.location)
    return None


def agreement(theirs: Verdict, ours: Verdict) -> str:
    if ours.compiler == "not-run":
        return "not rendered"
    if ours.compiler != theirs.compiler:
        return "another verdict"
    close = abs((ours.ub_bytes or 0) - (theirs.ub_bytes or 0)) <= 0.1 * (theirs.ub_bytes or 0)
    return "same verdict, UB within 10%" if close else "same verdict, other UB"


def main(checkout: str) -> None:
    folder, counts = Path(checkout, "unittest", "npuir"), Counter[str]()
    for test in sorted(folder.glob("test_*.py")):
        name = test.stem.removeprefix("test_")
        text = (folder / "mlir_files" / f"{name}.mlir").read_text(encoding="utf-8")
        mode = Mode.DEVELOPER if "tensor<" in text else Mode.EXPERT
        theirs = judge(Module(text, mode is Mode.EXPERT), DEFAULT_TARGET)
        ours = hivm.check(kernel_of(test), mode=mode)
        counts[agreement(theirs, ours)] += 1
        if (theirs.compiler, theirs.ub_bytes) != (ours.compiler, ours.ub_bytes):
            sides = (f"{verdict.compiler} {verdict.ub_bytes}" for verdict in (theirs, ours))
            print(f"{name}: fork {next(sides)}, ours {next(sides)}")
    for kind, count in counts.most_common():
        print(f"{count:3} {kind}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not hivm.installation():
        raise SystemExit(f"{__doc__}\nIt needs the `compiler` extra.")
    main(sys.argv[1])
