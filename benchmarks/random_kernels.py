"""Lower seeded random kernels, and compare each with its original in the simulator.

    python benchmarks/random_kernels.py [--seeds START STOP] [--matrices]

A seed picks in turn one of the kinds in tests/lower/edges.py, or in matrices.py and programs.py.
Results must be equal (attention's, to the rounding of its weights), and the lowered text must have
no error by `lint`. It needs the tests, so run it in a clone.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.lower.edges import EDGES
from tests.lower.generator import kernel_text
from tests.lower.matrices import MATRICES, Case, case
from tests.lower.programs import program

OUTCOMES = ("right", "refused", "wrong", "crashed")


def trial(seed: int, made: Case) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return made.outcome(Path(folder), seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}{made.text}")
            return "wrong" if isinstance(error, AssertionError) else "crashed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 1000), metavar=("START", "STOP"))
    parser.add_argument("--matrices", action="store_true", help="kernels with matrix products")
    options = parser.parse_args()
    kinds = (*MATRICES, program) if options.matrices else EDGES
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(*options.seeds):
        kind = kinds[seed % len(kinds)]
        made = case(kind, seed) if options.matrices else Case(kernel_text(kind, seed))
        counts[kind.__name__][trial(seed, made)] += 1
    total = counts["all"] = sum(counts.values(), Counter())
    for name, count in counts.items():
        print(f"{name:20}", *(f"{count[each]:5} {each}" for each in OUTCOMES))
    return int(total["wrong"] + total["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
