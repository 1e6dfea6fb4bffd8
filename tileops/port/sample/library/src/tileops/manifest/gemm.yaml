GemmFwdOp:
  ref_api: "torch.matmul"
  family: gemm
  status: implemented

  signature:
    inputs:
      a: {dtype: "float16 | bfloat16"}
      b: {dtype: "same_as(a)"}
    outputs:
      output: {dtype: "same_as(a)"}
    shape_rules:
    - "a.ndim == 2 and b.ndim == 2"
    - "a.shape[1] == b.shape[0]"
    - "output.shape == (a.shape[0], b.shape[1])"

  workloads:
  - {a_shape: [64, 64], b_shape: [64, 64], dtypes: [float16], label: "tiny"}
  - {a_shape: [256, 256], b_shape: [256, 256], dtypes: [float16, bfloat16], label: "square"}
  - {a_shape: [512, 64], b_shape: [64, 128], dtypes: [float16], label: "tall"}
  - {a_shape: [64, 1024], b_shape: [1024, 64], dtypes: [float16], label: "deep"}

  roofline:
    func: "tileops.perf.formulas.gemm_roofline"

  source:
    kernel: tileops/kernels/gemm/gemm.py
    kernel_map:
      gemm: GemmKernel
    op: tileops/ops/gemm/gemm.py
    test: tests/ops/test_gemm.py
    bench: benchmarks/ops/bench_gemm.py
