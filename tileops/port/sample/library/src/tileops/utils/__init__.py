from .utils import dtype_name, get_sm_version

__all__ = ["dtype_name", "get_sm_version"]
