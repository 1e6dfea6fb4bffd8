"""Which values an input may take, and which make its test mean something.

A manifest gives shapes and dtypes only. The rest follows from the mathematical function that
`ref_api` names, or from the conventional names of tensors.
"""

from __future__ import annotations

import re

from tileops.port.generate.reference import Reference
from tileops.port.manifest import Entry

# A method of `ManifestWorkload`, and its arguments after the input's name.
Draw = tuple[str | float, ...]

_NORMAL: Draw = ("normal",)
_POSITIVE: Draw = ("uniform", 0.1, 4)

# By torch function, the draw for each input in turn. The last serves any further ones.
_BY_FUNCTION: dict[str, tuple[Draw, ...]] = {
    "log|log2|log10|log1p|sqrt|rsqrt|dropout": (_POSITIVE,),
    "pow": (_POSITIVE, ("uniform", -2, 2)),
    "reciprocal": (("nonzero",),),
    "div|floor_divide|remainder|fmod": (("normal", 4), ("nonzero",)),
    # A long product of normal values is zero in any dtype.
    "prod|cumprod": (("uniform", 0.98, 1.02),),
    "floor|ceil|round|trunc|hardswish|hardsigmoid": (("normal", 4),),
    "eq|ne|ge|gt|le|lt|sign|count_nonzero|logical_.*": (("coarse",),),
    # Rare enough that some rows have one and some have none.
    "all": (("coarse", 0.0002),),
    "any": (("coarse", 0.9998),),
    "isnan|isinf|isfinite|nan_to_num": (("special",),),
}

_BY_NAME: dict[str, Draw] = {
    r"(.*_)?(var|invstd|r?std|scale|smooth)|rrms_.*": ("uniform", 0.5, 2),
    r".*probs": ("probabilities",),
    r"top_p|min_p|beta|topk_weights": ("uniform", 0.05, 0.95),
    # Logarithms of decays, and step sizes, in recurrences that diverge otherwise.
    r"A|g|gk|dA_.*": ("uniform", -1, 0),
    r"dt|delta": ("uniform", 0.01, 0.1),
    r"seed|offset": _POSITIVE,
}


def draws(entry: Entry, reference: Reference | None) -> dict[str, Draw]:
    """How to draw each of an entry's inputs."""
    inputs = entry.signature.inputs
    function = reference.name if reference else ""
    in_turn = next((d for f, d in _BY_FUNCTION.items() if re.fullmatch(f, function)), (_NORMAL,))
    # The delta rule's state stays bounded only for keys of unit length.
    by_name = _BY_NAME | ({"k": ("unit_vectors",)} if "beta" in inputs else {})
    chosen: dict[str, Draw] = {}
    for position, (name, tensor) in enumerate(inputs.items()):
        named = next((d for pattern, d in by_name.items() if re.fullmatch(pattern, name)), None)
        if "values" in tensor:
            chosen[name] = ("metadata",)
        elif not named and tensor.get("dtype") in ("int32", "int64"):
            chosen[name] = ("uniform", 0, 0)  # an index of unknown range
        else:
            chosen[name] = named or in_turn[min(position, len(in_turn) - 1)]
    return chosen
