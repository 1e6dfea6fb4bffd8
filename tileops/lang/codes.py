"""What can go wrong in choosing, launching or integrating a kernel."""

from tileops.diagnostics import Code

BAD_CHOICE = Code(
    "I1",
    "kernels-cannot-run-here",
    "TILEOPS_KERNELS is `original` or `lowered`. Original kernels run on CUDA or in the simulator; "
    "lowered and integrated ones on an NPU or in the simulator. Neither stands in for the other.",
    "Unset TILEOPS_KERNELS, or set TILEOPS_DEVICE=sim.",
)
BAD_LIMIT = Code(
    "I13",
    "bad-cache-limit",
    "TILEOPS_CACHE_MB is the size, in megabytes, past which the cache loses its oldest files.",
    "Set it to a number that is not negative, or unset it.",
)
NO_TILELANG = Code(
    "I2",
    "tilelang-missing",
    "A device needs a real TileLang: the npuir fork on an Ascend 910, and the mainline release on "
    "an Ascend 950 or on CUDA.",
    "Run `tileops-port doctor`, or set TILEOPS_DEVICE=sim.",
)
BROKEN_INDEX = Code(
    "I3",
    "broken-index",
    "`integrated.json` lists an operator's integrated kernels, and `integrate` writes it.",
    "Restore the file, or delete it and integrate the kernels again.",
)
BAD_KERNEL_FILE = Code(
    "I4",
    "bad-kernel-file",
    "A kernel file is Python that defines, under its own name, one of the functions that were "
    "extracted for the operator. `tileops-port prompts OP` names them. A file that `lower` wrote "
    "says instead, in `SERVES`, which calls of which function it is for.",
    "Fix the file, choose among several functions with --function, or run `lower` again.",
)
SIGNATURE_DIFFERS = Code(
    "I5",
    "signature-differs",
    "An integrated function is called as the GPU function was, with arguments matched by name. It "
    "may drop parameters of the thread model, take their product as `block_size`, and add "
    "parameters that have defaults. Its kernel takes and returns the same tensors, in order, "
    "and writes no input that the GPU kernel leaves alone.",
    "Restore the GPU function's parameter names and order, and write only what it writes.",
)
TESTS_FAIL = Code(
    "I6",
    "kernel-not-shown-right",
    "A kernel is integrated only if the operator's tests pass with it, and at least one runs it.",
    "Fix the kernel and integrate it again. The project is unchanged.",
)
ORIGINAL_CHANGED = Code(
    "I7",
    "original-changed",
    "The GPU function that an integrated kernel was written from, or a helper that it uses, has "
    "changed or gone. The integrated kernel is kept.",
    "Review the kernel and integrate it again, or go back with `integrate OP --undo`.",
    severity="warning",
)
NO_WORKLOAD = Code(
    "I8",
    "workload-reaches-no-kernel",
    "Kernels are specialised by running the operator's benchmark file up to its first call of the "
    "operator in each case, without computing anything. This workload did not get that far, and "
    "its row does not say enough to build it from the signature.",
    "Run the benchmark file with pytest to see the whole error.",
)
CACHE_UNWRITABLE = Code(
    "I9",
    "cannot-write-kernel",
    "A lowered kernel is written to the cache and run from there, since TileLang reads a kernel's "
    "source from its file.",
    "Set TILEOPS_CACHE_DIR, or --out for `lower`, to a folder that you can write to.",
)
EDITED = Code(
    "I10",
    "kernel-file-edited",
    "A kernel file that you wrote or changed is never overwritten or deleted.",
    "Move the file away if you want it replaced.",
)
NOT_INTEGRATED = Code(
    "I11",
    "nothing-to-undo",
    "`integrate --undo` takes out kernels that `integrate` installed.",
    "`tileops-port list` shows which operators have one.",
)
INTERNAL = Code(
    "I12",
    "internal-error",
    "Lowering or judging this kernel raised an error that is a fault of tileops-port. The "
    "operator's other kernels were still handled.",
    "Report it with the operator and the workload. `integrate` can install a kernel meanwhile.",
)
UNUSABLE_TUNING = Code(
    "I20",
    "unusable-tuning",
    "A schedule that `tune` stored holds for one kernel's text, one chip and one toolchain. One "
    "that is stale or damaged is never used: the cost model's choice runs in its place.",
    "Run `tileops-port tune` again, and delete the file if it is still there.",
    severity="warning",
)
