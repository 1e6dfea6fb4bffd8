"""Checks of npuir kernels that need no run."""

from tileops.npuir.checks.linting import lint

from .files import lint_file

__all__ = ["lint", "lint_file"]
