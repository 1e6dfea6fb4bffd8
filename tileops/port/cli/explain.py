"""`tileops-port explain [CODE]`"""

from __future__ import annotations

import textwrap

import click

from tileops.diagnostics import BadInput, Code
from tileops.port.cli.codes import all_codes, find_code

UNKNOWN_CODE = Code(
    "P11",
    "unknown-code",
    "A code is a letter and a number, as it stands in a diagnostic.",
    "`tileops-port explain` lists them all.",
)


@click.command()
@click.argument("name", metavar="[CODE]", required=False)
def command(name: str | None) -> None:
    """Explain a rule or diagnostic, such as K9. With no code, list them all."""
    if name is None:
        for listed in all_codes().values():
            click.echo(f"{listed.code:4} {listed.name}")
        return
    code = find_code(name.upper())
    if code is None:
        raise BadInput(UNKNOWN_CODE.at(f"there is no code {name!r}."))
    click.echo(
        f"{code.code} {code.name} ({code.severity})\n\n{textwrap.fill(code.explanation, 96)}"
    )
    if code.before:
        for title, example in (("Before", code.before), ("After", code.after or "(removed)")):
            click.echo(f"\n{title}:\n{textwrap.indent(example.strip(chr(10)), '    ')}")
    if code.remedy:
        click.echo("\n" + textwrap.fill(f"What to do: {code.remedy}", 96))
