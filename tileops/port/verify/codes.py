"""What verification can find."""

from __future__ import annotations

from tileops.diagnostics import Code

_RESTORE = "Undo the edit that caused it, or port the operator again."

IMPORT_FAILS = Code(
    "V2",
    "import-fails",
    "The kernel class, the op class and `{OpName}Workload` must import from the places that "
    "the port gave them, and the workload must have a `gen_inputs`.",
    _RESTORE,
)
LINT_FAILS = Code(
    "V3",
    "lint-fails",
    "An operator's files must pass `ruff check` under the project's settings, with pyflakes' "
    "rules on.",
    "Fix the line, or run `ruff check --fix` on the file.",
)
BAD_MANIFEST_ENTRY = Code(
    "V4",
    "bad-manifest-entry",
    "The project's manifest must load, and must give the operator at least 4 workloads.",
    "Fix the operator's entry under tileops/manifest/.",
)
COLLECTION_FAILS = Code(
    "V5",
    "collection-fails",
    "pytest must collect at least one case from the operator's test file, and one from its "
    "benchmark file.",
    "Run `python -m pytest --collect-only` on the file to see the whole error.",
)
MISSING_HELPER = Code(
    "V6",
    "missing-helper",
    "The extracted file must stand alone: it defines every kernel function, and every name "
    "that they use is local, built in, defined in the file or imported. It calls no function "
    "that it imports from the project.",
    "Port the operator again, or copy the definition into the extracted file.",
)
NO_ROOFLINE = Code(
    "V7",
    "no-roofline",
    "The op class must have an `eval_roofline` of its own or one built from its manifest entry. "
    "The base class hides a failure to build it until a benchmark asks.",
    "Check the entry's `roofline` and `status`, and that its key is the class's name.",
)
CRASH = Code(
    "V8",
    "crash",
    "Each operator is checked in a process of its own, and that process died.",
    "Run the case alone with pytest. A kill by signal 9 usually means too little memory.",
)
HANG = Code(
    "V9",
    "hang",
    "One step, such as a test case, ran past the time limit, so its process was stopped.",
    "Look for a loop or a wait that never ends, or raise --timeout.",
)
CASE_FAILS = Code(
    "V10",
    "case-fails",
    "A test or benchmark case failed.",
    "Run the case with pytest, with TILEOPS_DEVICE and TILEOPS_KERNELS set, for the traceback.",
)
NOTHING_RAN = Code(
    "V11",
    "nothing-ran",
    "A pass needs at least one passing case that launched a kernel. Skipped cases, and cases "
    "that only check arguments, show nothing about the numbers.",
    "Give the operator a test that can run on this device.",
)
TOLERANCE = Code(
    "V12",
    "outside-tolerance",
    "The kernel's result differs from the reference by more than the test allows. In fp16 and "
    "bf16 the usual cause is a kernel that computes in the input dtype, while the reference "
    "computes in fp32.",
    "Cast inputs to fp32, compute, and cast back once. Do not loosen the tolerance.",
)
SELECT_SHAPES = Code(
    "V13",
    "vsel-shape-mismatch",
    "npuir's select wants operands of one shape. A kernel that pads N and masks the edge with "
    "`T.if_then_else` gives it a narrower one.",
    "Work on the unpadded N, or choose a `tile_n` that divides N.",
)
SEVERAL_INPUTS = Code(
    "V14",
    "multi-input-workloads",
    "`workloads_to_params` serves operators with exactly one tensor input.",
    "Build the benchmark's parameters from `load_workloads` instead.",
)
LOWERING_ONLY = Code(
    "V15",
    "no-independent-reference",
    "The operator's tests compare the lowered kernel with the original one. That checks the "
    "lowering, and says nothing about whether the original is right.",
    "Add a test against a PyTorch reference.",
    severity="note",
)
NO_BENCHMARK = Code(
    "V16",
    "no-benchmark-ran",
    "Every benchmark case was skipped, so the operator has no figures from this run.",
    severity="warning",
)
NO_BASELINE = Code(
    "V18",
    "baseline-skipped",
    "A benchmark compares the operator with a third-party library, which is not installed.",
    severity="note",
)
HIDDEN_PROJECT = Code(
    "V19",
    "project-hidden",
    "A project's `tileops` folder is part of a namespace package. Python prefers any `tileops` "
    "with an `__init__.py`, such as an installed TileOPs, and then sees none of the project.",
    "Uninstall that package, take it off PYTHONPATH, or use an environment without it.",
)
NOT_IN_A_HOST = Code(
    "V26",
    "not-in-a-host",
    "A host runs on its own device layer. There, Tier 2 and `integrate` use the simulator only.",
    "On a device, run the host's tests with pytest.",
)
HOSTS_DIALECT = Code(
    "V33",
    "host-takes-npuir",
    "A host is a project for TileLang's npuir fork, which an Ascend 950 does not take.",
    "Port the operator to an empty folder.",
)
BROKEN_TORCH = Code(
    "V20",
    "torch-does-not-import",
    "torch loads torch-npu by itself, and torch-npu needs CANN's libraries. So where they are "
    "missing, `import torch` fails.",
    "Install CANN and source its set_env.sh. With no NPU, run `pip uninstall torch-npu`, or set "
    "TORCH_DEVICE_BACKEND_AUTOLOAD=0.",
)
NOTHING_TO_PROFILE = Code(
    "V21",
    "nothing-to-profile",
    "msprof times the kernels of benchmarks that run on an NPU.",
    "Leave out --msprof, or run the benchmarks with --device npu.",
)
STILL_FAILING = Code(
    "V22",
    "earlier-failure-stands",
    "A recorded failure stands until its files change, or until the stage that failed passes.",
    "Run `verify` again with that stage.",
    severity="warning",
)
DIFFERS = Code(
    "V23",
    "differs-from-original",
    "Tier 2 runs the operator at ragged shapes and on hard values, beside the GPU original: the "
    "operator as it was ported, on its own kernels, in the simulator. The results differ by more "
    "than rounding explains, and no torch reference sides with the new one.",
    "Correct the kernel or your edit. If you meant to change what the operator computes, "
    "pass --no-compare.",
)
LIBRARY_FAULT = Code(
    "V24",
    "library-fault",
    "The GPU library's own kernel disagrees with torch here, and the port is faithful to it.",
    "Report it to the library. If it matters to you, correct the formula in the project.",
    severity="warning",
)
NOT_COMPARED = Code(
    "V25",
    "not-compared",
    "No call of the operator could be compared with the GPU original, so nothing is known of the "
    "shapes and values that its tests leave out.",
    severity="warning",
)
MISMATCHED = Code(
    "V27",
    "torch-npu-mismatch",
    "Each release of torch-npu is built against the torch of the same number.",
    "Install the two in one version.",
)
UNTRIED = Code(
    "V28",
    "untried-versions",
    "The fork's guide and its image pair CANN 8.5 with torch-npu 2.6.0 or 2.7.1. Others may work. "
    "CANN 9.0.0's compiler has crashed on some kernels with a matrix product.",
    "If kernels fail to build, take CANN 8.5 with torch and torch-npu 2.7.1.",
    severity="warning",
)
CARD_SILENT = Code(
    "V29",
    "card-does-not-answer",
    "Before each operator or probe, torch adds up a small tensor on the card. If that fails or "
    "hangs, every later result would be false, so the run stops. It never resets a card, which "
    "may be somebody else's too.",
    "Look at it with `npu-smi info`. Once it answers, or with ASCEND_RT_VISIBLE_DEVICES set to "
    "another card, run the same command again.",
)
NEEDS_AN_NPU = Code(
    "V30",
    "needs-an-npu",
    "`probe` asks an Ascend NPU, or checks itself in the simulator.",
    "Pass --device npu or --device sim.",
)
NO_RIGHT_SCHEDULE = Code(
    "V32",
    "no-right-schedule",
    "`tune` holds each schedule's results on the device to the GPU original's in the simulator. "
    "None of this kernel's agreed, so nothing was stored for it.",
    "Run `verify --tier 2 --device npu` on the operator, and send us the bundle.",
)
