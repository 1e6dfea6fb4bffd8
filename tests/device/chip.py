"""A machine with the stand-ins for torch-npu and the fork installed, to run commands on."""

import json
import os
import subprocess
import sys
from pathlib import Path

STAND_IN = Path(__file__).with_name("stand_in")
COMMAND = [sys.executable, "-m", "tileops.port"]

# For a project's benchmarks/conftest.py. The real sizes would take a CPU hours.
SMALL_ROOFS = """
from tileops.device import timing
timing._COPY_BYTES, timing._PRODUCT_SIDE = 64, 8
"""


class Chip:
    """`plan` is what `torch_npu._plan` describes."""

    def __init__(self, folder, **plan):
        self.file = Path(folder, "plan.json")
        self.plant(**plan)
        path = os.pathsep.join(filter(None, [str(STAND_IN), os.environ.get("PYTHONPATH")]))
        ours = {"PYTHONPATH": path, "STAND_IN_PLAN": str(self.file), "TILEOPS_DEVICE": "npu"}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        self.environment = inherited | ours

    def plant(self, **plan):
        """Also brings a dead card back."""
        self.file.write_text(json.dumps(plan))
        Path(f"{self.file}.dead").unlink(missing_ok=True)

    def start(self, command, cwd=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*map(str, command)], cwd=cwd, env=self.environment, **pipes)

    def finish(self, command, cwd=None):
        with self.start(command, cwd) as process:
            output = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def run(self, *arguments, cwd=None):
        return self.finish([*COMMAND, *arguments], cwd)

    def python(self, script, cwd=None):
        done = self.finish([sys.executable, "-c", script], cwd)
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    def logged(self, kind):
        log = Path(f"{self.file}.log")
        lines = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return [words for first, *words in lines if first == kind]
