"""Lower seeded random kernels, and compare each with its original in the simulator.

    python benchmarks/random_kernels.py [--seeds START STOP]

A seed picks one of the kinds in tests/lower/edges.py, in turn. Results must be equal, and the
lowered text must have no error by `lint`. It needs the tests, so run it in a clone.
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
from tests.lower.running import outcome, small_integers, trace

OUTCOMES = ("right", "refused", "wrong", "crashed")


def trial(seed: int, text: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        kernel = trace(text, Path(folder))
        try:
            return outcome(kernel, small_integers(kernel, seed), Path(folder))
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}{text}")
            return "wrong" if isinstance(error, AssertionError) else "crashed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 1000), metavar=("START", "STOP"))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(*parser.parse_args().seeds):
        kind = EDGES[seed % len(EDGES)]
        counts[kind.__name__][trial(seed, kernel_text(kind, seed))] += 1
    total = counts["all"] = sum(counts.values(), Counter())
    for name, count in counts.items():
        print(f"{name:20}", *(f"{count[each]:5} {each}" for each in OUTCOMES))
    return int(total["wrong"] + total["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
