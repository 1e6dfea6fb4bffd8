import re
import runpy
from pathlib import Path

import tileops.lang
from tileops.frontend import facades

PAGE = Path(__file__).parents[2] / "docs" / "simulator.md"


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tileops.lang, "T", facades.T)
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1])
    runpy.run_path(str(script))
    assert "gpu kernel double" in capsys.readouterr().out
