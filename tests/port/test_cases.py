"""Each operator gets its own cases out of a shared test file."""

import textwrap

import pytest

from tests.fixtures import append
from tests.port.support import definitions, port


@pytest.fixture
def relu_tests(run, library, tmp_path):
    """Adds tests to the shared file, and gives ReLU's report and its test file."""

    def relu_tests(text, file="test_elementwise.py"):
        append(library / "tests/ops" / file, "\n\n" + textwrap.dedent(text))
        report = port(run, library, tmp_path / "npu", "ReluFwdOp")
        return report["ReluFwdOp"], tmp_path / "npu/tests/ops/test_relu.py"

    return relu_tests


def test_every_test_of_a_shared_file_has_an_owner(sample, ported):
    def tests(*files):
        return {name for file in files for name in definitions(file) if name.startswith("test")}

    assert tests(*(ported / "tests/ops").glob("*.py")) == tests(*sample.glob("tests/ops/*.py"))
    relu = tests(ported / "tests/ops/test_relu.py")
    assert relu == {"test_relu", "test_activation_rejects_integers"}


CUT = {
    "rows-and-their-ids": (
        """
        @pytest.mark.parametrize("cls, n", [(SigmoidFwdOp, 1), (ReluFwdOp, 2)], ids=["s", "r"])
        def test_new(cls, n):
            cls()
        """,
        '[(ReluFwdOp, 2)], ids=["r"]',
    ),
    "computed-table": (
        """
        _OPS = [("relu", ReluFwdOp), ("sigmoid", SigmoidFwdOp)]

        @pytest.mark.parametrize("cls", [pytest.param(cls, id=name) for name, cls in _OPS])
        def test_new(cls):
            cls()
        """,
        '("relu", ReluFwdOp)',
    ),
    "lookup-by-literal": (
        """
        def _make(kind):
            table = {"relu": ReluFwdOp, "sigmoid": SigmoidFwdOp}
            return table[kind]()

        def test_new():
            _make("relu")

        def test_other():
            _make(kind="sigmoid")
        """,
        '_make("relu")',
    ),
    "branches-on-a-row": (
        """
        def _make(kind):
            if kind == "sigmoid":
                return SigmoidFwdOp()
            elif kind == "relu":
                return ReluFwdOp()
            return AddFwdOp()

        @pytest.mark.parametrize("kind", ["sigmoid", "relu", "add"])
        def test_new(kind):
            _make(kind)
        """,
        """("kind", ["relu"])""",
    ),
    "conditional-expression": (
        """
        @pytest.mark.parametrize("smooth", [True, False])
        def test_new(smooth):
            op = SigmoidFwdOp() if smooth else ReluFwdOp()
            assert op
        """,
        "op = ReluFwdOp()\n",
    ),
    "loop-over-a-tuple": (
        """
        def test_new():
            for cls in (SigmoidFwdOp, ReluFwdOp):
                cls()
        """,
        "for cls in (ReluFwdOp,):",
    ),
    "methods": (
        """
        class TestBoth:
            def test_one(self):
                ReluFwdOp()

            def test_two(self):
                SigmoidFwdOp()
        """,
        "def test_one(self)",
    ),
    "names-in-strings": (
        """
        @pytest.mark.parametrize(
            "path", ["tileops.ops.elementwise.ReluFwdOp", "tileops.ops.elementwise.SigmoidFwdOp"]
        )
        def test_new(path):
            assert path
        """,
        '"tileops.ops.elementwise.relu.ReluFwdOp"',
    ),
    "smoke-row-was-the-others": (
        """
        @pytest.mark.parametrize("cls", [
            pytest.param(SigmoidFwdOp, marks=pytest.mark.smoke),
            pytest.param(ReluFwdOp, marks=pytest.mark.full),
        ])
        def test_new(cls):
            cls()
        """,
        "pytest.param(ReluFwdOp, marks=pytest.mark.smoke)",
    ),
    "pytest-fixture": (
        """
        @pytest.fixture
        def size():
            return 3

        def test_new(size):
            ReluFwdOp()
        """,
        "def size():",
    ),
}


@pytest.mark.parametrize("text, expected", CUT.values(), ids=CUT)
def test_other_operators_are_cut_out(relu_tests, text, expected):
    report, file = relu_tests(text)
    assert expected in file.read_text()
    assert "Sigmoid" not in file.read_text()
    assert report["requires"] == []


@pytest.mark.parametrize(
    "body",
    [
        "assert ReluFwdOp()(x) != SigmoidFwdOp()(x)",
        "{'a': ReluFwdOp, 'b': SigmoidFwdOp}[x.name]()",
        "kind = 'a'\n    for kind in x:\n        (ReluFwdOp if kind == 'a' else SigmoidFwdOp)()",
        "ReluFwdOp()\n    seen = []\n    seen.extend(x)\n    if seen:\n        SigmoidFwdOp()",
        "ReluFwdOp()\n    flag = 0\n    if flag is not False:\n        SigmoidFwdOp()",
    ],
    ids=["uses-both", "unknown-key", "rebound-name", "filled-list", "zero-is-not-false"],
)
def test_an_operator_that_a_case_may_need_is_ported_too(relu_tests, body):
    report, file = relu_tests(f"def test_relu_new(x):\n    {body}\n")
    assert report["requires"] == ["SigmoidFwdOp"]
    assert "from tileops.ops.elementwise.sigmoid import SigmoidFwdOp" in file.read_text()


def test_a_test_in_another_operators_file_is_not_lost(relu_tests):
    text = "def test_stray():\n    from tileops.ops import ReluFwdOp\n\n    ReluFwdOp()\n"
    _, file = relu_tests(text, "test_softmax.py")
    assert definitions(file)["test_stray"] == "def test_stray():\n    ReluFwdOp()"
    assert "Softmax" not in file.read_text()


def test_a_test_of_code_that_no_operator_carries_is_listed(relu_tests, library):
    spare = "\n\nclass SpareKernel(ReluFwdKernel):\n    pass\n"
    append(library / "src/tileops/kernels/elementwise/activations.py", spare)
    report, file = relu_tests(
        """
        def test_spare():
            from tileops.kernels.elementwise.activations import SpareKernel
            SpareKernel()
        """
    )
    assert any(d["code"] == "T5" and "test_spare" in d["message"] for d in report["diagnostics"])
    assert "T5 tests/ops/test_elementwise.py:" in file.read_text()
    assert "test_spare" not in definitions(file)


def test_a_row_that_a_rule_drops_is_listed(ported):
    assert "T3 tests/ops/test_softmax.py:" in (ported / "tests/ops/test_softmax.py").read_text()
