import torch


def dtype_name(dtype: torch.dtype) -> str:
    """The name by which TileLang and the manifest know a dtype."""
    return str(dtype).removeprefix("torch.")


def get_sm_version() -> int:
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor
