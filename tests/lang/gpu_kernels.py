from tileops.frontend.facades import T
from tileops.lang.routes import tilelang


def scale(n, factor=2.0, threads=64):
    @tilelang.jit(out_idx=[1])
    def kernel(threads_arg, npt_arg):
        block = threads_arg * npt_arg

        @T.prim_func
        def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
            with T.Kernel(T.ceildiv(n, block), threads=threads_arg) as bx:
                for i in T.Parallel(block):
                    y[bx * block + i] = x[bx * block + i] * factor

        return main

    return kernel


@tilelang.jit(out_idx=[1])
def halve_and_mark(n):
    """Halves `x` in place, and returns where it is positive."""

    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), positive: T.Tensor((n,), "bool")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as bx:
            for i in T.Parallel(64):
                value = x[bx * 64 + i]
                positive[bx * 64 + i] = value > 0
                x[bx * 64 + i] = value * 0.5

    return main


@tilelang.jit(out_idx=[2])
def product(dtype="float16"):
    square = T.Tensor((16, 16), dtype)

    @T.prim_func
    def main(a: square, b: square, c: square):
        with T.Kernel(1, threads=32):
            left = T.alloc_shared((16, 16), dtype)
            right = T.alloc_shared((16, 16), dtype)
            total = T.alloc_fragment((16, 16), "float32")
            T.copy(a, left)
            T.copy(b, right)
            T.clear(total)
            T.gemm(left, right, total)
            T.copy(total, c)

    return main


@tilelang.jit(out_idx=[2])
def biased_product():
    @T.prim_func
    def main(
        a: T.Tensor((64, 16), "float16"),
        b: T.Tensor((16, 32), "float16"),
        c: T.Tensor((64, 32), "float32"),
    ):
        with T.Kernel(1, threads=32):
            left = T.alloc_shared((64, 16), "float16")
            right = T.alloc_shared((16, 32), "float16")
            total = T.alloc_fragment((64, 32), "float32")
            T.copy(a, left)
            T.copy(b, right)
            T.clear(total)
            T.gemm(left, right, total)
            for i, j in T.Parallel(64, 32):
                c[i, j] = total[i, j] + 1

    return main


@tilelang.jit(out_idx=[2])
def biased_rows(m, n):
    rows = T.Tensor((m, n), "float32")

    @T.prim_func
    def main(x: rows, bias: T.Tensor((n,), "float32"), y: rows):
        with T.Kernel(m, threads=32) as bx:
            for i in T.Parallel(n):
                y[bx, i] = x[bx, i] + bias[i]

    return main
