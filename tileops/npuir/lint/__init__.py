"""Checks of npuir kernels that need no run."""

from .files import lint_file
from .kernel import lint

__all__ = ["lint", "lint_file"]
