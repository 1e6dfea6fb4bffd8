"""What can keep an operator out of a host, or is worth saying when one is added."""

from tileops.diagnostics import Code

HOST_HAS_IT = Code(
    "P15",
    "host-has-operator",
    "The host has an operator of this name, and a host's own code is never replaced.",
    "To compare the two, port it into a new folder with --project.",
)
NO_PLACE = Code(
    "P16",
    "no-place-in-host",
    "An operator's files take its short name or, if the host uses that, a longer one. The host "
    "has a file in the way of each, or in the place of a helper.",
    "Move the host's file. If tileops-port wrote it, restore `.tileops-port`, which shows that.",
)
NEEDS_US = Code(
    "P17",
    "needs-tileops-port",
    "Nothing in a host may import tileops-port, and this operator's files would.",
    "Port it into a project of its own, with --project.",
)
HOSTS_OWN = Code(
    "P18",
    "hosts-own-definition",
    "The host's base modules define this name, so the operator uses the host's. If the GPU "
    "library's class has more members, they go in a subclass, in a new file.",
    severity="note",
)
NOT_INSTALLED = Code(
    "P19",
    "kernel-not-installed",
    "An installed kernel is found by the values that its GPU function depends on. One of these "
    "could not be told from another, so a file for it might be run for the wrong call.",
    "Start from the file that `lower` wrote, and import it in the operator's wrapper.",
    severity="warning",
)
