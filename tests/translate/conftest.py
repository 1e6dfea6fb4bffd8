import json
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

HEAD = "import torch\nimport tilelang\nimport tilelang.language as T\n"
DOUBLE = """
@tilelang.jit
def double(x):
    n = T.const("n")
    x: T.Tensor((n,), T.float32)
    y = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, 32)) as block:
        for i in T.Parallel(32):
            y[block * 32 + i] = x[block * 32 + i] * 2
    return y
"""


@pytest.fixture
def translate(tmp_path):
    """Runs the command in a folder with a space in its name, on a script that has `double`."""
    folder = tmp_path / "my kernels"
    folder.mkdir()

    def run(body, *arguments, name="script.py", newline=None, encoding="utf-8"):
        text = HEAD + DOUBLE + textwrap.dedent(body)
        (folder / name).write_text(text, encoding, newline=newline)
        command = [
            Path(sys.executable).with_name("tileops-port"),
            "translate",
            *(arguments or [name]),
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        file = folder / "build/translated/summary.json"
        summary = json.loads(file.read_text()) if done.returncode < 2 and file.exists() else {}
        kernels = summary.get("kernels", [])
        found = [d for each in (*kernels, summary) for d in each.get("diagnostics", ())]
        return SimpleNamespace(
            status=done.returncode,
            out=done.stdout,
            err=done.stderr,
            summary=summary,
            kernels=kernels,
            errors=[d for d in found if d["severity"] == "error"],
            line_of=lambda part: text[: text.index(part)].count("\n") + 1,
        )

    run.folder = folder
    return run
