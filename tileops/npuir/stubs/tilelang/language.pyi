# Generated from the dialect table by `python -m tileops.npuir.reference`.
# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

class Buffer:
    """A tensor or a tile. Indexing gives an element, and slicing a region."""

    shape: list[int]
    dtype: str

    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: Scalar) -> None: ...

class Region: ...

class Value:
    """A traced scalar."""

    dtype: str

Tile: TypeAlias = Buffer | Region
OutputTile: TypeAlias = Tile
Scalar: TypeAlias = Value | int | float

def alloc_shared(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_fragment(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_local(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_ub(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_L1(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_L0A(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_L0B(shape: int | Sequence[int], dtype: str) -> Buffer: ...
def alloc_L0C(shape: int | Sequence[int], dtype: str) -> Buffer: ...

def vadd(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A + B."""

npuir_add = vadd

def vsub(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A - B."""

npuir_sub = vsub

def vmul(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A * B."""

npuir_mul = vmul

def vdiv(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A / B. Integers truncate."""

npuir_div = vdiv

def vmax(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = the larger of A and B; NaN if either is."""

npuir_max = vmax

def vmin(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = the smaller of A and B; NaN if either is."""

npuir_min = vmin

def vpow(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A to the power B."""

npuir_pow = vpow

def vand(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A & B, on the bits of floats too."""

npuir_and = vand

def vor(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A | B, on the bits of floats too."""

npuir_or = vor

def vxor(A: Tile, B: Tile, C: OutputTile) -> None:
    """C = A ^ B. B cannot be a scalar."""

npuir_xor = vxor

def vshl(A: Tile, B: Tile | Scalar, C: OutputTile) -> None:
    """C = A << B."""

npuir_shl = vshl

def vshr(A: Tile, B: Tile | Scalar, C: OutputTile, round: bool = True) -> None:
    """C = A >> B, keeping the sign. A scalar B must be a traced value."""

npuir_shr = vshr

def vcmp(A: Tile, B: Tile | Scalar, C: OutputTile, cmp_mod: Literal["eq", "ne", "lt", "le", "gt", "ge"]) -> None:
    """C = whether A compares so with B, as bool. Every mode, `ne` too, is false for NaN. A scalar B must be a traced value."""

npuir_cmp = vcmp

def vselect(Cond: Tile, A: Tile, B: Tile, Out: OutputTile) -> None:
    """Out = A where Cond, else B. All four have one shape."""

npuir_select = vselect

def vexp(A: Tile, B: OutputTile) -> None:
    """B = exp(A)."""

npuir_exp = vexp

def vln(A: Tile, B: OutputTile) -> None:
    """B = log(A)."""

npuir_ln = vln

def vsqrt(A: Tile, B: OutputTile) -> None:
    """B = sqrt(A)."""

npuir_sqrt = vsqrt

def vrsqrt(A: Tile, B: OutputTile) -> None:
    """B = 1 / sqrt(A), with a relative error of up to 2.9e-3."""

npuir_rsqrt = vrsqrt

def vrec(A: Tile, B: OutputTile) -> None:
    """B = 1 / A."""

npuir_rec = vrec

def vabs(A: Tile, B: OutputTile) -> None:
    """B = |A|."""

npuir_abs = vabs

def vrelu(A: Tile, B: OutputTile) -> None:
    """B = max(A, 0)."""

npuir_relu = vrelu

def vnot(A: Tile, B: OutputTile) -> None:
    """B = ~A, on the bits of floats too."""

npuir_not = vnot

def vsigmoid(A: Tile, B: OutputTile) -> None:
    """B = 1 / (1 + exp(-A)), rounded at each step."""

npuir_sigmoid = vsigmoid

def vexp2(A: Tile, B: OutputTile, Tmp: OutputTile) -> None:
    """Tmp = A * log(2), then B = exp(Tmp)."""

npuir_exp2 = vexp2

def vlog2(A: Tile, B: OutputTile, Tmp: OutputTile) -> None:
    """Tmp = log(A), then B = Tmp / log(2)."""

npuir_log2 = vlog2

def vclamp(src: Tile, dst: OutputTile, min_val: Tile | Scalar, max_val: Tile | Scalar) -> None:
    """dst = min(max(src, min_val), max_val)."""

npuir_clamp = vclamp

def vsin(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """Four Taylor terms with no range reduction: off by 0.05 at 3."""

npuir_vsin = vsin

def vcos(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """Four Taylor terms with no range reduction: off by 0.15 at 3."""

npuir_vcos = vcos

def verf(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """Four Taylor terms: off by 4e-3 at 1 and by 1.6 at 2."""

npuir_verf = verf

def vtanh(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """(exp(2x) - 1) / (exp(2x) + 1), which is NaN above 44 in float32. Expert mode takes four Taylor terms."""

npuir_vtanh = vtanh

def vcast(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None, round_mode: Literal["rint", "round", "floor", "ceil", "trunc", "odd"] = "rint") -> None:
    """dst = src in dst's dtype, rounded by the mode; integers saturate. From float32 to float32 it rounds to a whole number."""

npuir_cast = vcast

def vbrc(src: Tile | Scalar, dst: OutputTile) -> None:
    """Repeat a traced scalar, or the axes of length 1 of a tile of dst's rank."""

npuir_brc = vbrc

def fill(buffer: OutputTile, value: Scalar) -> None:
    """Set every element to a traced scalar. A Python number is refused."""

npuir_fill = fill

def clear(buffer: OutputTile) -> None:
    """Set every element to 0."""

npuir_clear = clear

def arange(dst: OutputTile, strides: Sequence[Scalar], offset: Scalar = 0) -> None:
    """dst[i, j, ...] = offset + i * strides[0] + j * strides[1] + ..."""

npuir_arange = arange

def reduce(src: Tile, dst: OutputTile, dims: int | Sequence[int], reduce_mode: Literal["sum", "prod", "max", "min", "any", "all", "xori", "ori", "abssum", "absmax"], size: Sequence[Scalar] | None = None, clear: bool = True) -> None:
    """Reduce over `dims`, which dst keeps with length 1. `clear=False` merges into dst."""

npuir_reduce = reduce

def reduce_sum(buffer: Tile, out: OutputTile, dim: int = -1, size: Sequence[Scalar] | None = None, clear: bool = True) -> None:
    """Sum along `dim`."""

def reduce_max(buffer: Tile, out: OutputTile, dim: int = -1, size: Sequence[Scalar] | None = None, clear: bool = True) -> None:
    """Maximum along `dim`."""

def reduce_min(buffer: Tile, out: OutputTile, dim: int = -1, size: Sequence[Scalar] | None = None, clear: bool = True) -> None:
    """Minimum along `dim`."""

def reduce_abssum(buffer: Tile, out: OutputTile, dim: int = -1) -> None:
    """Overwrite `buffer` with its absolute value, then sum it."""

def reduce_absmax(buffer: Tile, out: OutputTile, dim: int = -1, clear: bool = True) -> None:
    """Overwrite `buffer` with its absolute value, then take its maximum."""

def cumsum(src: Tile, dst: OutputTile | None = None, dim: int = 0, reverse: bool = False) -> None:
    """Running sum over a whole buffer, rounded at each step. `reverse=True` is refused."""

npuir_cumsum = cumsum

def copy(src: Tile, dst: OutputTile, coalesced_width: int | None = None, size: Sequence[Scalar] | None = None) -> None:
    """Copy a region, with no clipping at a tensor's edge. Differing dtypes round to nearest even. A start point takes its extents from the other side."""

def atomic_add(dst: OutputTile, src: Tile, size: Sequence[Scalar] | None = None) -> None:
    """Add a tile into global memory."""

npuir_atomic_add = atomic_add
atomic_addx4 = atomic_add
npuir_atomic_addx4 = atomic_add

def load_nd2nz(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """Load a gemm operand into L1."""

npuir_load_nd2nz = load_nd2nz

def store_nz2nd(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None) -> None:
    """Store a gemm operand from L1."""

npuir_store_nz2nd = store_nz2nd

def store_fixpipe(src: Tile, dst: OutputTile, size: Sequence[Scalar] | None = None, enable_nz2nd: bool = False, channel_split: bool = False, pre_relu_mode: Literal["", "relu"] = "") -> None:
    """Store a gemm accumulator, narrowing it to dst's dtype."""

npuir_store_fixpipe = store_fixpipe

def reshape(src: Tile, dst: OutputTile) -> None:
    """dst = src's elements in dst's shape."""

npuir_reshape = reshape

def transpose(src: Tile, dst: OutputTile, permutation: int | Sequence[int], size: Sequence[Scalar] | None = None) -> None:
    """dst = src with its axes permuted."""

npuir_transpose = transpose

def flip(src: Tile, dst: OutputTile, axis: int, size: Sequence[Scalar] | None = None) -> None:
    """dst = src reversed along `axis`."""

npuir_flip = flip

def gather(src: Tile, dst: OutputTile, indices: Tile, size: Sequence[Scalar] | None = None) -> None:
    """dst[..., j] = src[..., indices[..., j]]."""

npuir_gather = gather

def concat(*args: Tile | int, size: Sequence[Scalar] | None = None) -> None:
    """`(*sources, dst, axis)`: join the sources along the axis."""

npuir_concat = concat

def pad(src: Tile, dst: OutputTile, pad_value: Scalar, low: Sequence[Scalar], high: Sequence[Scalar], size: Sequence[Scalar] | None = None) -> None:
    """dst = src with `pad_value` before and after it along one axis."""

npuir_pad = pad

def interleave(*args: Tile | int, channel_nums: int = 2, size: Sequence[Scalar] | None = None) -> None:
    """`(*sources, dst)`: alternate the sources along the last axis."""

npuir_interleave = interleave

def deinterleave(*args: Tile | int, channel_nums: int = 2, index_mode: Literal["ALL_CHANNELS", "CHANNEL_0", "CHANNEL_1"] = "ALL_CHANNELS", size: Sequence[Scalar] | None = None) -> None:
    """`(src, *destinations)`: deal the last axis out to the destinations."""

npuir_deinterleave = deinterleave

def vbitcast(src: Tile, dtype: str, size: Sequence[Scalar] | None = None) -> None:
    """Changes nothing: the fork discards the reinterpreted value."""

npuir_bitcast = vbitcast

def gemm(A: Tile, B: Tile, C: OutputTile, size: Sequence[Scalar] | None = None, initC: Scalar = False, a_transpose: bool = False, b_transpose: bool = False) -> None:
    """C += A @ B, or C = A @ B where `initC` holds. `size` is [m, k, n]."""

npuir_dot = gemm

def set_flag(other: Literal["PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_MTE4", "PIPE_MTE5", "PIPE_V2", "PIPE_FIX", "PIPE_ALL"], event_id: Scalar = 0) -> None:
    """Signal pipe `other` from the pipe of the enclosing `T.rs`."""

def wait_flag(other: Literal["PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_MTE4", "PIPE_MTE5", "PIPE_V2", "PIPE_FIX", "PIPE_ALL"], event_id: Scalar = 0) -> None:
    """Wait for one signal from pipe `other`."""

def pipe_barrier(pipe: Literal["PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_MTE4", "PIPE_MTE5", "PIPE_V2", "PIPE_FIX", "PIPE_ALL"]) -> None:
    """Drain a pipe."""

def sync_block_set(id: Scalar) -> None:
    """Signal from the cube core to its two vector cores, or back."""

def sync_block_wait(id: Scalar) -> None:
    """Wait for one signal: from the cube core, or from both vector cores."""

def block_barrier(id: Scalar) -> None:
    """Wait for all cores of this kind."""

def subblock_barrier(id: Scalar) -> None:
    """Wait for the block's other vector core."""

def print(obj: Tile | Scalar, msg: str = "", hex: bool = False) -> None:
    """Print a scalar or a tile."""

# Types, loops, frames and scalar functions.
Add: Any
And: Any
Cast: Any
Div: Any
EQ: Any
Else: Any
FloatImm: Any
FloorDiv: Any
FloorMod: Any
FragmentBuffer: Any
GE: Any
GT: Any
If: Any
IntImm: Any
Kernel: Any
LE: Any
LT: Any
LocalBuffer: Any
Max: Any
Min: Any
Mod: Any
Mul: Any
NE: Any
Not: Any
Or: Any
Parallel: Any
Pipelined: Any
Scope: Any
Select: Any
SharedBuffer: Any
Sub: Any
Tensor: Any
Then: Any
abs: Any
acos: Any
alloc_var: Any
annotate_layout: Any
annotate_padding: Any
asin: Any
atan: Any
atan2: Any
bitwise_and: Any
bitwise_not: Any
bitwise_or: Any
bitwise_xor: Any
bool: Any
buffer_store: Any
call_extern: Any
cast: Any
ceil: Any
ceildiv: Any
clamp: Any
clz: Any
copysign: Any
cos: Any
cosh: Any
dec_max_nreg: Any
div: Any
dp4a: Any
dynamic: Any
erf: Any
evaluate: Any
exp: Any
exp10: Any
exp2: Any
fabs: Any
fence_proxy_async: Any
float16: Any
float32: Any
float64: Any
floor: Any
floordiv: Any
floormod: Any
fmod: Any
func_attr: Any
get_block_binding: Any
get_block_bindings: Any
grid: Any
if_then_else: Any
import_source: Any
inc_max_nreg: Any
infinity: Any
int16: Any
int32: Any
int64: Any
int8: Any
isfinite: Any
isinf: Any
isnan: Any
likely: Any
log: Any
log10: Any
log1p: Any
log2: Any
macro: Any
max: Any
max_value: Any
meta_var: Any
min: Any
min_value: Any
nearbyint: Any
no_set_max_nreg: Any
npuir_floor: Any
npuir_floordiv: Any
parallel: Any
popcount: Any
pow: Any
prim_func: Any
reinterpret: Any
round: Any
rs: Any
rsqrt: Any
serial: Any
set_max_nreg: Any
shift_left: Any
shift_right: Any
sigmoid: Any
sin: Any
sinh: Any
sqrt: Any
symbolic: Any
sync_thread_partial: Any
sync_threads: Any
tan: Any
tanh: Any
trunc: Any
truncdiv: Any
truncmod: Any
uint16: Any
uint32: Any
uint64: Any
uint8: Any
unroll: Any
use_swizzle: Any
vectorized: Any
vfloor: Any
vfloordiv: Any
