"""Time the porter on a checkout of TileOPs, and check that its output is reproducible.

python benchmarks/porting.py CHECKOUT [--op SoftmaxFwdOp] [--no-tier1]
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_YARDSTICK = """
import pathlib, sys, libcst
for file in pathlib.Path(sys.argv[1]).rglob("*.py"):
    libcst.parse_module(file.read_bytes()).code
"""


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    megabytes: int
    output: str

    def __str__(self) -> str:
        return f"{self.wall:.1f} s, {self.cpu:.1f} s of CPU, {self.megabytes} MB"

    @property
    def statuses(self) -> str:
        counts = collections.Counter(op["status"] for op in json.loads(self.output)["ops"])
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def timed(*arguments: object) -> Run:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        usage = os.wait4(child.pid, 0)[2]
        output.seek(0)
        cpu = usage.ru_utime + usage.ru_stime
        return Run(time.perf_counter() - start, cpu, usage.ru_maxrss // 1024, output.read())


def contents(root: Path, timeless: bool = False) -> dict[Path, list[bytes]]:
    files = (file for file in root.rglob("*") if file.is_file())
    return {
        file.relative_to(root): [
            line
            for line in file.read_bytes().split(b"\n")
            if not timeless or b"created_at" not in line
        ]
        for file in files
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--op", default="SoftmaxFwdOp", help="The operator to time alone.")
    parser.add_argument("--other", default="LogSoftmaxFwdOp", help="A second, for the order check.")
    parser.add_argument("--no-tier1", action="store_true", help="Skip Tier 1 on all operators.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:

        def port(project: str, *arguments: str) -> Run:
            places = ("--gpu-repo-root", options.checkout, "--project", Path(scratch, project))
            return timed("-m", "tileops.port", *arguments, *places, "--json")

        yardstick = timed("-c", _YARDSTICK, options.checkout)
        print(f"libcst parses and prints the checkout: {yardstick}")
        everything = port("all", "--all", "--no-verify")
        print(f"--all --no-verify: {everything} ({everything.cpu / yardstick.cpu:.1f}x its CPU)")
        before = contents(Path(scratch, "all"))
        port("all", "--all", "--no-verify")
        print(f"a second run changes no byte: {contents(Path(scratch, 'all')) == before}")

        print(f"{options.op}, written: {port('ab', options.op, '--no-verify')}")
        print(f"{options.op}, with Tier 1: {port('one', options.op)}")
        port("ab", options.other, "--no-verify")
        port("ba", options.other, "--no-verify")
        port("ba", options.op, "--no-verify")
        port("both", options.op, options.other, "--no-verify")
        ab, ba, both = (contents(Path(scratch, name), True) for name in ("ab", "ba", "both"))
        print(f"either order, or both at once, gives the same bytes: {ab == ba == both}")

        if not options.no_tier1:
            verified = port("verified", "--all")
            print(f"--all with Tier 1: {verified}; {verified.statuses}")


if __name__ == "__main__":
    main()
