"""The adapted classes are run: the GPU kernel must get the counts that it got before."""

import functools
import textwrap

import pytest

from tests.rules.adapting import BASE, adapt


def load(text, **names):
    namespace = {"functools": functools, **names}
    exec(textwrap.dedent(BASE["tileops/kernels/kernel_base.py"]) + textwrap.dedent(text), namespace)
    return namespace


ELEMENTWISE = """
    class Map(Kernel):
        def __init__(self, wide, config=None):
            self.wide = wide
            cfg = self.default_config
            self.grid = (cfg["threads"], cfg["num_per_thread"])
            self.init_config(config)

        @property
        def default_config(self):
            {}

        def forward(self):
            return self.grid, (self.config["threads"], self.config["num_per_thread"])

    def plan(wide):
        return {{"threads": 128 if wide else 64, "num_per_thread": 8 if wide else 4}}
"""
DEFAULTS = {
    "literal": 'return {"threads": 128, "num_per_thread": 8 if self.wide else 4}',
    "helper": "return plan(self.wide)",
}


@pytest.mark.parametrize("default", DEFAULTS.values(), ids=DEFAULTS)
def test_block_size_replaces_both_factors(tmp_path, default):
    source = ELEMENTWISE.format(default)
    result = adapt(tmp_path, source, "kernel")
    old, new = load(source)["Map"], load(result.text)["Map"]
    assert "K11" in {edit.code for edit in result.edits}
    assert new(True).default_config == new(True).config == {"block_size": 1024}
    for wide in (False, True):
        assert new(wide).forward() == old(wide).forward()


@pytest.mark.parametrize("default", DEFAULTS.values(), ids=DEFAULTS)
@pytest.mark.parametrize("block_size, per_thread", [(256, 2), (300, 2), (1, 1)])
def test_grid_and_indices_agree_for_any_block_size(tmp_path, default, block_size, per_thread):
    new = load(adapt(tmp_path, ELEMENTWISE.format(default), "kernel").text)["Map"]
    assert new(True, {"block_size": block_size}).forward() == ((128, per_thread),) * 2


WRAPPED = """
    @torch.library.custom_op("top::sum_fwd", mutates_args=())
    def _sum(block_m, threads, x):
        return block_m, threads, x

    @_sum.register_fake
    def _(block_m, threads, x):
        _ = (block_m, threads)
        return x

    class Sum(Kernel):
        @property
        def default_config(self):
            return {{"block_m": 4, "threads": {}}}

        def forward(self, x):
            self.init_config()
            threads = self.config["threads"]
            return _sum(self.config["block_m"], threads, x)
"""


def test_a_constant_count_leaves_the_custom_op(tmp_path):
    text = adapt(tmp_path, WRAPPED.format(256), "kernel").text
    assert "def _sum(block_m, x):\n    return block_m, Sum._gpu_threads, x" in text
    assert "def _(block_m, x):\n    _ = (block_m,)" in text
    assert 'self.init_config()\n        return _sum(self.config["block_m"], x)' in text


def test_a_computed_count_stays_in_the_custom_op_and_says_so(tmp_path):
    result = adapt(tmp_path, WRAPPED.format("min(self.n, 256)"), "kernel")
    assert "def _sum(block_m, threads, x):" in result.text
    assert 'return {"block_m": 4}' in result.text
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["C6"]


FAMILY = """
    class Base(Kernel):
        @property
        def default_config(self):
            return {{"rows": 2, "threads": 128}}

        def forward(self):
            self.init_config()
            return {}

    class Wide(Base):
        @property
        def default_config(self):
            return {{"rows": 1, "threads": 512}}
"""


def test_a_subclass_keeps_its_own_count_when_the_config_is_spread(tmp_path):
    classes = load(adapt(tmp_path, FAMILY.format("dict(**self.config)"), "kernel").text)
    assert classes["Wide"]().default_config == {"rows": 1}
    assert classes["Base"]().forward() == {"rows": 2, "threads": 128}
    assert classes["Wide"]().forward() == {"rows": 1, "threads": 512}


def test_a_config_that_escapes_keeps_its_keys(tmp_path):
    result = adapt(tmp_path, FAMILY.format('launch(self.config, self.config["threads"])'), "kernel")
    assert result.edits == []
    assert {diagnostic.code for diagnostic in result.diagnostics} == {"C6"}


def test_a_count_that_must_follow_another_key_stays(tmp_path):
    source = FAMILY.format('split(self.config["rows"], self.config["threads"])')
    source += "\n    def split(rows, threads):\n        assert threads == rows * 64\n"
    assert adapt(tmp_path, source, "kernel").edits == []


def test_a_read_keeps_its_fallback(tmp_path):
    source = FAMILY.format('self.config.get("h_threads", self.config["threads"])')
    assert load(adapt(tmp_path, source, "kernel").text)["Wide"]().forward() == 512


def test_tests_follow_the_config(tmp_path):
    source = """
        from tileops.kernels.mapping import MapKernel

        def test_small_blocks():
            check(MapKernel(True, config={"threads": 64, "num_per_thread": 2}))

        def test_default():
            assert MapKernel(True).default_config["num_per_thread"] == 8
    """
    kernel = ELEMENTWISE.format(DEFAULTS["literal"]).replace("Map", "MapKernel")
    header = "\n    from tileops.kernels.kernel_base import Kernel\n"
    result = adapt(tmp_path, source, "test", {"tileops/kernels/mapping.py": header + kernel})
    assert 'config={"block_size": 64 * 2}' in result.text
    assert ("K9", "def test_default", "") in [(e.code, e.before, e.after) for e in result.edits]
