# Operators that compute each element on its own.

ReluFwdOp:
  ref_api: "torch.relu"
  family: elementwise
  status: implemented

  signature:
    inputs:
      input: {dtype: "float32 | float16 | bfloat16"}
    outputs:
      output: {dtype: "same_as(input)"}
    shape_rules:
    - "output.shape == input.shape"

  workloads:
  - {input_shape: [128, 1024], dtypes: [float16, bfloat16], label: "hidden"}
  - {input_shape: [2, 24, 14, 14], dtypes: [float32], label: "feature-map"}

  roofline:
    vars:
      elements: "product(input.shape)"
    flops: "elements"
    bytes: "2 * elements * elem_bytes"

  source:
    kernel: tileops/kernels/elementwise/activations.py
    kernel_map:
      relu: ReluFwdKernel
    op: tileops/ops/elementwise/activations.py
    test: tests/ops/test_elementwise.py
    bench: benchmarks/ops/bench_elementwise.py

SigmoidFwdOp:
  ref_api: "torch.sigmoid"
  family: elementwise
  status: implemented

  signature:
    inputs:
      input: {dtype: "float32 | float16 | bfloat16"}
    outputs:
      output: {dtype: "same_as(input)"}
    shape_rules:
    - "output.shape == input.shape"

  workloads:
  - {input_shape: [128, 1024], dtypes: [float16, bfloat16], label: "hidden"}
  - {input_shape: [2, 24, 14, 14], dtypes: [float32], label: "feature-map"}

  roofline:
    vars:
      elements: "product(input.shape)"
    flops: "4 * elements"
    bytes: "2 * elements * elem_bytes"

  source:
    kernel: tileops/kernels/elementwise/activations.py
    kernel_map:
      sigmoid: SigmoidFwdKernel
    op: tileops/ops/elementwise/activations.py
    test: tests/ops/test_elementwise.py
    bench: benchmarks/ops/bench_elementwise.py

AddFwdOp:
  ref_api: "torch.add"
  family: elementwise
  status: implemented

  signature:
    inputs:
      input: {dtype: "float32 | float16 | bfloat16"}
      other: {dtype: "same_as(input)"}
    outputs:
      output: {dtype: "same_as(input)"}
    shape_rules:
    - "output.shape == broadcast_shapes(input.shape, other.shape)"

  workloads:
  - {input_shape: [128, 1024], other_shape: [128, 1024], dtypes: [float16], label: "residual"}
  - {input_shape: [128, 1024], other_shape: [1024], dtypes: [float32], label: "per-column"}

  roofline:
    func: "tileops.perf.formulas.broadcast_roofline"

  source:
    kernel: tileops/kernels/elementwise/arithmetic.py
    kernel_map:
      add: AddFwdKernel
    op: tileops/ops/elementwise/arithmetic.py
    test: tests/ops/test_elementwise.py
    bench: benchmarks/ops/bench_elementwise.py

MulFwdOp:
  ref_api: "torch.mul"
  family: elementwise
  status: implemented

  signature:
    inputs:
      input: {dtype: "float32 | float16 | bfloat16"}
      other: {dtype: "same_as(input)"}
    outputs:
      output: {dtype: "same_as(input)"}
    shape_rules:
    - "output.shape == broadcast_shapes(input.shape, other.shape)"

  workloads:
  - {input_shape: [128, 1024], other_shape: [128, 1024], dtypes: [float16], label: "residual"}
  - {input_shape: [128, 1024], other_shape: [1024], dtypes: [float32], label: "per-column"}

  roofline:
    func: "tileops.perf.formulas.broadcast_roofline"

  source:
    kernel: tileops/kernels/elementwise/arithmetic.py
    kernel_map:
      mul: MulFwdKernel
    op: tileops/ops/elementwise/arithmetic.py
    test: tests/ops/test_elementwise.py
    bench: benchmarks/ops/bench_elementwise.py

LerpTensorFwdOp:
  ref_api: "torch.lerp"
  family: elementwise
  status: implemented

  signature:
    inputs:
      input: {dtype: "float32 | float16 | bfloat16"}
      end: {dtype: "same_as(input)"}
      weight: {dtype: "same_as(input)"}
    outputs:
      output: {dtype: "same_as(input)"}
    shape_rules:
    - "end.shape == input.shape"
    - "weight.shape == input.shape"
    - "output.shape == input.shape"

  workloads:
  - input_shape: [128, 1024]
    end_shape: [128, 1024]
    weight_shape: [128, 1024]
    dtypes: [float16, float32]
    label: "blend"

  roofline:
    vars:
      elements: "product(input.shape)"
    flops: "3 * elements"
    bytes: "4 * elements * elem_bytes"

  source:
    kernel: tileops/kernels/elementwise/arithmetic.py
    kernel_map:
      lerp_tensor: LerpTensorFwdKernel
    op: tileops/ops/elementwise/arithmetic.py
    test: tests/ops/test_elementwise.py
    bench: benchmarks/ops/bench_elementwise.py
