"""Give `integrate` the files that `lower` writes, unchanged, and see what then runs.

    python benchmarks/round_trip.py CHECKOUT [OP...]

An operator passes if both commands do, and the launch record of the workloads that `integrate`
ran has integrated kernels and no others.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

_OPERATORS = """
    GemmFwdOp BmmFwdOp GroupedQueryAttentionFwdOp MultiHeadAttentionFwdOp
    SoftmaxFwdOp LogSumExpFwdOp ArgmaxFwdOp SumFwdOp VarMeanFwdOp CumsumFwdOp
    RMSNormFwdOp LayerNormFwdOp FusedAddRMSNormFwdOp AddFwdOp GeluFwdOp SiluAndMulFwdOp
    WhereFwdOp RopeNeoxFwdOp MaxPool2dFwdOp MoeUnpermuteFwdOp
"""


def _command(project: Path, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "tileops.port", *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=project, stdout=subprocess.PIPE, encoding="utf-8")
    return {operator["op"]: operator for operator in json.loads(done.stdout)["ops"]}


@click.command()
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("names", metavar="[OP]...", nargs=-1)
def main(checkout: Path, names: tuple[str, ...]) -> None:
    names, passed = names or tuple(_OPERATORS.split()), 0
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        _command(project, *names, "--gpu-repo-root", checkout, "--no-verify")
        lowered = _command(project, "lower", *names, "--jobs", 1)
        for name in names:
            files = dict.fromkeys(kernel["file"] for kernel in lowered[name]["kernels"])
            outcome = _command(project, "integrate", name, *files)[name]
            ran = {each["kernels"] for each in outcome.get("launched", ())}
            compared = sum(each["compared"] for each in outcome.get("exact", ()))
            passed += lowered[name]["status"] == outcome["status"] == "ok" and ran == {"integrated"}
            facts = f"{len(files)} files, {compared} run against the original, ran {sorted(ran)}"
            click.echo(f"{name}: lower {lowered[name]['status']}, {outcome['status']}; {facts}")
            for each in outcome["diagnostics"]:
                if each["severity"] == "error":
                    click.echo(f"  {each['code']} {each['message']}")
    click.echo(f"{passed} of {len(names)} pass")
    sys.exit(passed < len(names))


if __name__ == "__main__":
    main()
