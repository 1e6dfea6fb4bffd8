"""Thread counts leave the public config. The GPU kernel still gets its own, privately."""

from __future__ import annotations

import re

import libcst as cst

from tileops.diagnostics import Code
from tileops.port.rules import classes, syntax
from tileops.port.rules.configs import PER_THREAD, Families, Family
from tileops.port.rules.engine import Site, rule
from tileops.port.rules.rewriting import Result

K9 = Code(
    "K9",
    "threads-in-config",
    "`threads`, and its spellings such as `h_threads`, leave `default_config` and the custom op. "
    "The extracted kernel still takes the count and often computes with it, so the GPU's value "
    "stays as a private attribute of the kernel class.",
    before="class Sum(Kernel):\n    @property\n    def default_config(self):\n"
    '        return {"block_m": 4, "threads": 128}\n\n    def forward(self, x):\n'
    '        return self.kernel(self.config["block_m"], self.config["threads"])(x)',
    after="class Sum(Kernel):\n    # Only the extracted GPU kernel counts threads.\n"
    "    _gpu_threads = 128\n\n    @property\n    def default_config(self):\n"
    '        return {"block_m": 4}\n\n    def forward(self, x):\n'
    '        return self.kernel(self.config["block_m"], self._gpu_threads)(x)',
    severity="note",
)
K11 = Code(
    "K11",
    "block-size",
    "Wherever a config has `threads` and `num_per_thread`, their product becomes `block_size`. "
    "The extracted kernel gets both factors back from one place, so that the grid, which is fixed "
    "when the kernel is built, always matches the indices. A `block_size` that the caller gives "
    "is rounded down to a multiple of the thread count.",
    before='return {"threads": 256, "num_per_thread": npt}',
    after='return {"block_size": self._gpu_threads * npt}',
    severity="note",
)
C6 = Code(
    "C6",
    "threads-kept",
    "A thread count stays in a config or a custom op when removing it could change a result: the "
    "config is handed on as a whole, the count must follow another key, or it is computed and "
    "has no other way into the op.",
    "Remove it by hand once the kernel is rewritten for npuir.",
    severity="note",
)

_REMARK = "# Only the extracted GPU kernel counts threads.\n"


def private_name(key: str) -> str:
    return f"_gpu_{key}"


def adapted_family(site: Site) -> Family | None:
    """The family of the class at hand, if its thread counts leave the config."""
    if not classes.members(site.statement) or not site.mentions("config|cfg"):
        return None
    family = site.adapter.analysis(Families).of(site.statement)
    return family if family.is_adapted else None


def _key_read(node: cst.CSTNode, site: Site, family: Family) -> str | None:
    """The thread key that `node` reads from the config, if it does."""
    if isinstance(node, cst.Subscript):
        mapping, key = node.value, getattr(node.slice[0].slice, "value", None)
    elif isinstance(node, cst.Call) and syntax.last_name(node.func) == "get" and node.args:
        mapping, key = getattr(node.func, "value", node), node.args[0].value
    else:
        return None
    if syntax.dotted(mapping) not in family.holders(site.statement, _method(site)):
        return None
    return name if (name := syntax.string(key)) in family.reads else None


def _method(site: Site) -> str:
    return syntax.member_name(site.path[3]) if len(site.path) > 3 else ""


@rule(K9, cst.Subscript, cst.Call, when=adapted_family, roles=("kernel",), phase="enter")
def _read(node: cst.Subscript | cst.Call, site: Site) -> Result | None:
    family = adapted_family(site)
    if family is None or (key := _key_read(node, site, family)) is None:
        return None
    new = syntax.expression(f"self.{private_name(key)}")
    site.record(K11 if key == PER_THREAD else K9, node, new)
    return new


@rule(K9, cst.Call, when=adapted_family, roles=("kernel",))
def _spread(node: cst.Call, site: Site) -> Result | None:
    """`kernel(**config)` is given the counts beside the config."""
    family = adapted_family(site)
    if family is None or not family.is_spread:
        return None
    holders = family.holders(site.statement, _method(site))
    for index, argument in enumerate(node.args):
        if argument.star == "**" and syntax.dotted(argument.value) in holders:
            text = ", ".join(f"{key}=self.{private_name(key)}" for key in family.counts)
            counts = syntax.expression(f"f({text})").args  # type: ignore[attr-defined]
            return node.with_changes(args=[*node.args[:index], *counts, *node.args[index:]])
    return None


@rule(K9, cst.Dict, when=adapted_family, roles=("kernel",))
def _default(node: cst.Dict, site: Site) -> Result | None:
    family = adapted_family(site)
    if not family or family.pinned is None or _method(site) != "default_config":
        return None
    if type(site.parent) is not cst.Return:
        return None
    entries = {syntax.string(entry.key): entry for entry in node.elements}  # type: ignore[attr-defined]
    elements = syntax.without(node.elements, [entries[key] for key in family.counts])
    if PER_THREAD not in family.reads:
        return node.with_changes(elements=elements) if elements else syntax.expression("{}")
    index = next(n for n, entry in enumerate(elements) if syntax.string(entry.key) == PER_THREAD)  # type: ignore[attr-defined]
    factor = elements[index].value
    if not factor.lpar and isinstance(
        factor, cst.BinaryOperation | cst.IfExp | cst.BooleanOperation
    ):
        factor = factor.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    product = cst.BinaryOperation(syntax.expression("self._gpu_threads"), cst.Multiply(), factor)
    key = syntax.expression('"block_size"')
    elements[index] = elements[index].with_changes(key=key, value=product)
    new = node.with_changes(elements=elements)
    site.record(K11, site.original, new)
    return new


@rule(K9, cst.Attribute, when=adapted_family, roles=("kernel",))
def _inherited_default(node: cst.Attribute, site: Site) -> Result | None:
    if node.attr.value != "default_config" or _method(site) != "default_config":
        return None
    inherited = syntax.code(node.value) == "super()"
    return node.with_changes(attr=cst.Name("_gpu_config")) if inherited else None


@rule(K11, cst.FunctionDef, when=adapted_family, roles=("kernel",))
def _requested_block_size(node: cst.FunctionDef, site: Site) -> Result | None:
    family = adapted_family(site)
    if not family or not family.builds_from_default or node.name.value != "__init__":
        return None
    takes_config = any(
        param.name.value == "config" for param in syntax.find(node.params, cst.Param)
    )
    if not takes_config or "init_config" not in syntax.code(node.body):
        return None
    body = list(node.body.body)
    opening = (
        syntax.is_docstring(line) or "super().__init__" in syntax.code(line) for line in body
    )
    index = next((n for n, opens in enumerate(opening) if not opens), 0)
    request = syntax.statements('self._block_size = (config or {}).get("block_size")')
    return syntax.with_body(node, [*body[:index], *request, *body[index:]])


@rule(K9, cst.FunctionDef, when=adapted_family, roles=("kernel",))
def _private_counts(node: cst.FunctionDef, site: Site) -> Result | None:
    family = adapted_family(site)
    if not family or node.name.value != "default_config" or len(site.path) != 4:
        return None
    is_topmost = not set(site.library.mro(site.statement)[1:]) & set(family.providers)
    factors = _factors(family) if is_topmost and PER_THREAD in family.reads else ""
    if family.pinned is not None:
        pins = "".join(_pin(key, value) for key, value in family.pinned[site.statement].items())
        gap = "" if site.parent.body[0] is site.original else "\n"  # type: ignore[attr-defined]
        comments = [line for line in node.leading_lines if line.comment]
        spaced = node.with_changes(leading_lines=[syntax.BLANK, *comments])
        counts = syntax.statements(gap + _REMARK + pins.lstrip("\n"))
        return [*counts, spaced, *syntax.statements(factors)]
    private = node.with_changes(name=cst.Name("_gpu_config"))
    if not is_topmost:
        return [private]
    site.require("functools", "functools")
    return [private, *syntax.statements(_public_config(family) + factors)]


def _pin(key: str, value: str) -> str:
    if not re.search(r"\bself\b", value):
        return f"{private_name(key)} = {value}\n"
    return f"\n@property\ndef {private_name(key)}(self) -> int:\n    return {value}\n"


def _public_config(family: Family) -> str:
    lines = ["", "@property", "def default_config(self) -> dict:"]
    if PER_THREAD in family.reads:
        lines += [
            "    config = dict(self._gpu_config)",
            f'    config["block_size"] = config.pop("threads") * config.pop("{PER_THREAD}", 1)',
            *(f'    config.pop("{key}", None)' for key in family.counts if key != "threads"),
            "    return config",
        ]
    else:
        keys = ", ".join(f'"{key}"' for key in family.counts)
        test = f"not in ({keys})" if len(family.counts) > 1 else f"!= {keys}"
        lines += [
            f"    return {{key: value for key, value in self._gpu_config.items() if key {test}}}"
        ]
    for index, key in enumerate(family.counts):
        lines += ["", _REMARK.strip()] if index == 0 else [""]
        if key in family.constants:
            lines += [f"{private_name(key)} = {family.constants[key]}"]
            continue
        lines += [
            "@functools.cached_property",
            f"def {private_name(key)}(self) -> int:",
            f"    return self._gpu_config{family.reads[key]}",
        ]
    return "\n".join(lines) + "\n"


def _factors(family: Family) -> str:
    head = f"\n@property\ndef {private_name(PER_THREAD)}(self) -> int:\n"
    if not family.builds_from_default:
        return f'{head}    return max(1, self.config["block_size"] // self._gpu_threads)\n'
    return (
        "\n# The caller's block size: the grid is fixed before init_config() has read it.\n"
        f"_block_size = None\n{head}"
        '    block_size = self._block_size or self.default_config["block_size"]\n'
        "    return max(1, block_size // self._gpu_threads)\n"
    )


@rule(C6, when=r"""(?s)def default_config.*["']\w*threads""", roles=("kernel",), phase="text")
def _kept(text: str, site: Site) -> None:
    family = site.adapter.analysis(Families).of(site.statement)
    is_kernel = any(map(classes.is_kernel_base, site.library.mro(site.statement)))
    if is_kernel and family.obstacle and re.search(r"""["']\w*threads\w*["']""", text):
        site.report(C6, f"{site.statement.name} keeps threads in its config: {family.obstacle}.")


@rule(K9, cst.SimpleString, when=adapted_family, roles=("kernel",))
def _documented_keys(node: cst.SimpleString, site: Site) -> Result | None:
    """The `config:` entry of a docstring lists the keys."""

    def relist(entry: re.Match[str]) -> str:
        text = re.sub(rf'"threads"(,| and) "{PER_THREAD}"', '"block_size"', entry[0])
        text = re.sub(r"""(,| and) (["'`]*)threads\2(?=[.,]|$)""", "", text)
        text = text.replace('", "block_size".', '" and "block_size".')
        return text.replace(' with "threads"', "")

    text = re.sub(r"(?m)^ +config:.*", relist, node.value)
    return node.with_changes(value=text) if text != node.value else None
