"""Which kernel functions an operator gets prompts for, given its constants."""

import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.fixtures import snapshot
from tests.port.support import definitions, port

FACTORY = """
def {name}(N):
    @tilelang.jit(out_idx=[1])
    def _func():
        @T.prim_func
        def main(x: T.Tensor((N,), "float32"), y: T.Tensor((N,), "float32")):
            with T.Kernel(1):
                T.copy(x, y)

        return main

    return _func

"""
KERNELS = """
import functools

import tilelang
import tilelang.language as T
import torch

from tileops.kernels.kernel_base import Kernel

GROWING = ["right"]
FIXED = frozenset({{"left", "up"}})
{factories}
class Other(Kernel):
    default_config = {{}}

    def forward(self, x):
        return other(4)()(x)


class Chooser(Kernel):
    default_config = {{}}
    STYLE = "left"

    def __init__(self, N, kind, dtype=None, config=None):
        self.N, self.kind = N, kind
        self.wish = (config or {{}}).get("wish")
{init}

    def forward(self, x):
        spare = self.N + 1
        if {test}:
            return left(self.N)()(x)
        elif self.N:
            return right(spare)()(x)
{kernel}
"""
OPS = """
import functools

import torch

from tileops.kernels.{module} import Chooser, Other
from tileops.ops.op_base import Op


class Base(Op):
    kernel_cls = Other
    KIND = "right"

    @property
    def default_kernel_map(self):
        return {{"one": self.kernel_cls}}

    def forward(self, x):
        return {build}(x)


class {name}(Base):
    kernel_cls = Chooser
    KIND = "left"
{op}
"""
DEFAULTS = {
    "test": 'self.kind == "left"',
    "build": 'self.kernel_map["one"](4, self.KIND)',
    **dict.fromkeys(("init", "kernel", "op", "case"), ""),
}
MADE = "\nParent = Chooser\n\nclass Made(Parent):\n    pass\n"
LEFT, BOTH = ["left"], ["left", "right"]

# Each changes some of the defaults. Where both functions stay, a naive reading would lose one.
CASES = {
    "a constant through the kernel map": ({}, LEFT),
    "a class attribute": ({"test": 'self.STYLE == "left"'}, LEFT),
    "a constant set": ({"test": "self.kind in FIXED"}, LEFT),
    "one false term": ({"test": 'not (self.N > 8 and self.kind == "right")'}, LEFT),
    "a config that is never passed": ({"test": "self.wish is None"}, LEFT),
    "a dtype that was checked": (
        {
            "init": "if dtype not in (torch.float16,):\n    raise ValueError\nself.type = dtype",
            "test": "self.type != torch.bool",
            "build": 'self.kernel_map["one"](4, "left", x.dtype)',
        },
        LEFT,
    ),
    "a size": ({"test": "len(x) > 8"}, BOTH),
    "the user's argument": (
        {"op": "    def __init__(self, kind):\n        self.KIND = kind\n"},
        BOTH,
    ),
    "two names of one dtype": (
        {
            "init": "self.type = dtype",
            "test": "self.type != torch.half",
            "build": 'self.kernel_map["one"](4, "left", torch.float16)',
        },
        BOTH,
    ),
    "a second call": (
        {"op": '    def more(self):\n        return self.kernel_map["one"](4, "right")\n'},
        BOTH,
    ),
    "a call in a helper": (
        {"op": "    def more(self):\n        f(self.kernel_cls)\n\ndef f(c):\n    c(4, 'up')\n"},
        BOTH,
    ),
    "a class that is handed away": (
        {"op": "    def more(self):\n        return functools.partial(self.kernel_cls, 4)('up')\n"},
        BOTH,
    ),
    "unknown keywords": (
        {
            "test": "self.wish is None",
            "build": 'self.kernel_map["one"](4, "left", **self.options)',
        },
        BOTH,
    ),
    "a method that changes it": (
        {"kernel": '\n    def turn(self):\n        self.kind = "right"\n'},
        BOTH,
    ),
    "a change from outside": (
        {"op": '    def turn(self, kernel):\n        kernel.kind = "right"\n'},
        BOTH,
    ),
    "a change by a computed name": (
        {"kernel": "\n    def turn(self, name, value):\n        setattr(self, name, value)\n"},
        BOTH,
    ),
    "an assignment onto the class": (
        {"test": 'self.STYLE == "left"', "kernel": '\n\nChooser.STYLE = "right"\n'},
        BOTH,
    ),
    "a list that grows": (
        {"test": "self.kind not in GROWING", "init": "GROWING.append(str(N))"},
        BOTH,
    ),
    "a loop": (
        {"init": 'for _ in range(N):\n    self.kind = kind\n    kind = "right"'},
        BOTH,
    ),
    "a closure": (
        {"init": 'def turn():\n    nonlocal kind\n    kind = "up"\nturn()\nself.kind = kind'},
        BOTH,
    ),
    "a handler": (
        {
            "init": 'try:\n    kind = "up"\n    1 / N\n    kind = "left"\n'
            "except Exception:\n    pass\nself.kind = kind"
        },
        BOTH,
    ),
    "a subclass inside a function": (
        {
            "test": 'self.STYLE == "left"',
            "op": "    def more(self):\n        class Turned(Chooser):\n            STYLE = 'up'\n",
        },
        BOTH,
    ),
    "a computed base": (
        {"op": "    def more(self):\n        Made(4, 'left')\n" + MADE},
        [*BOTH, "other"],
    ),
    "a test that builds the class": ({"case": 'Chooser(4, "right")(None)'}, BOTH),
}
NAMES = {case: f"Case{chr(ord('A') + at)}xFwdOp" for at, case in enumerate(CASES)}


@pytest.fixture(scope="module")
def reached(run, sample, tmp_path_factory):
    """A project with an operator for each case, and the porter's report."""
    library = shutil.copytree(sample, tmp_path_factory.mktemp("reach") / "library")
    source = library / "src/tileops"
    entry = (source / "manifest/reduction.yaml").read_text().partition("  source:")[0]
    factories = "".join(FACTORY.format(name=name) for name in ("left", "right", "other"))
    for case, (changes, _) in CASES.items():
        name = NAMES[case]
        holes = {**DEFAULTS, **changes, "name": name, "module": name.lower()}
        holes["init"] = textwrap.indent(holes["init"], " " * 8)
        (source / f"kernels/{name.lower()}.py").write_text(
            KERNELS.format(**holes, factories=factories)
        )
        (source / f"ops/{name.lower()}.py").write_text(OPS.format(**holes))
        (source / f"manifest/{name}.yaml").write_text(entry.replace("SoftmaxFwdOp", name))
        if holes["case"]:
            imports = f"from tileops.kernels.{name.lower()} import Chooser\n"
            imports += f"from tileops.ops.{name.lower()} import {name}\n"
            test = f"{imports}\n\ndef test_it():\n    {name}()\n    {holes['case']}\n"
            (library / f"tests/ops/test_{name.lower()}.py").write_text(test)
    root = library.with_name("project")
    return root, port(run, library, root, *NAMES.values())


@pytest.mark.parametrize("case", CASES)
def test_the_functions_that_are_prompted(reached, case):
    assert reached[1][NAMES[case]]["extracted_functions"] == CASES[case][1]


def test_what_is_never_launched_is_not_extracted(reached):
    root, report = reached[0], reached[1][NAMES["a constant through the kernel map"]]
    assert list(definitions(root / report["extracted_file"])) == LEFT
    wrapper = definitions(root / report["wrapper_path"])
    assert list(wrapper) == ["Chooser"] and "never takes this path" in wrapper["Chooser"]


def test_what_a_config_could_choose_stays_without_a_prompt(reached):
    root, report = reached[0], reached[1][NAMES["a config that is never passed"]]
    assert list(definitions(root / report["extracted_file"])) == BOTH
    # The conductor's script needs a delivery for each name in the relative import.
    wrapper = (root / report["wrapper_path"]).read_text()
    assert [line.split()[-1] for line in wrapper.split("\n") if line.startswith("from .")] == LEFT


def test_a_cut_leaves_no_name_unbound_or_unused(reached):
    files = [path for path in snapshot(reached[0]) if path.startswith("tileops/kernels/reduction/")]
    lint = [sys.executable, "-m", "ruff", "check", "--no-cache", *(f for f in files if ".py" in f)]
    done = subprocess.run(lint, cwd=reached[0], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
