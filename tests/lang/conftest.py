import pytest

from tileops.device import reset_device_backend


@pytest.fixture(autouse=True)
def simulator(monkeypatch, tmp_path):
    """The simulator with its default kernels, and an empty cache."""
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "a cache"))
    for name in ("TILEOPS_KERNELS", "TILEOPS_TARGET", "TILELANG_ASCEND_MODE"):
        monkeypatch.delenv(name, raising=False)
    reset_device_backend()
    yield
    reset_device_backend()
