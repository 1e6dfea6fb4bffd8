import sys
from types import SimpleNamespace

import pytest

from tileops.device import reset_device_backend
from tileops.port import generate


@pytest.fixture
def generated(monkeypatch):
    """Generates an entry's workload class, with a stand-in for the project's manifest."""
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    reset_device_backend()

    def generated(entry):
        manifest = SimpleNamespace(load_manifest=lambda: {entry.name: entry.data})
        monkeypatch.setitem(sys.modules, "tileops.manifest", manifest)
        share, names = generate.workload_share(entry), {}
        exec("\n".join([*share.imports, *share.blocks.values()]), names)
        return names[f"{entry.name}Workload"]

    yield generated
    reset_device_backend()
