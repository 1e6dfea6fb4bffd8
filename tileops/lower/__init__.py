"""A compiler from specialised GPU TileLang kernels to Developer-mode npuir TileLang."""

from .emit import Parameter
from .pipeline import Lowered, lower

__all__ = ["Lowered", "Parameter", "lower"]
