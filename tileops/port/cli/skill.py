"""`tileops-port skill install`"""

from __future__ import annotations

from pathlib import Path

import click

from tileops.diagnostics import Code
from tileops.ownership import publish
from tileops.port.cli import options

CANNOT_INSTALL = Code(
    "P12",
    "cannot-install-the-skill",
    "The skill is not written over a copy that differs from it.",
    "Move that file away, and install again.",
)

_SKILL = "skills/add-npu-op/SKILL.md"
_AGENT_FOLDERS = (".agents", ".claude")


@click.group()
def command() -> None:
    """The Agent Skill that drives this command."""


@command.command()
@options.project
def install(root: Path) -> None:
    """Put the skill in the project's .agents/skills and .claude/skills."""
    text = _skill_file().read_text("utf-8")
    files = {f"{folder}/{_SKILL}": text for folder in _AGENT_FOLDERS}
    publish(root, files, CANNOT_INSTALL)
    for path in files:
        click.echo(f"[ok] installed {root / path}")


def _skill_file() -> Path:
    """A wheel has the skill inside this package; a checkout has it at the top."""
    package = Path(__file__).parents[1]
    return next(f for f in (package / _SKILL, package.parents[1] / _SKILL) if f.is_file())
