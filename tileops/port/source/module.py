"""One Python file of the GPU library, cut into top-level statements."""

from __future__ import annotations

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from tileops.diagnostics import BadInput, Code
from tileops.port.source import trees

Role = Literal["kernel", "op", "workload", "test", "bench", "support"]

_CODING = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")

MAX_FILE_BYTES = 4 << 20

BROKEN_SOURCE = Code(
    "P3",
    "broken-source",
    "A Python file that the operator needs cannot be read or parsed, or is over 4 MiB.",
    "Repair the file, or check out a revision in which it is whole.",
)

IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(eq=False)
class Statement:
    """A top-level statement. `text` starts at `line`, with the comments above the code.

    The positions in `node` are those of `text` when it stands at that line.
    """

    module: Module = field(repr=False)
    node: ast.stmt = field(repr=False)
    line: int
    text: str = field(repr=False)
    binds: tuple[str, ...]

    @cached_property
    def name(self) -> str:
        return self.binds[0] if self.binds else ""

    @property
    def members(self) -> list[ast.stmt]:
        return self.node.body if isinstance(self.node, ast.ClassDef) else []

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return trees.walk(self.node)

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        nodes = self.nodes if "import" in self.text else ()
        return [node for node in nodes if isinstance(node, IMPORTS)]

    @cached_property
    def members_by_name(self) -> dict[str, ast.stmt]:
        """The first method or assignment that gives each name in a class."""
        kinds = (ast.FunctionDef, ast.Assign, ast.AnnAssign)
        members = (member for member in reversed(self.members) if isinstance(member, kinds))
        return {name: member for member in members for name in bound_names(member)}

    def method(self, name: str) -> ast.FunctionDef | None:
        methods = (member for member in self.members if isinstance(member, ast.FunctionDef))
        return next((method for method in methods if method.name == name), None)


class Module:
    """`path` is relative to the library's root; `name` is what the library imports it as."""

    def __init__(self, name: str, path: str, role: Role, text: str) -> None:
        self.name, self.path, self.role, self.text = name, path, role, text
        self.tree = _parse(text, path)
        self.statements: list[Statement] = []
        # Local name -> absolute dotted origin. `import a.b` binds "a" to "a".
        self.imports: dict[str, str] = {}
        self.star_imports: list[str] = []
        # Local name -> the modules that a plain `import` names for it.
        self.plain_imports: dict[str, set[str]] = {}
        self.typing_imports: set[str] = set()
        self.definitions: dict[str, list[Statement]] = {}
        self._index()

    @classmethod
    def read(cls, name: str, root: Path, path: str, role: Role) -> Module:
        try:
            if (root / path).stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MiB")
            text = importlib.util.decode_source((root / path).read_bytes())
        except (OSError, SyntaxError, ValueError) as error:
            raise BadInput(BROKEN_SOURCE.at(f"cannot read the file: {error}.", path)) from None
        # What is ported is written as UTF-8, whatever the library's file was.
        return cls(name, path, role, _CODING.sub(r"\1utf-8", text))

    def __repr__(self) -> str:
        return f"Module({self.name!r})"

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")

    @cached_property
    def lines(self) -> list[str]:
        # Not splitlines(): Python does not end a line at a form feed or U+2028.
        return [f"{line}\n" for line in self.text.split("\n")]

    @cached_property
    def header(self) -> str:
        """The comments and docstring above the first statement."""
        return "".join(self.lines[: self._header_end]).strip("\n")

    @cached_property
    def run_time_imports(self) -> list[str]:
        """The origins of all that it imports, inside functions too, unless only for annotations."""
        nodes = (node for s in self.statements for node in s.imports)
        local = (origin for node in nodes for _, origin in self.origins(node))
        top = (origin for name, origin in self.imports.items() if name not in self.typing_imports)
        return [*top, *self.star_imports, *local]

    @property
    def _header_end(self) -> int:
        if not self.tree.body:
            return 0
        first = self.tree.body[0]
        if ast.get_docstring(self.tree) is not None:
            return first.end_lineno or first.lineno
        return first.lineno - 1 if isinstance(first, ast.Import | ast.ImportFrom) else 0

    def origins(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
        """The names that an import in this module binds, each with its absolute origin."""
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                yield alias.asname or alias.name, f"{self.imported_module(node)}.{alias.name}"
            elif alias.asname:
                yield alias.asname, alias.name
            else:
                top = alias.name.partition(".")[0]
                yield top, top

    def imported_module(self, node: ast.ImportFrom) -> str:
        if not node.level:
            return node.module or ""
        parts = self.name.split(".")
        parent = parts[: len(parts) - node.level + self.is_package]
        return ".".join([*parent, node.module] if node.module else parent)

    def _index(self) -> None:
        done = self._header_end
        for node in self.tree.body[ast.get_docstring(self.tree) is not None :]:
            start, shared_line = done, node.lineno <= done
            done = node.end_lineno or node.lineno
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)
                continue
            if _is_type_checking_block(node):
                # These imports also spell out what a lazy package's __getattr__ serves.
                for inner in _imports_in(node):
                    self.typing_imports.update(set(bound_names(inner)) - set(self.imports))
                    self._add_import(inner)
                continue
            if self._is_toolchain_fallback(node):
                self._add_import(next(_imports_in(node)))
                continue
            while not shared_line and not self.lines[start].strip():
                start += 1
            text = "".join(self.lines[start:done])
            if shared_line or self._has_follower(node):
                start, text = node.lineno - 1, f"{ast.get_source_segment(self.text, node)}\n"
                node = ast.increment_lineno(ast.parse(text).body[0], start)
            statement = Statement(self, node, start + 1, text, bound_names(node))
            self.statements.append(statement)
            for name in statement.binds:
                self.definitions.setdefault(name, []).append(statement)

    def _has_follower(self, node: ast.stmt) -> bool:
        """Whether a semicolon puts another statement on this one's last line."""
        rest = self.lines[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :]
        return rest.lstrip().startswith(b";")

    def _is_toolchain_fallback(self, node: ast.stmt) -> bool:
        """Whether this tries two spellings of a TileLang import. `tileops.lang` has both."""
        if not isinstance(node, ast.Try):
            return False
        body = [*node.body, *(inner for handler in node.handlers for inner in handler.body)]
        return all(
            isinstance(inner, ast.Import | ast.ImportFrom)
            and all(is_toolchain(origin) for _, origin in self.origins(inner))
            for inner in body
        )

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                self.plain_imports.setdefault(name, set()).add(alias.name)
        for name, origin in self.origins(node):
            if name == "*":
                self.star_imports.append(origin.removesuffix(".*"))
            else:
                self.imports[name] = origin


def bound_names(node: ast.AST) -> tuple[str, ...]:
    """The names that a statement binds in the scope where it stands."""
    names: list[str] = []
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                names.append(node.id)
        elif isinstance(node, _DEFINITIONS):
            names.append(node.name)
        elif isinstance(node, IMPORTS):
            names += (alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif not isinstance(node, _SCOPES):
            pending += reversed(trees.children(node))
    return tuple(dict.fromkeys(names))


def dotted_name(node: ast.AST) -> str | None:
    """`a.b.c` for an attribute chain that starts at a name."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return None


def is_toolchain(dotted: str) -> bool:
    """Whether a name belongs to TileLang, which a port reaches through `tileops.lang`."""
    return dotted.partition(".")[0] in ("tilelang", "tvm", "tvm_ffi")


def _imports_in(node: ast.stmt) -> Iterator[ast.Import | ast.ImportFrom]:
    return (inner for inner in trees.walk(node) if isinstance(inner, IMPORTS))


def _is_type_checking_block(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.If)
        and (dotted_name(node.test) or "").endswith("TYPE_CHECKING")
        and not node.orelse
        and all(isinstance(inner, ast.Import | ast.ImportFrom) for inner in node.body)
    )


def _parse(text: str, path: str) -> ast.Module:
    try:
        return ast.parse(text, path)
    except SyntaxError as error:
        version = "{}.{}".format(*sys.version_info)
        message = f"Python {version} cannot parse this: {error.msg}."
        raise BadInput(BROKEN_SOURCE.at(message, path, error.lineno)) from None
    except (RecursionError, MemoryError, ValueError) as error:
        raise BadInput(BROKEN_SOURCE.at(f"cannot parse the file: {error}.", path)) from None
