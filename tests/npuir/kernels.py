"""Builds a kernel file around a few lines of body, so that a test shows only what matters."""

import textwrap

import torch

from tileops.npuir.mode import Mode
from tileops.npuir.source import load

TEMPLATE = """\
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx={out_idx}, target="npuir")
def build():
    @T.prim_func
    def main({parameters}):
        with T.Kernel({grid}, is_npu=True) as {indices}:
{body}

    return main
"""


def declared(declarations):
    """`x:float32[4,8] y:int8[2]` as names, dtypes and shapes."""
    for declaration in declarations.split():
        name, dtype, shape = declaration.replace("[", ":").rstrip("]").split(":")
        yield name, dtype, tuple(map(int, shape.split(",")))


def source(body, tensors, tiles="", grid="1", out_idx=None, allocator="alloc_shared"):
    parameters = [f'{n}: T.Tensor({shape}, "{dtype}")' for n, dtype, shape in declared(tensors)]
    lines = [f'{n} = T.{allocator}({shape}, "{dtype}")' for n, dtype, shape in declared(tiles)]
    text = "\n".join([*lines, textwrap.dedent(body).strip()])
    return TEMPLATE.format(
        out_idx=out_idx,
        parameters=", ".join(parameters),
        grid=grid,
        indices="(cid, row, vid)" if "," in grid else "(cid, vid)",
        body=textwrap.indent(text, " " * 12),
    )


def build(folder, text, mode=Mode.DEVELOPER):
    path = folder / f"kernel_{len(list(folder.iterdir()))}.py"
    path.write_text(text)
    return load(path, mode).build()


def ramps(kernel):
    """An argument for each input, with distinct values from -1 to 1, or small integers."""
    for position, param in enumerate(kernel.kernel.params):
        shape = [size.value for size in param.shape]
        values = torch.linspace(-1, 1, torch.Size(shape).numel()).reshape(shape)
        if position not in kernel.outputs:
            scaled = values if "float" in param.dtype else values * 3
            yield scaled.to(getattr(torch, param.dtype))
