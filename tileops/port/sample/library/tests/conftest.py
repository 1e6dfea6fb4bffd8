from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(7)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(7)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Every operator test belongs to one tier, and no smoke test waits for the autotuner."""
    for item in items:
        if item.path.parent != Path(__file__).parent / "ops":
            continue
        tiers = [tier for tier in ("smoke", "full") if item.get_closest_marker(tier)]
        if len(tiers) != 1:
            raise pytest.UsageError(f"{item.nodeid} must be marked either smoke or full")
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("tune") and tiers == ["smoke"]:
            raise pytest.UsageError(f"{item.nodeid} tunes, so it cannot be a smoke test")
