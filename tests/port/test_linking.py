"""What goes into the wrapper and the op file."""

from tests.fixtures import append, edit
from tests.port.support import SOFTMAX, definitions, port

COMPOSITE = '''
from tileops.ops.op_base import Op
from tileops.ops.reduction import SoftmaxFwdOp


class TwiceFwdOp(Op):
    def forward(self, x):
        return SoftmaxFwdOp()(SoftmaxFwdOp()(x))


class ColdFwdOp(SoftmaxFwdOp):
    """A subclass of another operator."""
'''


def declare(library, name):
    manifest = library / "src/tileops/manifest"
    entry = (manifest / "reduction.yaml").read_text().partition("  source:")[0]
    (manifest / f"{name}.yaml").write_text(entry.replace("SoftmaxFwdOp", name))
    (library / "src/tileops/ops/more.py").write_text(COMPOSITE)


def test_a_fake_named_underscore_follows_its_custom_op(ported):
    wrapper = definitions(ported / SOFTMAX / "softmax.py")
    assert wrapper["_"].startswith("@_softmax_fwd.register_fake")


def test_a_registration_loop_is_cut_down_to_the_operator(ported):
    text = (ported / "tileops/ops/elementwise/relu.py").read_text()
    assert text.endswith("\nregister_unary_custom_op(ReluFwdOp)\n")
    assert "Sigmoid" not in text


def test_an_assignment_onto_the_class_comes_along(run, library, tmp_path):
    patch = "\n\ndef _patched(self):\n    return 1\n\n\nSoftmaxFwdOp.extra = _patched\n"
    append(library / "src/tileops/ops/reduction/softmax.py", patch)
    port(run, library, tmp_path / "npu", "SoftmaxFwdOp")
    assert (tmp_path / "npu/tileops/ops/reduction/softmax.py").read_text().endswith(patch)


def test_an_operator_gets_only_its_own_kernel_classes(ported):
    classes = definitions(ported / "tileops/kernels/elementwise/add/add.py")
    assert "AddFwdKernel" in classes
    assert not {"MulFwdKernel", "ReluFwdKernel"} & set(classes)


def test_a_composite_is_ported_with_its_parts(run, library, tmp_path):
    declare(library, "TwiceFwdOp")
    report = port(run, library, tmp_path / "npu", "TwiceFwdOp")
    assert [*report] == ["TwiceFwdOp", "SoftmaxFwdOp"]
    assert report["TwiceFwdOp"]["extracted_functions"] == []
    op = tmp_path / "npu/tileops/ops/reduction/twice.py"
    assert "from tileops.ops.reduction.softmax import SoftmaxFwdOp" in op.read_text()

    port(run, library, tmp_path / "npu", "SoftmaxFwdOp", "--family", "moved")
    assert "from tileops.ops.moved.softmax import SoftmaxFwdOp" in op.read_text()


def test_a_composite_is_refused_with_its_part(run, library, tmp_path):
    declare(library, "TwiceFwdOp")
    (library / "tests/ops/test_softmax.py").unlink()
    report = port(run, library, tmp_path / "npu", "TwiceFwdOp")
    assert report["TwiceFwdOp"]["diagnostics"][0]["code"] == "P9"
    assert not (tmp_path / "npu").exists()


def test_a_subclass_of_an_operator_has_kernels_of_its_own(run, library, tmp_path):
    declare(library, "ColdFwdOp")
    report = port(run, library, tmp_path / "npu", "ColdFwdOp")
    assert len(report["ColdFwdOp"]["extracted_functions"]) == 3
    assert report["ColdFwdOp"]["requires"] == ["SoftmaxFwdOp"]


def test_a_shared_modules_attribute_stays_an_attribute(run, library, tmp_path):
    (library / "src/tileops/utils/state.py").write_text("calls = 0\n")
    source = library / "src/tileops/ops/reduction/softmax.py"
    edit(source, "import torch\n", "import torch\nfrom tileops.utils import state\n")
    append(source, "\n    def count(self):\n        state.calls += 1\n")
    port(run, library, tmp_path / "npu", "SoftmaxFwdOp")
    assert "state.calls += 1" in (tmp_path / "npu/tileops/ops/reduction/softmax.py").read_text()
    assert (tmp_path / "npu/tileops/utils/state.py").read_text() == "calls = 0\n"


def test_a_spec_only_part_is_ported_for_the_operator_that_needs_it(run, library, tmp_path):
    declare(library, "TwiceFwdOp")
    edit(library / "src/tileops/manifest/reduction.yaml", "implemented", "spec-only")
    part = port(run, library, tmp_path / "npu", "TwiceFwdOp")["SoftmaxFwdOp"]
    assert part["status"] == "ok"
    assert ("P7", "warning") in [(d["code"], d["severity"]) for d in part["diagnostics"]]
