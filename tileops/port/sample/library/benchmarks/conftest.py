import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_device():
    """Give each case the same inputs and none of the last one's memory."""
    torch.manual_seed(7)
    yield
    torch.cuda.empty_cache()
