"""Why a simulated launch fails."""

from tileops.diagnostics import Code

OUTSIDE_TILE = Code(
    "R2",
    "outside-tile",
    "A GPU kernel reads or writes past the end of an on-chip buffer. TileLang guards only global "
    "memory, and a fragment in a parallel loop.",
    "Guard the access, or enlarge the buffer.",
)
FAILED_ASSERTION = Code(
    "R3",
    "failed-assertion",
    "An `assert` in a kernel is false at run time.",
    "Check the arguments against the condition.",
)
DEADLOCK = Code(
    "R4",
    "barrier-never-completes",
    "Threads of a GPU kernel wait at a barrier, and no others are left to arrive at it.",
    "Check the barrier's arrival count, and the parity of the phase that is waited for.",
)
