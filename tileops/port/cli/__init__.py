"""The `tileops-port` command. Each subcommand is the `command` of the module of its name."""

from __future__ import annotations

import difflib
import importlib
from typing import Any

import click

from tileops.port.cli.errors import reported

# Summaries live here so that --help imports no subcommand.
COMMANDS = {
    "port": "Port operators from a GPU library (the default command).",
    "demo": "Port, lower and simulate the sample library.",
    "verify": "Check ported operators: structure (tier 1) or numbers (tier 2).",
    "lower": "Write npuir kernels and ask Huawei's compiler about them.",
    "translate": "Lower the TileLang GPU kernels that any script launches.",
    "sim": "Run an npuir script or module under the simulator.",
    "lint": "Check npuir kernels without running them.",
    "prompts": "Print an operator's prompts for the conductor agent.",
    "integrate": "Install a separately written npuir kernel.",
    "update": "Move the project to another revision of the GPU library.",
    "list": "Show each operator's stage.",
    "summary": "Count operators by stage, and rank what blocks the rest.",
    "report": "Write an HTML and a Markdown report.",
    "cache": "Inspect, fill or empty the cache of lowered kernels.",
    "explain": "Explain a rule or diagnostic code.",
    "doctor": "Say which stages can run on this machine.",
    "probe": "Ask an NPU what the simulator assumes.",
    "tune": "Time schedules on an NPU, and keep the fastest.",
    "replay": "Run a failure's bundle in the simulator.",
    "skill": "Install the Agent Skill that drives this command.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*COMMANDS, "-h", "--help", "--version"):
            has_library = any(argument.startswith("--gpu-repo-root") for argument in args)
            if not has_library and (close := difflib.get_close_matches(args[0], COMMANDS, 1)):
                ctx.fail(f"there is no command {args[0]!r}. Did you mean {close[0]}?")
            args = ["port", *args]
        # In these, it may belong to the script.
        ctx.meta["as_json"] = "--json" in args and args[0] not in ("sim", "translate")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reported(ctx.meta["as_json"]):
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tileops-port")
def main() -> None:
    """Port TileOPs operators from NVIDIA GPUs to Ascend NPUs.

    \b
        tileops-port SoftmaxFwdOp --gpu-repo-root ../TileOPs

    Porting reads the library as text. Every check imports the ported files, and so runs the
    library's code with your rights: Tier 1 after `port` and `update`, and `verify`, `prompts`,
    `lower`, `integrate` and `cache warm`.
    """
