"""The diagnostics of `translate`."""

from tileops.diagnostics import Code

SCRIPT_FAILED = Code(
    "X1",
    "script-failed",
    "The script raised an error, or ended with a status other than 0. One of its own checks may "
    "have failed, or it needs something that a CPU cannot stand in for.",
    "Its own output is above. A kernel that is `ok` agrees with its GPU original.",
)
MISSING_PACKAGE = Code(
    "X2",
    "script-needs-package",
    "The script imports a package that is not installed. Only TileLang's are stood in for.",
    "Install it, or take out the part of the script that uses it.",
)
NO_KERNEL = Code(
    "X3",
    "nothing-launched",
    "Only a launch gives a kernel its sizes and its data, so one that is merely compiled is not "
    "translated.",
    "Give the script the arguments that make it call its kernels.",
)
DIFFERS = Code(
    "X4",
    "differs-from-original",
    "On the same inputs, the lowered kernel and the simulated GPU kernel write different values, "
    "by more than rounding explains.",
    "Do not use the file. docs/lowering.md lists what lowering takes on trust.",
)
NOT_COMPARED = Code(
    "X5",
    "not-compared",
    "The GPU original gives no result to compare with, so only the script's checks judge the "
    "lowered kernel.",
    severity="warning",
)
UNFINISHED = Code(
    "X6",
    "launch-unfinished",
    "The process ended while this kernel was being lowered or simulated.",
    "The simulator needs far more time and memory than a GPU. Try smaller sizes.",
)
FOREIGN_FILE = Code(
    "X7",
    "file-is-yours",
    "A file that `translate` would write exists, and is not one that it wrote and no one changed.",
    "Move the file, or choose another folder with --out.",
)
