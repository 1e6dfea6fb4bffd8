"""What a manifest entry says about its operator, in either of TileOPs' manifest languages.

Only `workload`, `testing` and `references` import torch, so the porter can use the rest.
"""

from tileops.spec.case import Case, cases
from tileops.spec.expression import Invalid
from tileops.spec.signature import Call, Signature, Tensor

__all__ = ["Call", "Case", "Invalid", "Signature", "Tensor", "cases"]
