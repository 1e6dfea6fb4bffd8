# Reductions along one axis.

SoftmaxFwdOp:
  ref_api: "torch.nn.functional.softmax"
  family: reduction
  status: implemented

  signature:
    inputs:
      x: {dtype: "float32 | float16 | bfloat16"}
    outputs:
      output: {dtype: "same_as(x)"}
    params:
      dim: {type: int, default: -1}
    shape_rules:
    - "-x.ndim <= dim < x.ndim"
    - "output.shape == x.shape"

  workloads:
  - {x_shape: [8, 256], dtypes: [float16], label: "tiny"}
  - {x_shape: [4, 48, 512], dtypes: [float16, bfloat16], label: "scores"}
  - {x_shape: [96, 1000], dtypes: [float32], label: "classes"}
    # Longer than one tile.
  - {x_shape: [8, 8192], dtypes: [float16], label: "vocabulary"}

  roofline:
    vars:
      elements: "product(x.shape)"
    # Maximum, difference, exponential, sum and quotient.
    flops: "5 * elements"
    bytes: "2 * elements * elem_bytes"

  source:
    kernel: tileops/kernels/reduction/softmax.py
    kernel_map:
      softmax_fwd: SoftmaxKernel
    op: tileops/ops/reduction/softmax.py
    test: tests/ops/test_softmax.py
    bench: benchmarks/ops/bench_softmax.py
