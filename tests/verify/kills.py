"""Kills `verify` on the stand-in chip again and again, and sees what each run had to do."""

import json
import re
import time
from dataclasses import dataclass, field

from tests.device.chip import COMMAND

_TOLD = re.compile(r"^(\w+) \d+/\d+: \[\w+\] (\w+)( \(from before\))?$", re.MULTILINE)


@dataclass
class History:
    # The stage and operator of each result that a run made, in order.
    made: list[tuple[str, str]] = field(default_factory=list)
    # Those that a later run did not have, and those that it made again.
    lost: set[tuple[str, str]] = field(default_factory=set)
    repeated: set[tuple[str, str]] = field(default_factory=set)
    kills: int = 0
    report: dict = field(default_factory=dict)


def verify_with_kills(chip, root, arguments, moments):
    """Each moment is a count of new results to wait for, and then of seconds."""
    history = History()
    for moment in [*moments, None]:
        told = ""
        with chip.start([*COMMAND, "verify", *arguments, "--json", "--project", root]) as process:
            if moment:
                for _ in range(moment[0]):
                    while (line := process.stderr.readline()) and "from before" in line:
                        told += line
                    told += line
                time.sleep(moment[1])
                process.kill()
            told += process.stderr.read()
            output = process.stdout.read()
        results = _TOLD.findall(told)
        new = [(stage, op) for stage, op, recalled in results if not recalled]
        history.repeated |= set(new) & set(history.made)
        if output:
            history.lost = set(history.made) - {(stage, op) for stage, op, _ in results}
            history.report = json.loads(output)
        history.made += new
        if output:
            return history
        history.kills += 1
    raise AssertionError(f"the last run ended with no report: {told}")
