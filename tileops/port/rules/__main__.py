"""Print the adaptation guide."""

from tileops.port.rules import adaptation_guide

print(adaptation_guide(), end="")
