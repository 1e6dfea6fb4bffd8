"""Manifest entries for the tests of this folder, in both languages."""

import yaml

from tileops.port.manifest import Manifest

UNTYPED = """\
# A file's own comment.

# About the norm.
ScaleNormFwdOp:
  ref_api: "torch.nn.functional.rms_norm"
  family: norm
  status: implemented

  signature:
    inputs:
      x: {dtype: "float16 | bfloat16"}   # rows
      weight: {dtype: "same_as(x)"}
    outputs:
      output: {dtype: "same_as(x)"}
    params:
      # The trailing axes.
      normalized_shape: {type: "list[int]"}
    shape_rules:
      - "tuple(x.shape[-len(normalized_shape):]) == tuple(normalized_shape)"
      - "weight.shape == tuple(normalized_shape)"
      - "output.shape == x.shape"

  workloads:
    # A prefill.
    - {x_shape: [2048, 7168], normalized_shape: [7168], dtypes: [float16], label: "big"}

  roofline:
    # Four a value.
    flops: "4 * x.numel()"
    bytes: "2 * x.numel() * elem_bytes"

  source:
    kernel: [tileops/kernels/a.py, tileops/kernels/b.py]
    kernel_map:
      norm: FastKernel | SlowKernel
    op: tileops/ops/norm.py
    bench_manifest_driven: true

# About the next one.
PackedFwdOp:
  ref_api: none
  family: attention
  signature:
    inputs:
      q: {dtype: float16}
  workloads:
  - {tokens: 8192, batch: 4, length: 2048, width: 4096, dtypes: [float16], label: a}
  - {tokens: 49152, batch: 6, length: 8192, width: 1024, dtypes: [float16], label: b}
  roofline: {func: tileops.perf.formulas.packed}
"""

TYPED = """\
GroupedFwdOp:
  ref_api: somelib.grouped
  family: attention
  signature:
    forall: {B: Dim, L: Dim, H: Dim, G: Dim, D: Dim, T: "DType[float16 | bfloat16 | int8]",
             lengths: "Seq[Int]"}
    params:
      chunk: {type: int, default: 16}
      flip: {type: bool, default: false}
    types:
      Keys:
        params: {f: Bool, R: Dim, C: Dim}
        match: f
        cases:
        - {when: false, is: "[R, C]"}
        - {when: true, is: "[C, R]"}
    inputs:
      q: {dtype: T, shape: "[L, H, 2 * D]"}
      k: {dtype: T, shape: "Keys[flip, L, G * D]"}
      offsets: {dtype: int32, shape: "[B + 1]", values: "prefix_sum(lengths)",
                requires: ["prefix_offsets(L)"]}
      scale: {dtype: float32, shape: "[G]", optional: true}
    outputs:
      o: {dtype: T, shape: "[chunks, H]"}
    let:
      chunks: "L // chunk"
    shape_rules:
    - "H % G == 0 and H // G % 4 == 0"
    - "L % chunk == 0"
    - "(T == 'int8') == present(scale)"
  workloads:
  - {L: 8192, H: 64, G: 8, D: 64, lengths: "repeat(1024, 8)", dtype_cases: [{T: float16}], label: a}
  roofline: {flops: "L * H * D"}

LogFwdOp:
  ref_api: torch.log
  family: elementwise
  signature:
    forall: {S: Shape, T: "DType[float16 | bfloat16 | float32 | float64]"}
    inputs:
      input: {dtype: T, shape: "[*S]"}
    outputs:
      output: {dtype: T, shape: "[*S]"}
  workloads:
  - {S: [4096, 4096], dtype_cases: [{T: float16}], label: square}
  - {S: [8, 64, 4096], dtype_cases: [{T: bfloat16}], label: batched}
  roofline: {flops: "prod(S)"}
"""


def read(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.yaml").write_bytes(text.encode())
    return Manifest(folder, folder)


def loaded(text):
    return yaml.load(text, yaml.CSafeLoader)


def as_op(function):
    return lambda **_: function
