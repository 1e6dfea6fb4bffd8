import itertools
import random

import pytest

from tests.rules.adapting import PRELUDE, adapt, assert_becomes

CASES = {
    "branch-and-its-locals": (
        "K8",
        "kernel",
        """
        def build(config, tune=False):
            import warnings

            limit = len(config)
            if tune and limit:
                warnings.warn("slow")
            elif config:
                # The caller knows best.
                return config
            else:
                return {}
        """,
        """
        def build(config):
            if config:
                # The caller knows best.
                return config
            else:
                return {}
        """,
    ),
    "elif-becomes-else": (
        "O3",
        "op",
        "def f(a, tune):\n    if a:\n        g()\n"
        "    elif not tune:\n        h()\n    else:\n        i()",
        "def f(a):\n    if a:\n        g()\n    else:\n        h()",
    ),
    "call-kept-for-its-effect": (
        "O3",
        "op",
        "def f(tune):\n    kernel = build()\n    if tune:\n        kernel.autotune()",
        "def f():\n    build()",
    ),
    "only-keyword-parameter": ("O3", "op", "def f(a, *, tune=False): ...", "def f(a): ..."),
    "literal-by-position": (
        "O3",
        "op",
        """
        class Norm:
            def __init__(self, n, tune, affine): ...

        norm = Norm(4, True, False)
        """,
        """
        class Norm:
            def __init__(self, n, affine): ...

        norm = Norm(4, False)
        """,
    ),
    "state-and-keys": (
        "O3",
        "op",
        """
        def f(self, n, tune):
            self._tune = tune
            key = (n, getattr(self, "tune", None))
            return {"n": n, "tune": self._tune}, key
        """,
        'def f(self, n):\n    key = (n,)\n    return {"n": n}, key',
    ),
    "comments-stay-with-their-items": (
        "O3",
        "op",
        "op = Op(\n    n,  # rows\n    tune=True,  # slow\n    # in bytes\n    size=4,\n)",
        "op = Op(\n    n,  # rows\n    # in bytes\n    size=4,\n)",
    ),
    "globals-that-only-tuning-used": (
        "K8",
        "kernel",
        """
        WIDTHS = (1, 2)
        ALIGN = 8

        def candidates():
            return [width * ALIGN for width in WIDTHS]

        class A(Kernel):
            def autotune(self):
                return candidates()

            def forward(self):
                return ALIGN
        """,
        "ALIGN = 8\n\nclass A(Kernel):\n    def forward(self):\n        return ALIGN",
    ),
    "column-in-the-middle-of-computed-rows": (
        "T3",
        "bench",
        """
        def _rows():
            return [pytest.param(*shape, True, False, id=name) for name, shape in shapes()]

        @pytest.mark.parametrize("m, n, tune, affine", _rows())
        def test_norm(m, n, tune, affine):
            Op(affine, tune=tune)
        """,
        """
        def _rows():
            return [pytest.param(*shape, False, id=name) for name, shape in shapes()]

        @pytest.mark.parametrize("m, n, affine", _rows())
        def test_norm(m, n, affine):
            Op(affine)
        """,
    ),
    "table-of-only-tune": (
        "T3",
        "test",
        '@pytest.mark.parametrize("tune", [False, True])\n'
        "def test_a(tune):\n    check(Op(tune=tune))",
        "def test_a():\n    check(Op())",
    ),
    "one-assertion-about-tuning": (
        "T3",
        "test",
        "def test_a():\n    assert op.kernel.autotune_configs\n    assert op(1) == 2",
        "def test_a():\n    assert op(1) == 2",
    ),
}


@pytest.mark.parametrize("code, role, before, after", CASES.values(), ids=CASES)
def test_rewrite(tmp_path, code, role, before, after):
    assert_becomes(tmp_path, code, role, before, after)


def test_candidates_that_a_heuristic_reads_stay(tmp_path):
    source = """
        class A(Kernel):
            @property
            def autotune_configs(self):
                return [{"block": 8}]

            def forward(self):
                return self.autotune_configs[0]
    """
    assert "def autotune_configs" in adapt(tmp_path, source, "kernel").text


def test_dropped_cases_are_listed_at_their_lines(tmp_path):
    source = """
        @pytest.mark.parametrize(("n", "tune"), [
            pytest.param(8, False),
            pytest.param(8, True),
            pytest.param(9, True, id="odd-tuned"),
        ])
        def test_sum(n, tune):
            check(n)

        def test_is_quick():
            op.autotune()
    """
    result, top = adapt(tmp_path, source, "test"), PRELUDE.count("\n")
    assert [(note.code, note.line - top, note.message) for note in result.diagnostics] == [
        ("T3", 3, "a row of test_sum is left out: it repeats another but for `tune`."),
        ("T3", 9, "test_is_quick is left out: it uses the autotuner's `autotune`."),
    ]
    assert 'pytest.param(9, id="odd")' in result.text


def _condition(rng, depth):
    if depth == 0:
        return rng.choice(["tune", "tune", "a", "b", "flag"])
    left, right, third = (_condition(rng, rng.randrange(depth)) for _ in range(3))
    forms = [f"not {left}", f"{left} and {right}", f"{left} or {right}"]
    return f"({rng.choice([*forms, f'{left} if {third} else {right}'])})"


def _block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        if depth and rng.random() < 0.6:
            for keyword in ["if", "elif", "elif"][: rng.randint(1, 3)]:
                lines += [f"{keyword} {_condition(rng, 2)}:", *_block(rng, depth - 1)]
            if rng.random() < 0.5:
                lines += ["else:", *_block(rng, depth - 1)]
        else:
            note = f"log.append({rng.randrange(100)})"
            lines.append(rng.choice([note, note, note, "return", "flag = True"]))
    return [f"    {line}" for line in lines]


def test_random_functions_behave_as_they_did_untuned(tmp_path):
    rng = random.Random(0)
    source = "\n".join(
        "\n".join([f"def f{n}(log, a, tune, b):", "    flag = False", *_block(rng, 2)])
        for n in range(120)
    )
    text, before, after = adapt(tmp_path, source).text, {}, {}
    assert "tune" not in text
    exec(source, before)
    exec(text, after)
    for n, a, b in itertools.product(range(120), (False, True), (False, True)):
        old, new = [], []
        before[f"f{n}"](old, a, False, b)
        after[f"f{n}"](new, a, b)
        assert old == new, f"f{n}"
