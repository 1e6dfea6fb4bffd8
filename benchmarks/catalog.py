"""Print the CPU time of the commands that only read a project.

python benchmarks/catalog.py PROJECT
"""

import resource
import subprocess
import sys

REPEATS = 3


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(argument: str, project: str) -> float:
    start = children_seconds()
    command = [sys.executable, "-m", "tileops.port", argument]
    subprocess.run(command, cwd=project, stdout=subprocess.DEVNULL, check=True)
    return children_seconds() - start


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for argument in ("--help", "list", "summary"):
        best = min(cpu_seconds(argument, sys.argv[1]) for _ in range(REPEATS))
        print(f"{argument:8} {best:.2f} s")
