"""Queries and checks of the CUDA architecture."""

from __future__ import annotations

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import Result

K5 = Code("K5", "supported-archs", "todo", severity="note")
O4 = Code("O4", "sm-version", "todo", severity="note")


@rule(K5, cst.Assign, cst.AnnAssign, when="supported_archs", roles=("kernel",))
def _any(node, site: Site) -> Result | None:
    if syntax.member_name(node) != "supported_archs" or not isinstance(node.value, cst.List):
        return None
    if "80" not in syntax.code(node.value) and "applies" in site.statement.text:
        return None
    return syntax.statements("supported_archs = None")[0].body[0]
