"""A compiler from specialised GPU TileLang kernels to npuir TileLang."""

from .pipeline import lower
from .result import Kernel, Lowered, Parameter
from .sharing import Unshareable

__all__ = ["Kernel", "Lowered", "Unshareable", "Parameter", "lower"]
