RMSNormFwdOp:
  ref_api: "torch.nn.functional.rms_norm"
  family: normalization
  status: implemented

  signature:
    inputs:
      x: {dtype: "float32 | float16 | bfloat16"}
      weight: {dtype: "same_as(x)"}
    outputs:
      output: {dtype: "same_as(x)"}
    params:
      eps: {type: float, default: 1.0e-6}
    shape_rules:
    - "weight.shape == (x.shape[-1],)"
    - "output.shape == x.shape"

  workloads:
  - {x_shape: [192, 512], weight_shape: [512], dtypes: [float16, bfloat16], label: "prefill"}
  - {x_shape: [1, 2048], weight_shape: [2048], dtypes: [float16], label: "decode"}

  roofline:
    vars:
      elements: "product(x.shape)"
    flops: "4 * elements"
    bytes: "(2 * elements + weight.shape[0]) * elem_bytes"

  source:
    kernel: tileops/kernels/norm/rms_norm.py
    kernel_map:
      rms_norm: RMSNormKernel
    op: tileops/ops/norm/rms_norm.py
    test: tests/ops/test_rms_norm.py
    bench: benchmarks/ops/bench_rms_norm.py
