"""What operators compute that torch has no single function for, in plain torch on the CPU.

These are written from the mathematics, for reading rather than speed, and share no code with any
kernel. Half-precision inputs reach them as float32.
"""

from tileops.spec.references import (
    activations,
    attention,
    caches,
    experts,
    linear_attention,
    norms,
    positions,
    products,
    quantisation,
    sampling,
    state_space,
)

__all__ = [
    "activations",
    "attention",
    "caches",
    "experts",
    "linear_attention",
    "norms",
    "positions",
    "products",
    "quantisation",
    "sampling",
    "state_space",
]
