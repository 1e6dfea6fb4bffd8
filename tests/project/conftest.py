import copy

import pytest

from tileops.port.planner import Planner

_PLANS = {}


@pytest.fixture
def tool(run, monkeypatch):
    """Runs a command that takes a library. These tests repeat a few plans, so each is made once."""
    plan = Planner.plan

    def remembered(self, names, progress=None):
        moved = {op: f for op, f in self.families.items() if f != self.entries[op].family}
        source = self._library.given, self.revision, self.migrates
        key = repr((source, names, sorted(moved.items())))
        if key not in _PLANS:
            _PLANS[key] = plan(self, names)
        return copy.deepcopy(_PLANS[key])

    monkeypatch.setattr(Planner, "plan", remembered)

    def tool(root, library, *arguments, status=0):
        result = run(*arguments, "--gpu-repo-root", library, "--project", root, "--no-verify")
        assert status in (None, result.exit_code), result.output
        return result

    return tool
