"""Custom ops move to the `npub` namespace, under names that are unique in a project."""

from __future__ import annotations

import re

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import syntax
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import Result

K7 = Code(
    "K7",
    "custom-op-namespace",
    "Custom ops are registered under `npub::`. Each operator has its own copy of the ops that it "
    "uses, and torch lets a second registration replace the first without a word. So a name other "
    "than `{slug}_fwd` is also prefixed with `{slug}__`.",
    before='@torch.library.custom_op("top::sum_fwd", mutates_args=())\ndef _sum(x): ...',
    after='@torch.library.custom_op("npub::sum_fwd", mutates_args=())\ndef _sum(x): ...',
    severity="note",
)
O5 = Code(
    "O5",
    "instance-registry",
    "`register_instance` is removed from a library in which nothing looks an instance up. Where "
    "`forward` passes the instance's key through a custom op, the registry is how that op finds "
    "its kernel on any device, so it stays and this note says so.",
    before="def dispatch_kernel(self):\n    self.install()\n"
    "    self._instance_key = register_instance(self)",
    after="def dispatch_kernel(self):\n    self.install()",
    severity="note",
)

_GPU_NAMESPACES = ("top", "tileops")
_NAME = re.compile(r"""^([a-z]*["']{0,3})(\w+?)(_ext)?::(?=[\w{]|$)""")


def qualify_custom_ops(text: str, slug: str) -> str:
    """Make the custom op names in one operator's own file differ from any other operator's."""
    if "npub" not in text:
        return text
    own = rf"{re.escape(slug)}_fwd\b"
    return re.sub(rf"""(["']npub::|\btorch\.ops\.npub\.)(?!{own})""", rf"\g<1>{slug}__", text)


@rule(K7, cst.SimpleString, cst.FormattedString, when=r"""["']\w+::""")
def _namespace(node: cst.SimpleString | cst.FormattedString, site: Site) -> Result | None:
    match = _NAME.match(source := syntax.code(node))
    if match is None:
        return None
    call = site.enclosing(cst.Call)
    registers = call is not None and site.qualified(call.func).startswith("torch.library.")
    # The same prefix names C++ helpers in modules that generate device code.
    names_an_op = site.role in ("op", "test", "bench") or "torch.library" in site.module.text
    if not registers and not (names_an_op and match[2] in _GPU_NAMESPACES):
        return None
    return syntax.expression(_NAME.sub(r"\1npub\3::", source))


@rule(K7, cst.Attribute, when=r"torch\.ops\.")
def _use(node: cst.Attribute, site: Site) -> Result | None:
    if node.attr.value in _GPU_NAMESPACES and site.qualified(node.value) == "torch.ops":
        return node.with_changes(attr=cst.Name("npub"))
    return None


@rule(O5, cst.Assign, cst.Expr, when=r"register_instance\(", roles=("op",))
def _registration(node: cst.Assign | cst.Expr, site: Site) -> Result | None:
    callee = getattr(node.value, "func", node)
    if not site.qualified(callee).endswith(".compile_boundary.register_instance"):
        return None
    readers = site.library.modules("op", mentioning="get_instance(")
    if any("get_instance" in module.imports for module in readers):
        site.report(O5, "the instance registry stays: custom ops find their op through it.")
        return None
    return ()
