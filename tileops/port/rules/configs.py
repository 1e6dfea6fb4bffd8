"""How a family of kernel classes uses the thread counts in its config.

A key can leave the config only if every read of it is in sight. So the classes that inherit
from each other are judged together, and a config that escapes them keeps its keys.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tileops.port.rules import classes
from tileops.port.rules.engine import Adapter
from tileops.port.rules.liveness import Liveness
from tileops.port.source.module import Statement, dotted_name

PER_THREAD = "num_per_thread"
CONFIGS = ("self.config", "self.default_config")

_THREADS = re.compile(r"(\w+_)?threads(_\w+)?")
_TOUCHES = re.compile(r"\b(config|default_config|cfg)\b")
_OWN_CONFIG = re.compile(r"\bconfig=(?!config\b|None\b|self\.config\b)")


def is_thread_key(key: object) -> bool:
    return isinstance(key, str) and (key == PER_THREAD or _THREADS.fullmatch(key) is not None)


class _Escapes(Exception):
    """Why the keys must stay."""


@dataclass(eq=False)
class Family:
    members: list[Statement]
    # Each thread key that is read, and how: `["threads"]` or `.get("threads", 256)`.
    reads: dict[str, str] = field(default_factory=dict)
    # By class and method, the local names that hold the config.
    aliases: dict[tuple[Statement, str], set[str]] = field(default_factory=dict)
    # For each class with a default config, its counts, if they can all be class attributes.
    pinned: dict[Statement, dict[str, str]] | None = None
    # The counts that are one number in every class and branch, even behind a helper.
    constants: dict[str, int] = field(default_factory=dict)
    # Whether the config is passed on as keyword arguments.
    is_spread: bool = False
    # Whether a kernel is built from the default config, and then launched with the caller's.
    builds_from_default: bool = False
    obstacle: str = ""

    @property
    def counts(self) -> list[str]:
        return [key for key in self.reads if key != PER_THREAD]

    @property
    def providers(self) -> list[Statement]:
        return [member for member in self.members if classes.own_member(member, "default_config")]

    @property
    def is_adapted(self) -> bool:
        return bool(self.reads) and not self.obstacle


class Families:
    def __init__(self, adapter: Adapter) -> None:
        self._library, self._liveness = adapter.library, adapter.analysis(Liveness)
        self._families: dict[Statement, Family] = {}

    def of(self, statement: Statement) -> Family:
        if statement not in self._families:
            family = Family(self._relatives(statement))
            self._families |= dict.fromkeys([statement, *family.members], family)
            try:
                self._trace(family)
                family.pinned = _pinned(family)
                if family.is_spread and (family.pinned is None or PER_THREAD in family.reads):
                    raise _Escapes("a config that varies is passed as keyword arguments")
                family.constants = self._constants(family)
            except _Escapes as reason:
                family.obstacle = str(reason)
        return self._families[statement]

    def _constants(self, family: Family) -> dict[str, int]:
        constants = {}
        for key in family.counts:
            values = {
                value
                for provider in family.providers
                for value in self._values(
                    provider, classes.own_member(provider, "default_config"), key
                )
            }
            if len(values) == 1 and (value := values.pop()) is not None:
                constants[key] = value
        return constants

    def _values(self, owner: Statement, function: ast.AST | None, key: str) -> Iterator[int | None]:
        """What each return of `function` gives the key, following helpers. None is unknown."""
        nodes = list(ast.walk(function or ast.Pass()))
        local = {getattr(node, "id", "") for node in nodes if _is_store(node)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        for returned in (node.value for node in nodes if isinstance(node, ast.Return)):
            if isinstance(returned, ast.Dict) and None not in returned.keys:
                keys = [getattr(entry, "value", None) for entry in returned.keys]
                value: object = dict(zip(keys, returned.values, strict=True)).get(key)
                if isinstance(value, ast.Name) and value.id not in local:
                    constant = self._library.resolve(owner.module, value.id)
                    value = getattr(getattr(constant, "node", None), "value", None)
                is_number = isinstance(value, ast.Constant) and isinstance(value.value, int)
                yield value.value if is_number else None  # type: ignore[attr-defined]
                continue
            callee = dotted_name(returned.func) if isinstance(returned, ast.Call) else None
            helper = self._library.resolve(owner.module, callee or "?")
            is_plain = isinstance(helper, Statement) and isinstance(helper.node, ast.FunctionDef)
            if is_plain and owner.node is not function:  # One call deep.
                yield from self._values(helper, helper.node, key)  # type: ignore[arg-type, union-attr]
            else:
                yield None

    def _methods(self, statement: Statement) -> Iterator[ast.FunctionDef]:
        for member in classes.members(statement):
            is_method = isinstance(member, ast.FunctionDef)
            if is_method and not self._liveness.is_dead(member.name, statement.module):  # type: ignore[attr-defined]
                yield member  # type: ignore[misc]

    def _touches(self, statement: Statement) -> bool:
        if classes.is_kernel_base(statement) or not _TOUCHES.search(statement.text):
            return False
        return any(
            method.name == "default_config"
            or any(
                getattr(node, "attr", "") in ("config", "default_config")
                or is_thread_key(getattr(node, "value", None))
                for node in ast.walk(method)
            )
            for method in self._methods(statement)
        )

    def _relatives(self, statement: Statement) -> list[Statement]:
        """The topmost classes that touch the config, with everything that inherits from them."""
        found: list[Statement] = []
        seen, pending = set(), [statement]
        while pending:
            if (current := pending.pop()) in seen:
                continue
            seen.add(current)
            if above := [base for base in self._library.mro(current) if self._touches(base)]:
                found.append(current)
                pending += [*above, *classes.subclasses(self._library, current)]
        return sorted(found, key=lambda member: (member.module.name, member.line))

    def _trace(self, family: Family) -> None:
        methods = [(owner, method) for owner in family.members for method in self._methods(owner)]
        methods = [(owner, method) for owner, method in methods if method.name != "default_config"]
        family.aliases = {(owner, method.name): set() for owner, method in methods}
        size = -1
        while size < (size := sum(map(len, family.aliases.values()))):
            for owner, method in methods:
                _spread(family, methods, owner, method)
        for owner, method in methods:
            _collect_reads(family, family.aliases[owner, method.name], method)
        for owner, method in methods:
            self._check_contained(family, owner, method)
        if family.is_spread:
            for provider in family.providers:
                for node in ast.walk(classes.own_member(provider, "default_config") or ast.Pass()):
                    for key in (getattr(key, "value", None) for key in getattr(node, "keys", ())):
                        if is_thread_key(key):
                            family.reads.setdefault(key, f'["{key}"]')
        self._check_callers(family)

    def _check_contained(self, family: Family, owner: Statement, method: ast.FunctionDef) -> None:
        names = {*CONFIGS, *family.aliases[owner, method.name]}
        own_methods = {f"self.{name}" for _, name in family.aliases}
        for node in ast.walk(method):
            callee = dotted_name(node.func) or "" if isinstance(node, ast.Call) else ""
            for child in ast.iter_child_nodes(node):
                name = dotted_name(child)
                if name in names and isinstance(node, ast.keyword) and node.arg is None:
                    family.is_spread = True
                elif name in names and not _is_harmless(node, child, callee in own_methods):
                    raise _Escapes(f"{method.name}() uses the config as a whole")
                if name == "self" and callee and self._reads_config(owner, callee):
                    raise _Escapes(f"{callee}() reads the config")
            key, base = _access(node)
            if is_thread_key(key) and (dotted_name(base) not in names or _is_store(node)):  # type: ignore[arg-type]
                raise _Escapes(f"{method.name}() takes {key} from elsewhere")
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "init_config":
                given = [dotted_name(arg) or getattr(arg, "value", arg) for arg in node.args]
                if not {"self", "config", "tune", None, False}.issuperset(given) or _rebinds(
                    method
                ):
                    raise _Escapes(f"{method.name}() makes a config of its own")

    def _reads_config(self, owner: Statement, callee: str) -> bool:
        target = self._library.resolve(owner.module, callee)
        is_function = isinstance(target, Statement) and isinstance(target.node, ast.FunctionDef)
        return is_function and "config" in target.text  # type: ignore[union-attr]

    def _check_callers(self, family: Family) -> None:
        if not family.reads:
            return
        if PER_THREAD in family.reads and "threads" not in family.reads:
            raise _Escapes(f"{PER_THREAD} is read without threads")
        if not any(
            map(classes.is_kernel_base, (b for m in family.members for b in self._library.mro(m)))
        ):
            raise _Escapes("it is not a kernel class")
        if family.reads and not family.providers:
            raise _Escapes("it has no default config")
        texts = "".join(member.text for member in family.members)
        if PER_THREAD in family.reads and re.search(r"""["']block_size["']""", texts):
            raise _Escapes("its config has another block_size")
        for module in self._library.modules("kernel", "op", mentioning="config="):
            for member in (member for member in family.members if member.name in module.text):
                for other in module.statements:
                    if other not in family.members and _configures(other, member):
                        raise _Escapes(f"{other.name} passes it a config")


def _configures(statement: Statement, kernel: Statement) -> bool:
    return re.search(rf"\b{kernel.name}\b", statement.text) is not None and bool(
        _OWN_CONFIG.search(statement.text)
    )


def _rebinds(method: ast.FunctionDef) -> bool:
    return any(dotted_name(node) == "config" and _is_store(node) for node in ast.walk(method))


def _is_store(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def _access(node: ast.AST) -> tuple[object, ast.expr | None]:
    """The key and the mapping of `mapping[key]` or `mapping.get(key)`."""
    if isinstance(node, ast.Subscript):
        return getattr(node.slice, "value", None), node.value
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "get" and node.args:
        return getattr(node.args[0], "value", None), node.func.value  # type: ignore[attr-defined]
    return None, None


def _is_harmless(parent: ast.AST, config: ast.AST, in_own_call: bool) -> bool:
    """Whether this use of the config shows it to no code outside the family."""
    if isinstance(parent, ast.Assign):
        if _is_store(config):
            callee = dotted_name(getattr(parent.value, "func", parent.value)) or ""
            return callee.startswith("self.")
        return all(isinstance(target, ast.Name) for target in parent.targets)
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.slice, ast.Constant)
    if isinstance(parent, ast.Attribute):
        return parent.attr == "get"
    if isinstance(parent, ast.Compare):
        return isinstance(parent.left, ast.Constant) and not is_thread_key(parent.left.value)
    if isinstance(parent, ast.Dict):
        return not any(is_thread_key(getattr(key, "value", None)) for key in parent.keys)
    return in_own_call or isinstance(parent, ast.FormattedValue)


def _spread(
    family: Family,
    methods: list[tuple[Statement, ast.FunctionDef]],
    owner: Statement,
    method: ast.FunctionDef,
) -> None:
    """Follow the config one step: into a local, or into a parameter of another method."""
    names = family.aliases[owner, method.name]

    def pass_to(callee: str, index: int) -> None:
        for other, target in methods:
            if f"self.{target.name}" == callee and index + 1 < len(target.args.args):
                family.aliases[other, target.name].add(target.args.args[index + 1].arg)

    for node in ast.walk(method):
        if isinstance(node, ast.Assign) and dotted_name(node.value) in {*CONFIGS, *names}:
            names.update(target.id for target in node.targets if isinstance(target, ast.Name))
        elif isinstance(node, ast.Call) and (callee := dotted_name(node.func)):
            for index, argument in enumerate(node.args):
                if dotted_name(argument) in {*CONFIGS, *names}:
                    pass_to(callee, index)
            if callee == "self.program" and node.args:  # It calls the builder with the config.
                pass_to(dotted_name(node.args[0]) or "", 0)


def _collect_reads(family: Family, aliases: set[str], method: ast.FunctionDef) -> None:
    for node in ast.walk(method):
        key, base = _access(node)
        if not is_thread_key(key) or dotted_name(base) not in {*CONFIGS, *aliases}:  # type: ignore[arg-type]
            continue
        family.reads.setdefault(str(key), f'["{key}"]')
        if isinstance(node, ast.Call):
            # A fallback is a constant, or another entry of the config.
            arguments = ", ".join(map(ast.unparse, node.args))
            mappings = "|".join(map(re.escape, sorted({*CONFIGS, *aliases})))
            arguments = re.sub(rf"(?<![\w.])({mappings})\b", "self._gpu_config", arguments)
            local = {
                inner.id
                for inner in ast.walk(method)
                if type(inner) is ast.Name and _is_store(inner)
            }
            if local & set(re.findall(r"(?<![\w.'])\w+", arguments)):
                raise _Escapes(f"{method.name}() computes a fallback for {key}")
            family.reads[str(key)] = f".get({arguments})"
        if key == PER_THREAD:
            nodes = ast.walk(method)
            family.builds_from_default |= any(dotted_name(n) == CONFIGS[1] for n in nodes)


def _pinned(family: Family) -> dict[Statement, dict[str, str]] | None:
    pinned: dict[Statement, dict[str, str]] = {}
    for provider in family.providers:
        method = classes.own_member(provider, "default_config")
        if not isinstance(method, ast.FunctionDef) or not method.decorator_list:
            raise _Escapes("its default config is not a property")
        nodes = list(ast.walk(method))
        local = {node.id for node in nodes if isinstance(node, ast.Name) and _is_store(node)}
        values: dict[str, set[str]] = {key: set() for key in family.counts}
        for returned in (node.value for node in nodes if isinstance(node, ast.Return)):
            if not isinstance(returned, ast.Dict) or None in returned.keys:
                return None
            keys = [getattr(key, "value", None) for key in returned.keys]
            entries = dict(zip(keys, returned.values, strict=True))
            if not entries.keys() >= family.reads.keys():
                return None
            for key in family.counts:
                if any(getattr(node, "id", "") in local for node in ast.walk(entries[key])):
                    return None
                values[key].add(ast.unparse(entries[key]))
        if any(len(spellings) != 1 for spellings in values.values()):
            return None
        pinned[provider] = {key: spellings.pop() for key, spellings in values.items()}
    return pinned
