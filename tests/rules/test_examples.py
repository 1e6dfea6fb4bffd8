"""Each rule's documented example is what the rule does, and its near misses are left alone."""

from pathlib import Path

import pytest

from tests.rules.adapting import assert_becomes, assert_untouched
from tileops.diagnostics import CODES
from tileops.port.rules import adaptation_guide

# Where each example's code stands in a library.
ROLES = {
    "kernel": "K5 K6 K7 K8 K9 C1 C8 C12",
    "op": "O1 O2 O3 O4 O5 C3 C5 C7",
    "workload": "W1 C2",
    "test": "T1 T2 T3 C9 C10 C14 C16 C17",
    "bench": "T4",
}


@pytest.mark.parametrize(
    "code, role", [(code, role) for role, codes in ROLES.items() for code in codes.split()]
)
def test_documented_example(tmp_path, code, role):
    assert_becomes(tmp_path, code, role, CODES[code].before, CODES[code].after)


NEAR_MISSES = {
    "O1-other-attribute": ("op", "ok = x.is_cuda_graph or is_cuda"),
    "O2-key-and-longer-word": ("op", 'peaks = {"cuda": 1, "unit": "cuda_core"}["cuda"]'),
    "O2-compile-target": ("kernel", 'compiled = build(target="cuda")'),
    "W1-cpu": ("workload", 'x = torch.randn(4, device="cpu")'),
    "T1-case-id": ("test", 'row = pytest.param(1, id="cuda")'),
    "T2-other-skip": (
        "test",
        '@pytest.mark.skipif(not fla.is_available(), reason="")\ndef test(): ...',
    ),
    "T3-other-flag": ("test", 'PARAMS = [("n, causal", [(8, False), (8, True)])]'),
    "T4-other-error": (
        "bench",
        'try:\n    run()\nexcept ValueError as e:\n    if "wide" in str(e):\n'
        "        skip()\n    raise",
    ),
    "K5-test-double": ("test", "class Fake(Kernel):\n    supported_archs = [90]"),
    "K5-base": ("kernel", "class Base:\n    supported_archs: list[int] | None = None"),
    "K6-other-object": ("kernel", "props = driver.cuda.get_device_properties(0)"),
    "K7-cpp-name": ("kernel", 'CALL = "tileops::warp_index"'),
    "K7-aten": ("op", 'NAME = "aten::add"'),
    "K8-shared-helper": (
        "kernel",
        "class A(Kernel):\n    def _tiles(self):\n        return 4  # Not tuned.\n\n"
        "    def forward(self):\n        return self._tiles()",
    ),
    "K9-not-a-config": (
        "kernel",
        'class A(Kernel):\n    def forward(self, plan):\n        return plan["threads"]',
    ),
    "O3-similar-names": (
        "op",
        "def f(fortune, attune=False):\n    return g(fortune, attune, False)",
    ),
    "O4-own-function": ("op", "def f(get_sm_version):\n    return get_sm_version()"),
    "C1-shadowed-torch": ("op", "def f(torch):\n    torch.cuda.synchronize()"),
    "C2-attribute": ("op", "version = torch.version.cuda"),
    "C3-own-function": ("op", "def f(is_hopper):\n    return A if is_hopper() else B"),
    "C5-shape-check": ("op", 'if n < 90:\n    raise ValueError("see get_sm_version")'),
    "C7-compiler-fact": ("op", 'raise ValueError("the CUDA codegen has no bool vectors")'),
    "C8-compiler-fact": ("kernel", "# CUDA caps a block at 1024 threads.\nLIMIT = 1024"),
    "C9-other-patch": ("test", 'def test_a(monkeypatch):\n    monkeypatch.setattr(m, "eps", 0)'),
    "C10-other-rejection": (
        "test",
        'def test_a():\n    with pytest.raises(ValueError, match="dtype"):\n        op(x.cpu())',
    ),
    "C14-other-source": ("test", 'path = root / "src" / "kernel.cu"'),
    "C12-other-class": ("kernel", "def f(x):\n    return isinstance(x, Kernel)"),
    "O6-dead-code-of-upstream": (
        "op",
        "def f(x):\n    unused = 1\n    if False:\n        return x",
    ),
}


@pytest.mark.parametrize("role, source", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_miss(tmp_path, role, source):
    assert_untouched(tmp_path, role, source)


def test_the_guide_is_fresh():
    page = Path(__file__).parents[2] / "docs/gpu_to_npu_adaptation.md"
    hint = "regenerate it: python -m tileops.port.rules > docs/gpu_to_npu_adaptation.md"
    assert page.read_text("utf-8") == adaptation_guide(), hint


def test_the_guide_has_the_whole_catalogue():
    sizes = {"K": 11, "O": 6, "W": 1, "T": 4}
    for letter, size in sizes.items():
        for number in range(1, size + 1):
            assert f"### {letter}{number}: " in adaptation_guide()
