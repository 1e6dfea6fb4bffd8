"""The guide and the demo, from end to end."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures import edit
from tileops.catalog.results import STAGES, Results

GUIDE = Path(__file__).parents[2] / "docs/guide.md"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "cache"))


def guide_script():
    """The page's commands. A Python block is saved under the name in its first line."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        yield text if language == "sh" else f"cat > {text.split()[1]} <<'END'\n{text}END\n"


def test_the_guide_and_an_update_after_it(run, library, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "capture_output": True}
    walk = subprocess.run(["sh", "-ec", "".join(guide_script())], text=True, **options)
    assert walk.returncode == 0, walk.stdout + walk.stderr
    assert re.search(r"LerpTensorFwdOp .* stale .* integrated", walk.stdout)
    root = tmp_path / "npu"
    assert list((root / "kernels").rglob("*.py")) and (root / "report/report.html").exists()

    # The operator is renamed and its kernel changes: the integrated one moves, with a warning.
    for file in [*library.rglob("*.py"), *library.rglob("*.yaml")]:
        file.write_text(file.read_text().replace("LerpTensorFwdOp", "BlendFwdOp"))
    edit(
        library / "src/tileops/kernels/elementwise/arithmetic.py", "origin + step", "step + origin"
    )
    result = run("update", "--gpu-repo-root", library, "--project", root, "--no-verify", "--json")
    (outcome,) = json.loads(result.stdout)["ops"]
    assert [diagnostic["code"] for diagnostic in outcome["diagnostics"]] == ["J13", "I7"]
    assert (root / outcome["diagnostics"][1]["file"]).read_text() == (root / "lerp.py").read_text()
    script = (
        "import torch\nfrom tileops.catalog import get_operators\n"
        "from tileops.lang.record import recording\n"
        "for blend in get_operators('BlendFwdOp'):\n"
        "    with recording() as launches: y = blend(*torch.tensor([[2.0], [6.0], [0.25]]))\n"
        "    print(blend.metadata.provider, launches[0].kernels, y.item())"
    )
    options |= {"cwd": root, "env": os.environ | {"TILEOPS_DEVICE": "sim"}}
    calls = subprocess.run([sys.executable, "-c", script], text=True, **options)
    assert calls.stdout == "integrated integrated 3.0\nlowered lowered 3.0\n", calls.stderr


def test_the_demo(run, library, tmp_path, monkeypatch):
    # One vector operator and one matrix operator show every step, in half the time.
    for family in ("elementwise", "normalization"):
        (library / f"src/tileops/manifest/{family}.yaml").unlink()
    monkeypatch.setattr("tileops.port.cli.demo.LIBRARY", library)
    root = tmp_path / "demo é"
    result = run("demo", root)
    assert result.exit_code == 0, result.output
    results = Results(root)
    for op in ("SoftmaxFwdOp", "GemmFwdOp"):
        assert all(results.of(op)[stage].passed for stage in STAGES[:3])
    report = (root / "report/report.html").read_text()
    assert "T.vexp" in report and "T.gemm" in report


def test_the_demo_keeps_out_of_other_folders(run, tmp_path):
    shutil.copy(GUIDE, tmp_path)
    result = run("demo", tmp_path)
    assert result.exit_code == 2 and "J3" in result.stderr
