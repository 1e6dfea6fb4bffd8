"""Runs npuir kernels on the CPU as the device would, and reports what would go wrong there."""

from tileops import sim

from .launch import run

__all__ = ["run"]

sim.MACHINES["npuir"] = run
