"""What can go wrong, or is worth saying, when a project is written or updated."""

from tileops.diagnostics import Code

FOREIGN_FOLDER = Code(
    "J3",
    "foreign-folder",
    "A port is written into an existing project, an NPU project that has a `tileops/device.py`, a "
    "checkout of tileops-port, or a folder that is empty but for version control, virtual "
    "environments and skills. Never into a GPU library.",
    "Pass --project with a new folder.",
)
OTHER_REVISION = Code(
    "J5",
    "other-revision",
    "Operators share base classes whose API changes between revisions of the GPU library, so a "
    "project holds one revision only.",
    "Move the whole project first with `tileops-port update --gpu-repo-root DIR`.",
)
CLASH = Code(
    "J6",
    "clashing-operators",
    "Two operators cannot own the same file, or give different text for the same shared entry.",
    "Port one of them with another --family, or into another project.",
)
CONFLICT = Code(
    "J8",
    "merge-conflict",
    "You and the new port changed the same lines, or two merged branches did. Both versions are "
    "in the file, between conflict markers.",
    "Keep the lines that you want, and delete the markers.",
)
NOT_OURS = Code(
    "J9",
    "existing-file-kept",
    "A file that was there before the port needed it is yours, and is never replaced.",
    "To get the generated file instead, move yours away and port again.",
    severity="warning",
)
STAYS_DELETED = Code(
    "J10",
    "deleted-file",
    "A generated file that you deleted is not written again.",
    "To get it back, run `tileops-port update --restore --gpu-repo-root DIR`.",
    severity="note",
)
ORPHAN = Code(
    "J11",
    "edited-file-kept",
    "A file that is no longer generated is deleted, unless you have edited it or it is a link.",
    "Move your changes to where they now belong, and delete the file.",
    severity="warning",
)
REMOVED = Code(
    "J12",
    "operator-removed",
    "The new revision does not implement this operator, or you dropped it. Its "
    "generated files are gone; those that you edited or added are kept.",
    severity="warning",
)
RENAMED = Code(
    "J13",
    "operator-renamed",
    "The new revision has this operator under another name. Your edits move with its files.",
    "Use the new name in your own code.",
    severity="warning",
)
HOLDS_BACK = Code(
    "J15",
    "operator-holds-update-back",
    "The new revision has an operator of this project, but it cannot be ported. The project "
    "holds one revision only, so the update stops rather than delete the operator unasked.",
    "Fix the GPU library, or pass --drop with the operator's name to update without it.",
)
CANNOT_MERGE = Code(
    "J14",
    "cannot-merge",
    "A file that both you and the port have changed is merged by `git merge-file`. The project "
    "need not be a git repository.",
    "Install git, and check that the file is text.",
)
DAMAGED_RUN = Code(
    "J17",
    "damaged-unfinished-run",
    "An interrupted run is finished from the files that it staged, unless they have changed.",
    "Delete `.tileops-port/pending`, and run the interrupted command again.",
)
UNSETTLED = Code(
    "J19",
    "unsettled-merge",
    "One of two merged branches dropped an operator, whose entries the other may have kept.",
    "Run `tileops-port update --gpu-repo-root DIR` first.",
)
