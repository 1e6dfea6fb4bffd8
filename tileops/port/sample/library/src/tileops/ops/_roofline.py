"""Gives an operator class the `eval_roofline` that its manifest entry describes."""

import math
import pkgutil
from types import SimpleNamespace

from tileops.manifest import load_manifest


def install_roofline(op_class: type) -> None:
    entry = load_manifest().get(op_class.__name__)
    if entry is None:
        return
    roofline = entry["roofline"]

    def eval_roofline(op) -> tuple[int, int]:
        scope = {"product": math.prod, "elem_bytes": op.dtype.itemsize}
        for name, shape in zip(entry["signature"]["inputs"], op.input_shapes, strict=True):
            scope[name] = SimpleNamespace(shape=shape)
        for name, formula in roofline["vars"].items():
            scope[name] = eval(formula, scope)
        return eval(roofline["flops"], scope), eval(roofline["bytes"], scope)

    named = roofline.get("func")
    op_class.eval_roofline = pkgutil.resolve_name(named) if named else eval_roofline
