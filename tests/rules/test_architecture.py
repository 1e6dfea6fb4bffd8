import pytest

from tests.rules.adapting import adapt, assert_becomes

CASES = {
    "version-that-picks-a-kernel": (
        "kernel = WgmmaAttention if get_sm_version() >= 90 else Attention",
        "kernel = Attention",
    ),
    "capability-in-a-local": (
        """
        def pick():
            major, minor = torch.cuda.get_device_capability()
            if major == 9:
                return WgmmaAttention
            return Attention
        """,
        "def pick():\n    return Attention",
    ),
    "through-a-parameter": (
        """
        def pick(causal, *, hopper: bool):
            if not hopper:
                return Attention
            return WgmmaAttention

        kernel = pick(True, hopper=is_hopper())
        """,
        "def pick(causal):\n    return Attention\n\nkernel = pick(True)",
    ),
    "through-a-predicate": (
        """
        class Op:
            def _is_fast(self):
                return get_sm_version() in WgmmaAttention.supported_archs

            def pick(self):
                fast = self._is_fast()
                return WgmmaAttention if fast else Attention
        """,
        "class Op:\n    def pick(self):\n        return Attention",
    ),
    "no-portable-kernel-to-fall-back-on": (
        """
        def kernels():
            found = {"gemm": TmaGemm}
            if get_sm_version() in (WgmmaAttention.supported_archs or []):
                found["gemv"] = WgmmaAttention
            return found
        """,
        """
        def kernels():
            found = {"gemm": TmaGemm}
            found["gemv"] = WgmmaAttention
            return found
        """,
    ),
}


@pytest.mark.parametrize("before, after", CASES.values(), ids=CASES)
def test_the_portable_kernel_is_picked(tmp_path, before, after):
    assert_becomes(tmp_path, "C3", "op", before, after)


KERNELS = """
    from tileops.kernels.kernel_base import Kernel

    class SumKernel(Kernel):
        general = True
        {general}

    class FastKernel(Kernel):
        supported_archs = {archs}

        def refusal(cls, call): ...

        def forward(self):
            {body}
"""
TABLE = """
    from tileops.kernels.subject import FastKernel, SumKernel

    class SumOp:
        kernel_types = {"sum": SumKernel, "fast": FastKernel}
"""
REFUSES = "def refusal(cls, call): ..."


@pytest.mark.parametrize(
    "general, archs, body, stays, keeps_archs",
    [
        pytest.param("", [80, 90], "T.shfl_xor()", False, False, id="warp-level"),
        pytest.param("", [80, 90], "T.copy()", True, False, id="tile-level"),
        pytest.param(REFUSES, [80, 90], "T.shfl_xor()", True, False, id="serves-calls-of-its-own"),
        pytest.param(REFUSES, [90], "T.wgmma()", False, True, id="hopper-instructions"),
        pytest.param(REFUSES, [90], "T.shfl_xor()", True, True, id="gives-way-off-hopper"),
        pytest.param(REFUSES, [90], "T.copy()", True, False, id="hopper-in-name-only"),
    ],
)
def test_kernel_table(tmp_path, general, archs, body, stays, keeps_archs):
    kernels = KERNELS.format(general=general, archs=archs, body=body)
    op = adapt(tmp_path / "a", TABLE, "op", {"tileops/kernels/subject.py": kernels})
    kernel = adapt(tmp_path / "b", kernels, "kernel", {"tileops/ops/subject.py": TABLE})
    assert ('"fast": FastKernel' in op.text) is stays
    assert ("supported_archs = [90]" in kernel.text) is keeps_archs


def test_a_kernel_for_older_gpus_is_available_without_competing_on_hopper(tmp_path):
    kernels = KERNELS.format(general="supported_archs = [89]", archs=[90], body="T.copy()")
    result = adapt(tmp_path, kernels, "kernel", {"tileops/ops/subject.py": TABLE})
    assert "supported_archs = [80, 89]" in result.text


def test_a_kernel_does_not_search_the_list_that_it_lost(tmp_path):
    before = """
        class Sum(Kernel):
            supported_archs = [80, 90]

            def check(self, arch):
                if arch not in self.supported_archs:
                    raise ValueError(arch)
                return arch
    """
    after = """
        class Sum(Kernel):
            supported_archs = None

            def check(self, arch):
                return arch
    """
    assert_becomes(tmp_path, "K5", "kernel", before, after)


def test_a_hopper_kernel_with_no_rival_is_reported(tmp_path):
    source = "class Gemm(Kernel):\n    supported_archs = [90]\n    def forward(self): T.wgmma()"
    result = adapt(tmp_path, source, "kernel")
    assert "supported_archs = None" in result.text
    assert [(d.code, d.message) for d in result.diagnostics] == [
        ("C5", "Gemm is built for sm90 and uses Hopper instructions.")
    ]


def test_tests_of_a_replaced_kernel_go_but_their_numbers_are_still_checked(tmp_path):
    files = {
        "tileops/kernels/subject.py": KERNELS.format(general="", archs=[90], body="T.wgmma()"),
        "tileops/ops/subject.py": TABLE,
    }
    before = """
        def test_selection():
            assert type(op.kernel).__name__ == "FastKernel"

        def test_numbers():
            assert type(op.kernel).__name__ == "FastKernel"
            test.check(op)
    """
    assert_becomes(tmp_path, "C9", "test", before, "def test_numbers():\n    test.check(op)", files)


def test_a_base_class_keeps_the_list_that_its_subclass_needs(tmp_path):
    kernels = KERNELS.format(general=REFUSES, archs=[90], body="T.wgmma()")
    kernels = kernels.replace("class FastKernel", "class FastBase")
    kernels += "\n    class FastKernel(FastBase):\n        pass\n"
    result = adapt(tmp_path, kernels, "kernel", {"tileops/ops/subject.py": TABLE})
    assert "supported_archs = [90]" in result.text
