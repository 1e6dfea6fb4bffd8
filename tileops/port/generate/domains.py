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
_UNEVEN: Draw = ("uneven",)
_SHIFTED: Draw = ("shifted", 100)

# By reference function, the draw for each input in turn. The last serves any further ones.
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
    # `eps` shows only in slices that are tiny or zero.
    "(rms|layer|group|instance|adaptive_layer)_norm|norm_and_rotate_in_place": (_UNEVEN, _NORMAL),
    "batch_norm": (("uneven", 1), _NORMAL),
    # Centred, since a sum that is rounded to half precision loses its spread beside its mean.
    "add_(rms|layer)_norm": (("uneven", 0, 0), ("uneven", 0, 0), _NORMAL),
    "int8_gemm": (_NORMAL, _NORMAL, ("normal", 100)),  # a bias as large as the product
    "(smoothed_)?(int|fp)8_per_.*|var|std|var_mean|vector_norm": (_UNEVEN,),
    # These overflow or vanish unless the row's maximum is taken out first.
    "softmax|log_softmax|logsumexp": (_SHIFTED,),
    "merged": (_NORMAL, _SHIFTED, _NORMAL, _SHIFTED),
    # Peaked, so that no cut falls between two nearly equal sums.
    "top_k_top_p|min_p": (("normal", 4),),
}

_BY_NAME: dict[str, Draw] = {
    r"[ab]_scale": ("uniform", 0.1, 0.4),  # leaves a product as small as its bias
    r"(.*_)?(var|invstd|r?std|scale|smooth)|rrms_.*": ("uniform", 0.5, 2),
    r".*probs": ("probabilities",),
    r"top_p|min_p|beta|topk_weights": ("uniform", 0.05, 0.95),
    # Logarithms of decays, and step sizes, in recurrences that diverge otherwise.
    r"A|g|gk|dA_chunk_cumsum": ("uniform", -1, 0),
    r"dA_cumsum": ("decays",),
    r"dt|delta": ("uniform", 0.01, 0.1),
    r"(dt|delta)_bias": ("uniform", 0.1, 1),
    r"seed|offset": _POSITIVE,
    r"(shared_)?w_(gate_up|down)": ("weights",),
    r"rope_(cos|sin)|cos_sin_cache": ("uniform", -1, 1),
    r"correction_bias": ("normal", 0.2),
    r"sinks": ("uniform", 2, 6),  # as heavy as some tens of keys
    r"seq_idx": ("segments",),
    r"has_initial_state": ("alternating",),
}

# Its state stays bounded only for keys of unit length, and is then small.
_DELTA_RULE: dict[str, Draw] = {"k": ("unit_vectors",), "initial_state": ("normal", 0.1)}


def draws(entry: Entry, reference: Reference | None) -> dict[str, Draw]:
    """How to draw each of an entry's inputs."""
    inputs = entry.signature.inputs
    function = reference.name if reference else ""
    in_turn = next((d for f, d in _BY_FUNCTION.items() if re.fullmatch(f, function)), (_NORMAL,))
    by_name = _BY_NAME | (_DELTA_RULE if "beta" in inputs else {})
    if "dt_max" in entry.signature.params:  # the operator clamps it
        by_name = {"dt": _NORMAL} | by_name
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
