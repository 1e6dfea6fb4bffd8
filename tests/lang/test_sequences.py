"""A function that launches several npuir kernels, with scratch between them."""

from types import SimpleNamespace

import pytest
import torch

from tests.lang.gpu_kernels import biased_product
from tileops import hivm, lower
from tileops.diagnostics import Refused
from tileops.lang.record import recording, rehearsing
from tileops.lang.replacement import replacing
from tileops.lang.routes import Routed
from tileops.port.judge.assess import Assessor

KERNELS = """
import tilelang
import tilelang.language as T
import torch

ASCEND_MODE = "Developer"


@tilelang.jit(target="npuir")
def product_npuir():
    @T.prim_func
    def main(
        a: T.Tensor((64, 16), "float16"),
        b: T.Tensor((16, 32), "float16"),
        s: T.Tensor((16, 32), "float32"),
        slab: T.int32,
    ):
        with T.Kernel(1, is_npu=True) as (cid, _):
            x = T.alloc_shared((16, 16), "float16")
            y = T.alloc_shared((16, 32), "float16")
            total = T.alloc_fragment((16, 32), "float32")
            T.copy(a[slab * 16 : slab * 16 + 16, 0:16], x)
            T.copy(b, y)
            T.gemm(x, y, total, initC=True)
            T.copy(total, s)

    return main


@tilelang.jit(target="npuir")
def bias_npuir():
    @T.prim_func
    def main(s: T.Tensor((512,), "float32"), c: T.Tensor((2048,), "float32"), slab: T.int32):
        with T.Kernel(2, is_npu=True) as (cid, _):
            tile = T.alloc_shared((256,), "float32")
            T.copy(s[cid * 256 : cid * 256 + 256], tile)
            T.vadd(tile, 1.0, tile)
            T.copy(tile, c[slab * 512 + cid * 256 : slab * 512 + cid * 256 + 256])

    return main
"""

HOST = """

def biased_product():
    product, bias = product_npuir(), bias_npuir()

    def main(a, b):
        c = a.new_empty((64, 32), dtype=torch.float32)
        s = torch.empty((16, 32), dtype=torch.float32, device=a.device)
        for slab in range(4):
            product(a, b, s, slab)
            bias(s.view(512), c.view(2048), slab)
        return c

    return main
"""

A, B = torch.arange(1024).view(64, 16).half() % 7, torch.arange(512).view(16, 32).half() % 5
EXPECTED = A.float() @ B.float() + 1


@pytest.fixture(params=["lowered", "integrated"])
def provider(request):
    return request.param


@pytest.fixture
def sequence(provider, tmp_path, monkeypatch):
    """The GPU kernel with the text above standing in for it, after one replacement."""

    def integrated(old="", new=""):
        path = tmp_path / "biased_product.py"
        path.write_text(KERNELS + HOST.replace(old, new))
        return replacing(biased_product, "biased_product", path, "Developer")()

    def lowered(old="", new=""):
        host = HOST.replace("main(a, b):\n        c = ", "main(a, b, c):\n        # ")
        views = ((64, 16), "float16"), ((16, 32), "float16"), ((64, 32), "float32")
        result = SimpleNamespace(
            source=KERNELS + host.replace(old, new),
            factory="biased_product",
            parameters=[SimpleNamespace(shape=shape, dtype=dtype) for shape, dtype in views],
            scalar_loops=(),
            mode="Developer",
        )
        monkeypatch.setattr(lower, "lower", lambda *_, rank: result)
        return Routed(biased_product().program)

    return {"integrated": integrated, "lowered": lowered}[provider]


def test_each_launch_is_recorded_with_its_unit(sequence, provider):
    with recording() as launches:
        assert torch.equal(sequence()(A, B), EXPECTED)
    assert [launch.unit for launch in launches] == ["cube", "vector"] * 4
    assert {(each.name, each.kernels) for each in launches} == {("biased_product", provider)}


def test_unset_scratch_and_outputs_are_poison(sequence):
    assert sequence("product(a, b, s, slab)", "pass")(A, B).isnan().all()


def test_a_slab_that_is_left_out_shows(sequence):
    result = sequence("range(4)", "range(3)")(A, B)
    assert torch.equal(result[:48], EXPECTED[:48]) and result[48:].isnan().all()


def test_on_an_npu_each_kernel_gets_the_stream(npu, sequence):
    kernel = sequence()
    with recording() as launches:
        assert torch.equal(kernel(A, B), EXPECTED) and torch.equal(kernel(A, B), EXPECTED)
    assert [step[0] for step in npu[:2]] == ["compile"] * 2
    assert npu[2:] == [("launch", 7)] * 16
    assert [(each.device, each.unit) for each in launches[:2]] == [
        ("npu", "cube"),
        ("npu", "vector"),
    ]


def test_on_an_npu_what_the_lowering_emits_runs_on_both_units(npu):
    with recording() as launches:
        assert torch.equal(Routed(biased_product().program)(A, B), EXPECTED)
    assert [launch.unit for launch in launches] == ["cube", "vector"]


def test_the_judge_follows_the_host_loop_and_compiles_each_text_once(sequence, monkeypatch):
    checked, check = [], hivm.check
    monkeypatch.setattr(hivm, "check", lambda *given: checked.append(given) or check(*given))
    kernel, assessor = sequence(), Assessor(judged=True)
    with recording() as launches:
        kernel(A, B)
    for each in (kernel, sequence()):
        with rehearsing() as rehearsal:
            each(A, B)
        assessment = assessor.assess(rehearsal)
    facts = [(k["unit"], k["cores"], k["launches"]) for k in assessment.kernels]
    assert facts == [("cube", 1, 4), ("vector", 2, 4)]
    assert assessment.scratch_bytes == 16 * 32 * 4 and len(checked) == 2
    for counted, ran in (("counted_bytes", "bytes_moved"), ("counted_operations", "operations")):
        total = sum(getattr(launch, ran) for launch in launches)
        assert sum(k[counted] for k in assessment.kernels) == total


@pytest.mark.parametrize("provider", ["integrated"])
@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("return c", "b.zero_()\n        return c", "changes argument 2"),
        ("return c", "return c[1:]", "does not return the tensors"),
        ("return c", "return", "does not return the tensors"),
    ],
)
def test_a_host_function_is_held_to_the_gpu_kernels_signature(sequence, old, new, problem):
    with pytest.raises(Refused, match=f"I5.*{problem}"):
        sequence(old, new)(A, B.clone())
