import textwrap

import pytest

from tileops.port.rules import Adapter
from tileops.port.rules.baselines import B6
from tileops.port.source.library import Library

HARNESS = """
import logging
import torch

__all__ = ["BenchmarkBase", "CUPTIError", "bench_kernel"]
_logger = logging.getLogger("bench")
_BUFFER_BYTES = 1024

class CUPTIError(RuntimeError): ...

def _collect(fn):
    _logger.info("collecting %d bytes", _BUFFER_BYTES)
    raise CUPTIError

def bench_kernel(fn, args=()):
    return _collect(fn)

def _spread(samples):
    return max(samples) - min(samples)

def announce():
    _logger.info("done")

class BenchmarkBase:
    def profile(self, callee, *tensors):
        return self._build_result(bench_kernel(callee, args=tensors))

    def _build_result(self, samples):
        return {"spread": _spread(samples)}
"""


@pytest.fixture
def adapt(tmp_path):
    """The text and the new imports of one module, in a library that has the harness above."""

    def adapt(source, module="benchmarks.ops.bench_scale"):
        (tmp_path / "tileops/manifest").mkdir(parents=True)
        for name, text in {"benchmarks.benchmark_base": HARNESS, module: source}.items():
            file = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text).lstrip() + "\n")
        library = Library(tmp_path)
        parts = list(map(Adapter(library).adapt, library.module(module).statements))
        imports = {name: origin for part in parts for name, origin in part.imports.items()}
        return "".join(part.text for part in parts).strip(), imports

    return adapt


def test_timer_goes_with_all_that_only_it_needs(adapt):
    text, imports = adapt(HARNESS, "benchmarks.benchmark_base")
    for gone in ("CUPTI", "bench_kernel", "_collect", "_BUFFER_BYTES", "_spread", "_build_result"):
        assert gone not in text
    assert '_logger = logging.getLogger("bench")' in text
    assert "measure(callee, *tensors).row(" in text
    assert imports["measure"] == "tileops.device.timing.measure"


TIMER = "from benchmarks.benchmark_base import bench_kernel\n"
CHANGED = {
    "B1-keyword": (
        TIMER + "ms = bench_kernel(op, args=inputs, n_repeat=3)",
        "ms = measure(op, *inputs).latency_ms",
    ),
    "B1-positional": (TIMER + "ms = bench_kernel(op, (x,))", "ms = measure(op, *(x,)).latency_ms"),
    "B1-no-inputs": (TIMER + "ms = bench_kernel(step)", "ms = measure(step).latency_ms"),
    "B1-busy-time": ('ms = row["device_busy_ms"]', 'ms = row["latency_ms"]'),
    "B1-columns": ('keys = ["device_busy_ms", "latency_ms", "gap_ms"]', 'keys = ["latency_ms"]'),
    "B3-record": (
        "class BenchmarkReport:\n    def record(op, result, tag):\n        keep(result)",
        "class BenchmarkReport:\n    def record(op, result, tag):\n        keep(result)\n"
        "        publish(tag, result)",
    ),
    "B4-import": (
        "from fla.ops import chunk as scan\ndef baseline(q):\n    return scan(q, scan=q.scan)",
        'def baseline(q):\n    return optional_baseline("fla.ops.chunk")(q, scan=q.scan)',
    ),
    "B4-silent-fallback": (
        "try:\n    from vllm.ops import topk\nexcept ImportError:\n    topk = None",
        'try:\n    from vllm.ops import topk\nexcept ImportError:\n    note_missing("vllm")\n'
        "    topk = None",
    ),
    "B4-warm-up": (
        "import fla\ndef test_scale(op):\n    def other():\n        fla.run()\n"
        "    op()\n    other()",
        'def test_scale(op):\n    def other():\n        optional_baseline("fla").run()\n'
        "    op()\n    unless_missing(other)()",
    ),
    "B4-inline-check": (
        "from benchmarks.baselines import load\ndef test_scale(op):\n    other = load()\n"
        "    assert_close(other(), 1)\n    assert_close(op(), 1)",
        "def test_scale(op):\n    other = load()\n    with contextlib.suppress(BaselineSkipped):\n"
        "        assert_close(other(), 1)\n    assert_close(op(), 1)",
    ),
    "B4-forward-pass": (
        "from fla import scan\ndef test_scale(x):\n    y = scan(x)\n    table['fla'] = y.grad_fn\n"
        "    compare(table)",
        'def test_scale(x):\n    try:\n        y = optional_baseline("fla.scan")(x)\n'
        "        table['fla'] = y.grad_fn\n    except BaselineSkipped as skipped:\n"
        "        table['fla'] = MissingBaseline(skipped.msg)\n    compare(table)",
    ),
    "B6": (B6.before, B6.after),
    "B5": ("import torch\nfast = torch.compile(slow)", "fast = compiled_baseline(slow)"),
}
UNTOUCHED = {
    "own-function-of-the-timer's-name": ("", "def bench_kernel(fn):\n    return bench_kernel(fn)"),
    "dependency": ("from einops import rearrange\n", "y = rearrange(x)"),
    "standard-library": ("import math\n", "y = math.prod(x)"),
    "shadowed-baseline": ("from fla import scan\n", "def f(scan):\n    return scan()"),
    "optional-standard-module": ("", "try:\n    import tomllib\nexcept ImportError:\n    pass"),
    "check-in-a-benchmark": ("", "def assert_fast(row):\n    assert row"),
    "nvidia-import-in-no-factory": (
        "",
        "def f():\n    import nvidia.ml\n    def g(): ...\n    g()",
    ),
    "other-compile": ("import re\n", 'pattern = re.compile("torch.compile(")'),
}


@pytest.mark.parametrize("before, after", CHANGED.values(), ids=CHANGED)
def test_changed(adapt, before, after):
    assert adapt(before)[0] == after


@pytest.mark.parametrize("imports, source", UNTOUCHED.values(), ids=UNTOUCHED)
def test_untouched(adapt, imports, source):
    assert adapt(imports + source) == (source, {})


def test_compiled_operator_in_a_test_stays_compiled(adapt):
    source = "fast = torch.compile(op)"
    assert adapt(f"import torch\n{source}", "tests.ops.test_scale") == (source, {})


def test_triton_kernel_keeps_its_globals(adapt):
    source = "@triton.jit\ndef scale(x):\n    tl.load(x)"
    assert adapt(f"import triton\nimport triton.language as tl\n{source}") == (
        source,
        {
            "triton": "tileops.device.baselines.triton",
            "tl": "tileops.device.baselines.triton_language",
        },
    )


def test_resolver_answers_with_a_stand_in(adapt):
    source = """
        import importlib

        def _load(name):
            try:
                return importlib.import_module(name)
            except ImportError as error:
                raise RuntimeError("install it") from error

        def assert_agrees(baseline):
            baseline()
    """
    text, _ = adapt(source, "benchmarks.baselines")
    assert 'return MissingBaseline(f"baseline is not installed: {error}")' in text
    assert "@unless_missing\ndef assert_agrees" in text


def test_report_describes_the_back_end(adapt):
    text, _ = adapt('def _get_env_metadata():\n    run(["nvidia-smi"])', "benchmarks.report")
    assert "nvidia" not in text and "get_device_backend().env_metadata()" in text


def test_harness_docstring_loses_the_old_timer(tmp_path):
    (tmp_path / "tileops/manifest").mkdir(parents=True)
    (tmp_path / "benchmarks").mkdir()
    docstring = '"""Benchmarks.\n\n{}Rows go to the report.\n"""'
    outdated = "Timing lives in `benchmarks.timing`.\n\n"
    (tmp_path / "benchmarks/base.py").write_text(docstring.format(outdated) + "\n")
    library = Library(tmp_path)
    assert Adapter(library).header(library.module("benchmarks.base")) == docstring.format("")
