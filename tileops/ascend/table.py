"""The dialect `tilelang.ascend.language`, in one table. Tracing and the checks derive from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tileops.npuir.targets import ASCEND_950

# A DMA starts each run at a multiple of this in the unified buffer.
ALIGNMENT_BYTES = 32
# Of the unified buffer, in a kernel that has threads.
THREADS_KEEP_BYTES = 32 * 1024
MOST_THREADS = 2048
# The chip's, which TileLang has no names for. Kernels call them in C++.
SHUFFLES = {"index": "asc_shfl", **{kind: f"asc_shfl_{kind}" for kind in ("xor", "up", "down")}}
EXTERNAL = {name: f"{name}f" for name in ("fma", "fmod", "copysign")}
# Library functions that are far shorter than our expansions, with a guess at their operations.
FUNCTIONS = {"sin": 20, "cos": 20, "tan": 30, "pow": 40, "exp10": 10, "fmod": 30, "fma": 1}


@dataclass(frozen=True)
class Memory:
    name: str
    capacity: int
    # The scopes that a DMA can copy to from here.
    feeds: tuple[str, ...]


# By scope. Each but the first is allocated by `T.alloc_<scope>`.
MEMORIES = {
    "global": Memory("global memory", 2**63, ("shared", "l1")),
    "shared": Memory("UB", ASCEND_950.ub_bytes, ("global", "shared", "l1")),
    "l1": Memory("L1", ASCEND_950.l1_bytes, ("l0a", "l0b")),
    "l0a": Memory("L0A", ASCEND_950.l0a_bytes, ()),
    "l0b": Memory("L0B", ASCEND_950.l0b_bytes, ()),
    "l0c": Memory("L0C", ASCEND_950.l0c_bytes, ("global", "shared")),
}
# The dtypes that the cube unit multiplies, and what the depth in L1 must be a multiple of.
DEPTH_UNITS = {"float16": 16, "bfloat16": 16, "float32": 8, "int8": 32, "float8_e4m3fn": 32}

Place = Literal["region", "core", "anywhere"]


@dataclass(frozen=True)
class Row:
    """Names of `T` that may stand in a "region" of threads, outside one, or anywhere."""

    place: Place
    names: tuple[str, ...]
    meaning: str


def _row(place: Place, names: str, meaning: str) -> Row:
    return Row(place, tuple(names.split()), meaning)


ROWS = (
    _row(
        "core",
        "Kernel MixedKernel",
        "A grid of one axis. A mixed one also numbers its two vector cores",
    ),
    _row("core", "Cube Vector", "The part of a mixed kernel for one kind of core"),
    _row(
        "core",
        "ascend_cross_core_set_flag ascend_cross_core_wait_flag",
        "The parts of a mixed kernel take turns at these. A wait that never ends is an error",
    ),
    _row(
        "core",
        "ascend_sync_inter_arrive ascend_sync_inter_wait",
        "A barrier for all cores, which then run in step",
    ),
    _row("core", "SimtVF SimdVF", "A region. What is allocated in it ends with it"),
    _row("anywhere", "alloc_shared", "A tile in UB"),
    _row("core", "alloc_l1 alloc_l0a alloc_l0b alloc_l0c", "The cube unit's tiles"),
    _row("anywhere", "alloc_var alloc_local view reshape fill clear transpose", "As on a GPU"),
    _row(
        "anywhere",
        "copy",
        "Outside a region, a DMA: it stops at a tensor's edge, where only L1 is filled with zeros, "
        "and only one from L0C can cast. In a region, as on a GPU",
    ),
    _row("core", "ascend_set_copy_pad_value", "What a copy with `data_select=True` pads rows with"),
    _row("core", "dual_copy", "A DMA of one half of a tile for each vector core"),
    _row("core", "set_atomic set_atomic_none", "Between them, DMAs to global memory accumulate"),
    _row("core", "gemm", "From L1 with `transpose_B=True`, or from L0A and L0B, into L0C"),
    _row(
        "core",
        "AscendTileScheduler AscendBatchedTileScheduler",
        "Deals a product's tiles to the cores. The simulator goes by rows, with no swizzle",
    ),
    _row("region", "Parallel parallel", "Iterations that the region's threads share"),
    _row(
        "anywhere", "alloc_fragment", "Registers, which keep no value from one region to the next"
    ),
    _row(
        "region",
        "reduce reduce_sum reduce_max reduce_min reduce_abssum reduce_absmax alloc_reducer "
        "reducer_init reducer_update finalize_reducer warp_reduce_sum warp_reduce_max "
        "warp_reduce_min sync_threads rng_init rng_rand_float get_thread_binding "
        "get_thread_bindings get_thread_extent get_thread_extents reduce_bitand reduce_bitor "
        "reduce_bitxor ballot",
        "As on a GPU",
    ),
    _row(
        "anywhere",
        "call_extern call_pure_extern",
        "Of the chip's shuffles, such as `asc_shfl_xor`, and of `fmaf`, `fmodf` and `copysignf`",
    ),
    _row("anywhere", "atomic_add atomic_max atomic_min", "As on a GPU"),
    _row(
        "anywhere",
        "Persistent Serial Unroll Vectorized loop_break continue_loop device_assert cdiv align_up "
        "dtype const empty StridedTensor Ref Layout Fragment break_loop fabs likely any_of all_of "
        "index_to_coordinates alloc_global",
        "As on a GPU",
    ),
    _row(
        "anywhere",
        "annotate_layout annotate_buffer_addresses annotate_manual_multi_buffer assume print "
        "assume_conflict assume_no_conflict set_hf32_mode set_mmad_direction ascend_set_flag "
        "ascend_wait_flag ascend_pipe_barrier ascend_get_buf ascend_rls_buf ascend_threadfence "
        "annotate_pass_configs annotate_compile_flags annotate_restrict_buffers",
        "Ignored: the simulator runs statements in order, and rounds no operand of a product",
    ),
    _row("core", "annotate_buffer_versions", "Counts towards the memories' capacities"),
    _row("core", "annotate_unlimit_memory", "Turns off the check of a memory's capacity"),
    _row("core", "Stage Task PerCoreTask", "Hints for the scheduler. Their bodies run"),
)
# Names that the dialect has and the simulator does not, by what they are.
NOT_SIMULATED = {
    "register-level SIMD": ("simd", "vmi"),
    "for block-scaled products": ("gemm_blockscaled", "alloc_l0a_sf", "alloc_l0b_sf"),
    "tied to the layout of the chip's memories": ("alloc_ss", "ascend_nd2nz_post_copy"),
    "a scheduler for groups or for subclasses": tuple(
        f"Ascend{kind}TileScheduler" for kind in ("Base", "KGrouped", "MGrouped")
    ),
    "for calls of C++ code": ("call_intrin", "import_source", "access_ptr", "address_of"),
}
PLACES = {name: row.place for row in ROWS for name in row.names}
