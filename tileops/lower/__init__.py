"""A compiler from specialised GPU TileLang kernels to Developer-mode npuir TileLang."""

from .pipeline import lower
from .result import Kernel, Lowered, Parameter

__all__ = ["Kernel", "Lowered", "Parameter", "lower"]
