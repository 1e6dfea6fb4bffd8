"""Renders the type stubs and the reference tables. `python -m tileops.npuir.reference` in a
checkout rewrites them, and a test fails while they are out of date.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tileops.diagnostics import Code
from tileops.frontend import DType
from tileops.npuir import codes
from tileops.npuir.casts import CASTS, DTYPES, MLIR_TYPES, ROUND_MODES, UNDOCUMENTED_CASTS
from tileops.npuir.dialect import ALLOCATORS, DIALECT
from tileops.npuir.schema import REQUIRED, Dtypes, Form, Operand, Operation, Role
from tileops.npuir.table import OPERATIONS
from tileops.npuir.targets import CHIPS

STUB = Path("tileops/npuir/stubs/tilelang/language.pyi")
MARKER = "<!-- Generated from here on by `python -m tileops.npuir.reference`. -->"

_STUB_HEADER = '''\
# Generated from the dialect table by `python -m tileops.npuir.reference`.
# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

class Buffer:
    """A tensor or a tile. Indexing gives an element, and slicing a region."""

    shape: list[int]
    dtype: str

    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: Scalar) -> None: ...

class Region: ...

class Value:
    """A traced scalar."""

    dtype: str

Tile: TypeAlias = Buffer | Region
OutputTile: TypeAlias = Tile
Scalar: TypeAlias = Value | int | float
'''


def _default(operand: Operand) -> str:
    return repr(operand.default).replace("'", '"')


def _parameter(operand: Operand) -> str:
    if operand.role is Role.TILES:
        return f"*{operand.name}: Tile | int"
    annotation = operand.role.value
    if operand.choices:
        annotation = f"Literal[{', '.join(map(repr, operand.choices))}]".replace("'", '"')
    if operand.default is None and not annotation.endswith("None"):
        annotation += " | None"
    default = "" if operand.default is REQUIRED else f" = {_default(operand)}"
    return f"{operand.name}: {annotation}{default}"


def stub() -> str:
    parts, declared = [_STUB_HEADER], {"Buffer", *ALLOCATORS}
    for name in ALLOCATORS:
        parts.append(f"def {name}(shape: int | Sequence[int], dtype: str) -> Buffer: ...")
    for row in OPERATIONS.values():
        parameters = ", ".join(map(_parameter, row.operands))
        parts.append(f'\ndef {row.name}({parameters}) -> None:\n    """{row.behaviour}"""\n')
        parts += [f"{alias} = {row.name}" for alias in row.aliases]
        declared |= {row.name, *row.aliases}
    parts.append("\n# Types, loops, frames and scalar functions.")
    parts += [f"{name}: Any" for name in sorted({*DIALECT.names, "prim_func", "macro"} - declared)]
    return "\n".join(parts).replace("\n\n\n", "\n\n") + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    cells = ((str(cell).replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _dtypes(dtypes: Dtypes) -> str:
    marks = {"": dtypes.vector, "†": dtypes.scalar_loop, "‡": dtypes.widened}
    listed = (MLIR_TYPES[d] + mark for d in DTYPES for mark, some in marks.items() if d in some)
    return " ".join(listed)


def _operation(row: Operation) -> tuple[str, ...]:
    parameters = (
        "*" * (operand.role is Role.TILES)
        + operand.name
        + ("" if operand.default is REQUIRED else f"={_default(operand)}")
        for operand in row.operands
    )
    choices = (
        f" `{o.name}`: {', '.join(filter(None, o.choices))}." for o in row.operands if o.choices
    )
    variants = (f"; {name}: {_dtypes(dtypes)}" for name, dtypes in row.variants.items())
    return (
        f"`{row.name}({', '.join(parameters)})`",
        row.behaviour + "".join(choices),
        _dtypes(row.dtypes) + "".join(variants),
        f"`{row.mlir}`" if row.mlir else ", ".join(row.expansion),
        f"`{row.source}`",
    )


def _dialect_sections() -> Iterator[str]:
    for form in Form:
        yield f"### {form.value}"
        rows = (_operation(row) for row in OPERATIONS.values() if row.form is form)
        yield _table(
            ("Call", "On the device", "Dtypes", "Becomes", "Name in the fork's source"), rows
        )
    yield "## Casts"
    yield "A pair marked * is accepted by the compiler and absent from the fork's manual."
    pairs = (
        (source, result + " *" * ((source, result) in UNDOCUMENTED_CASTS), ", ".join(modes))
        for (source, result), modes in CASTS.items()
    )
    yield _table(("From", "To", "Round modes"), pairs)
    yield _table(("Round mode", "Rounds"), ROUND_MODES.items())
    yield "## Other names"
    operations = {name for row in OPERATIONS.values() for name in (row.name, *row.aliases)}
    others = sorted(DIALECT.names.keys() - operations)
    for title, is_type in (("Scalar types", True), ("Everything else", False)):
        names = (name for name in others if isinstance(DIALECT.names[name], DType) == is_type)
        yield f"{title}: {', '.join(f'`{name}`' for name in names)}."
    yield "## Chips"
    chips = (
        (chip.name, chip.cube_cores, chip.vector_cores)
        + tuple(f"{size // 1024} KiB" for size in (chip.ub_bytes, chip.l1_bytes, chip.l0c_bytes))
        for chip in CHIPS.values()
    )
    yield _table(("Chip", "Cube cores", "Vector cores", "UB", "L1", "L0C"), chips)


def _check_sections() -> Iterator[str]:
    declared = [code for code in vars(codes).values() if isinstance(code, Code)]
    declared.sort(key=lambda code: (code.code[0] != "R", int(code.code[1:])))
    rows = ((f"{c.code} {c.name}", c.severity, c.explanation, c.remedy) for c in declared)
    yield _table(("Code", "Level", "What happens", "Remedy"), rows)


def generated(root: Path) -> dict[Path, str]:
    """What each generated file under `root` should hold. A page keeps its text above the marker."""
    files = {root / STUB: stub()}
    for page, sections in (("npuir.md", _dialect_sections), ("checks.md", _check_sections)):
        path = root / "docs" / page
        introduction = path.read_text(encoding="utf-8").partition(MARKER)[0]
        files[path] = introduction + "\n\n".join((MARKER, *sections())) + "\n"
    return files


if __name__ == "__main__":
    for file, text in generated(Path.cwd()).items():
        file.write_text(text, encoding="utf-8")
