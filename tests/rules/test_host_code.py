"""Device calls, custom ops, wording, and the check for what is left."""

import re

import pytest

from tests.rules.adapting import adapt, assert_becomes
from tileops.port.rules import leftovers, qualify_custom_ops, rename_globals

CASES = {
    "default-and-comparison": (
        "O2",
        "op",
        'def f(x, device="cuda"):\n    return x.device.type != "cuda"',
        "def f(x, device=get_device_backend().name):\n"
        "    return x.device.type != get_device_backend().name",
    ),
    "bare-index": (
        "O2",
        "kernel",
        "x = torch.empty(1, device=torch.cuda.current_device())",
        "x = torch.empty(1, device=get_device_backend().name)",
    ),
    "index-that-may-be-none": (
        "O2",
        "kernel",
        'y = x.to(f"cuda:{x.device.index}")',
        "y = x.to(torch.device(get_device_backend().name, x.device.index))",
    ),
    "current-device": (
        "O2",
        "op",
        "here = torch.device(kind, torch.accelerator.current_device_index())",
        "here = torch.empty(0, device=kind).device",
    ),
    "repository-script": ("C9", "test", "def test_lint():\n    from scripts.lint import run", ""),
    "pinned-signature": (
        "T3",
        "test",
        'FROZEN = "(self, n: int, *, " "tune: bool = False)"',
        'FROZEN = "(self, n: int)"',
    ),
    "launcher": (
        "C12",
        "kernel",
        """
        class Launcher:
            def __getattr__(self, name):
                from tilelang.jit.adapter import Adapter

        def build(kernel) -> Launcher:
            return Launcher(kernel(4))
        """,
        "def build(kernel) -> Callable:\n    return kernel(4)",
    ),
    "aliased-import": (
        "C1",
        "op",
        "def f():\n    import torch.cuda as gpu\n\n    gpu.synchronize()",
        "def f():\n    get_device_backend().synchronize()",
    ),
    "move-to-an-index": (
        "C2",
        "test",
        "y = x.cuda(1)",
        "y = x.to(torch.device(get_device_backend().name, 1))",
    ),
    "fallback-without-cuda": (
        "T2",
        "kernel",
        "def budget():\n    if not torch.cuda.is_available():\n        return 0\n    return 1",
        "def budget():\n    return 1",
    ),
    "module-mark": (
        "T2",
        "test",
        'pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")',
        "",
    ),
    "computed-op-name": ("K7", "op", 'name = f"tileops::unary_{n}"', 'name = f"npub::unary_{n}"'),
    "op-use": ("K7", "op", "y = torch.ops.top.sum_fwd(x)", "y = torch.ops.npub.sum_fwd(x)"),
    "message-that-names-the-device-it-found": (
        "C7",
        "test",
        'error = pytest.raises(ValueError, match="every input on cuda")',
        'error = pytest.raises(ValueError, match=f"every input on {get_device_backend().name}")',
    ),
    "docstring": (
        "C8",
        "op",
        '''
        class Sum:
            """Sums rows.

            Supports SM80+ architectures. Rows are padded (autotuning picks the width).

            Args:
                x: Input on a CUDA device.
                tune: Whether to autotune. This entry
                    has two lines.
                dim: The axis; the autotuner ignores it.

            Attributes:
                tune: As given.
            """
        ''',
        '''
        class Sum:
            """Sums rows.

            Rows are padded.

            Args:
                x: Input on the active device.
                dim: The axis.
            """
        ''',
    ),
    "comments-but-not-strings": (
        "C8",
        "op",
        'a = 1  # For the autotuner.\nb = "# autotune"',
        'a = 1\n\n\nb = "# autotune"',
    ),
    "review-policy": (
        "C11",
        "test",
        """
        def pytest_collection_modifyitems(items):
            errors = [item for item in items if not tier(item)]
            groups = defaultdict(list)
            for item in items:
                groups[item.name].append(item)
            for group in groups.values():
                errors.append("each test must have at least one smoke case")
            report(errors)
        """,
        """
        def pytest_collection_modifyitems(items):
            errors = [item for item in items if not tier(item)]
            report(errors)
        """,
    ),
}


@pytest.mark.parametrize("code, role, before, after", CASES.values(), ids=CASES)
def test_rewrite(tmp_path, code, role, before, after):
    assert_becomes(tmp_path, code, role, before, after)


def test_new_names_come_with_their_imports(tmp_path):
    imports = adapt(tmp_path, "ok = x.is_cuda").imports
    assert imports == {"get_device_backend": "tileops.device.get_device_backend"}


@pytest.mark.parametrize(
    "message, pattern",
    [
        ("x must be a CUDA tensor", "CUDA tensor"),
        ("x must be a CUDA tensor", "CUDA"),
        ("x must be on CUDA", "must be on CUDA"),
        ("q must be on a cuda device, got cpu", "cuda"),
        ("Norm is a CUDA kernel; got x on cpu", "is a CUDA kernel"),
    ],
)
def test_patterns_still_match_their_messages(tmp_path, message, pattern):
    raised = adapt(tmp_path / "op", f"fail({message!r})").text
    expected = adapt(tmp_path / "test", f"fail(match={pattern!r})", "test").text
    assert "cuda" not in (raised + expected).lower()
    assert re.search(expected.split("'")[1], raised)


def test_the_registry_stays_when_an_op_looks_itself_up(tmp_path):
    reader = "from tileops.ops.compile_boundary import get_instance\nop = get_instance(key)"
    source = "def dispatch(self):\n    self._instance_key = register_instance(self)\n"
    result = adapt(tmp_path, source, "op", {"tileops/ops/pool.py": reader})
    assert result.text == source
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["O5"]


def test_one_custom_op_gets_a_name_of_its_own_in_each_operator():
    text = 'custom_op("npub::softmax_fwd")\ntorch.ops.npub.softmax_fwd(x)'
    assert qualify_custom_ops(text, "softmax") == text
    assert qualify_custom_ops(text, "log_softmax") == text.replace("soft", "log_softmax__soft")


def test_names_from_the_extracted_file_are_not_renamed():
    text = "from ._sum_kernels import TUNE_WIDTH\nx = TUNE_WIDTH + AUTOTUNE_THREADS + FORTUNE_A"
    assert rename_globals(text) == text.replace("AUTOTUNE_THREADS", "GPU_THREADS")


@pytest.mark.parametrize(
    "source",
    [
        "torch.cuda.synchronize()",
        "ok = x.is_cuda",
        "y = x.cuda()",
        'x = torch.ones(1, device="cuda:0")',
        'x = torch.ones(1, device=f"cuda:{rank}")',
        "def f(tune=False): ...",
        "op = Op(tune=True)",
        '@torch.library.custom_op(f"top::{name}", mutates_args=())\ndef f(): ...',
    ],
)
def test_a_leftover_is_found_until_the_rules_remove_it(tmp_path, source):
    (found,) = leftovers(f"\n{source}", "a.py")
    assert (found.code, found.file, found.line) == ("C13", "a.py", 2)
    assert leftovers(adapt(tmp_path, source).text, "a.py") == []


def test_prose_and_other_calls_are_no_leftovers():
    assert (
        leftovers('merge({}, f"")  # torch.cuda\nnote = "CUDA caps a block; see cuda docs"', "")
        == []
    )


def test_a_row_that_expects_a_cpu_tensor_to_be_rejected_skips_on_the_simulator(tmp_path):
    source = 'ROWS = [pytest.param("must be a CUDA tensor"), pytest.param("must be 2-D")]'
    assert adapt(tmp_path, source, role="test").text.count("is_simulator") == 1


def test_the_tier_policy_leaves_a_projects_other_tests_alone(tmp_path):
    source = 'def applies(path):\n    return "tests/" in path and "benchmarks/tests/" not in path'
    text = adapt(tmp_path, source, role="test").text
    assert '"tests/ops/" in path and "benchmarks/tests/" not in path' in text


def test_the_timeline_option_goes_and_other_options_stay(tmp_path):
    source = """
    def pytest_addoption(parser):
        parser.addoption("--trace-kernel")
        parser.addoption("--seed")

    def pytest_configure(config):
        if config.getoption("--trace-kernel"):
            enable()
    """
    text = adapt(tmp_path, source, role="test").text
    assert text.split() == ["def", "pytest_addoption(parser):", 'parser.addoption("--seed")']
