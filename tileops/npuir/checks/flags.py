"""Flags between pipes and between cores."""

from __future__ import annotations

from collections.abc import Iterator

from tileops import ir
from tileops.diagnostics import Diagnostic
from tileops.npuir import codes
from tileops.npuir.checks.reach import may_hold
from tileops.npuir.checks.subject import Subject, at
from tileops.npuir.table import FLAG_IDS
from tileops.npuir.units import flag_of, handed_over

_WAITS = {"wait_flag": "set_flag", "sync_block_wait": "sync_block_set"}
_SIGNALS = (*_WAITS, *_WAITS.values(), "block_barrier", "subblock_barrier")


def _forms(subject: Subject) -> Iterator[Diagnostic]:
    for op, site in subject.operations(*_SIGNALS):
        if not any(isinstance(outer, ir.Block) and outer.kind == "pipe" for outer in site.around):
            yield at(codes.NOT_IN_DIALECT, op, f"T.{op.op} belongs inside `with T.rs(pipe)`.")
        flag = flag_of(op)
        outside = [ir.call("lt", flag, FLAG_IDS.start), ir.call("ge", flag, FLAG_IDS.stop)]
        # An id that only a run can tell is left to the simulator.
        if may_hold(subject, op, outside) == "error":
            yield at(codes.NO_SUCH_FLAG, op, f"the id {ir.show(flag)} is out of range.")


def _unanswered(subject: Subject) -> Iterator[Diagnostic]:
    for wait, signal in _WAITS.items():
        signalled = {ir.as_int(flag_of(op)) for op, _ in subject.operations(signal)}
        for op, _ in subject.operations(wait):
            flag = ir.as_int(flag_of(op))
            if not signalled or None not in (flag, *signalled) and flag not in signalled:
                message = f"no T.{signal} has the id that this waits for."
                yield at(codes.NEVER_SIGNALLED, op, message)


def _missing_waits(subject: Subject) -> Iterator[Diagnostic]:
    """The two kinds of core may use different parts of a tensor, so only a run gives proof."""
    shared = set() if subject.is_developer else handed_over(subject.launch)
    waiting = set()
    for op, site in subject.operations("sync_block_wait", "copy", "load_nd2nz") if shared else ():
        scopes = [s for s in site.around if isinstance(s, ir.Block) and s.kind == "core"]
        for core in (scope.attributes["name"] for scope in scopes):
            if op.op == "sync_block_wait":
                waiting.add(core)
            elif core not in waiting and (tensor := op.operands[0].buffer) in shared:  # type: ignore[union-attr]
                others = (s.statement for s in subject.sites if isinstance(s.statement, ir.Block))
                theirs = [s for s in others if s.kind == "core" and s.attributes["name"] != core]
                if tensor in ir.written_buffers(theirs):
                    message = (
                        f"this reads {tensor.name} before any wait for the core that writes it."
                    )
                    yield at(codes.RACE, op, message, "warning")


CHECKS = (_forms, _unanswered, _missing_waits)
