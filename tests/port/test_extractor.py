"""The extracted file: verbatim, self-contained, in dependency order."""

import random
import runpy
import sys
from pathlib import Path

import pytest

from tests.fixtures import append, edit
from tests.port.support import REDUCTION, SOFTMAX, definitions, load, port

SCRIPT = Path(__file__).parents[2] / "scripts/extract_tl_kernel.py"
WIDTH = "    width = align_up(N, ROW_ALIGNMENT)\n"


@pytest.fixture
def script(monkeypatch, capsys):
    def script(library, out):
        arguments = ["--op-name", "SoftmaxFwdOp", "--gpu-repo-root", library, "--out", out]
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(SCRIPT), run_name="__main__")
        return stop.value.code, capsys.readouterr()

    return script


@pytest.fixture
def extract(script, library, tmp_path):
    """Makes the first factory return an expression, extracts it, and gives the file."""

    def extract(expression, imports=""):
        source = library / REDUCTION / "softmax.py"
        edit(source, WIDTH, f"    if M is None:\n        return {expression}\n{WIDTH}")
        edit(source, "_LONGEST_TILE =", f"{imports}\n_LONGEST_TILE =")
        status, output = script(library, tmp_path / "out/kernels.py")
        assert status == 0, output.err
        return tmp_path / "out/kernels.py"

    return extract


def value(file):
    assert "tileops.kernels" not in file.read_text()
    return load(file)["_softmax_kernel_single"](None, 0, "")


def test_the_script_names_the_functions_and_the_file(script, sample, ported, tmp_path):
    status, output = script(sample, tmp_path)
    file = tmp_path / "_softmax_fwd_kernels.py"
    assert status == 0
    assert output.out.split()[-6:] == [
        *("_softmax_kernel_single", "_softmax_kernel_tiled", "_softmax_kernel"),
        *("[ok]", "wrote", str(file)),
    ]
    assert file.read_bytes() == (ported / SOFTMAX / file.name).read_bytes()


def test_the_script_overwrites_nothing(script, library, tmp_path):
    (tmp_path / "mine.py").write_text("mine")
    assert script(library, tmp_path / "mine.py")[0] == 2
    assert (tmp_path / "mine.py").read_text() == "mine"
    assert script(library, library / "out")[0] == 2


def test_functions_and_helpers_are_verbatim_and_in_order(sample, ported):
    extracted = definitions(ported / SOFTMAX / "_softmax_fwd_kernels.py")
    source = definitions(sample / REDUCTION / "softmax.py")
    source |= definitions(sample / REDUCTION / "_primitives.py")
    assert extracted == {name: source[name] for name in extracted}
    assert [*extracted][:3] == ["align_up", "make_padded_load", "_softmax_kernel_single"]
    assert "device_smem_budget" not in extracted


def test_clashing_names_keep_their_own_meanings(library, extract):
    (library / REDUCTION / "other.py").write_text(
        "ROW_ALIGNMENT = 7\n\n"
        "def align_up(n):\n    return -n * ROW_ALIGNMENT\n\n"
        "def shadowed(align_up):\n    return align_up + 1\n\n"
        "def both(n):\n    return align_up(n), shadowed(align_up=1)\n"
    )
    assert value(extract("both(2), align_up(1, 8)", "from .other import both")) == ((-14, 2), 8)


@pytest.mark.parametrize(
    "imports, expression",
    [
        ("from .other import helper as renamed", "renamed()"),
        ("from . import other", "other.helper()"),
        ("import tileops.kernels.reduction.other as other", "other.helper()"),
        ("from .other import *", "helper()"),
        ("from .other import lazy", "lazy()"),
        ("from .other import TABLE", "TABLE['key']()"),
        ("", "SoftmaxKernel.answer()"),
    ],
    ids=["alias", "module", "dotted", "star", "local-import", "filled-table", "static-method"],
)
def test_a_helper_is_found_however_it_is_reached(library, extract, imports, expression):
    (library / REDUCTION / "deep.py").write_text("BASE = 40\nBASE += 2\n")
    (library / REDUCTION / "other.py").write_text(
        "from .deep import BASE\n\n"
        "def helper():\n    return BASE\n\n"
        "def lazy():\n    from .deep import BASE as base\n\n    return base\n\n"
        "TABLE = {}\nTABLE['key'] = helper\n"
    )
    method = "\n    SEED = 42\n\n    @classmethod\n    def answer(cls):\n        return cls.SEED\n"
    append(library / REDUCTION / "softmax.py", method)
    file = extract(expression, imports)
    assert value(file) == 42
    assert "default_config" not in file.read_text()


@pytest.mark.parametrize("seed", range(5))
def test_random_webs_of_helpers_compute_what_they_did(library, extract, seed):
    """Five modules draw their definitions' names from one small pool."""
    choose = random.Random(seed)
    values = {}
    for module in range(5):
        lines, visible = [], {}
        for number, ((other, name), known) in enumerate(values.items()):
            lines.append(f"from .m{other} import {name} as imported{number}")
            visible[f"imported{number}{'()' if name.islower() else ''}"] = known
        for name in choose.sample(["f", "g", "h", "A", "B"], 3):
            terms = choose.sample(sorted(visible), min(2, len(visible)))
            own = choose.randrange(1000)
            body = " + ".join([str(own), *(f"3 * {term}" for term in terms)])
            lines.append(
                f"def {name}():\n    return {body}" if name.islower() else f"{name} = {body}"
            )
            use = f"{name}()" if name.islower() else name
            visible[use] = values[module, name] = own + 3 * sum(visible[term] for term in terms)
        (library / REDUCTION / f"m{module}.py").write_text("\n".join(lines) + "\n")
    file = extract(use, f"from .m4 import {name}")
    assert value(file) == values[4, name]


def test_c_headers_come_along_with_what_they_include(library, extract):
    (library / REDUCTION / "fast.h").write_text('#include "inner.h"\n')
    (library / REDUCTION / "inner.h").write_text("// inner\n")
    imports = 'import os\n_HEADER = os.path.join(os.path.dirname(__file__), "fast.h")'
    header = Path(value(extract("_HEADER", imports)))
    assert header.with_name("inner.h").read_text() == "// inner\n"
    assert header.parent.name == "out"


def test_a_table_that_the_kernels_read_is_the_one_that_the_class_fills(run, library, tmp_path):
    (library / REDUCTION / "bodies.py").write_text(
        "_BODIES = {}\n\ndef register(name):\n    _BODIES[name] = 1\n\n"
        "def lookup(name):\n    return _BODIES[name]\n"
    )
    source = library / REDUCTION / "softmax.py"
    edit(source, "_LONGEST_TILE =", "from .bodies import lookup, register\n_LONGEST_TILE =")
    edit(source, WIDTH, f"    lookup(dtype)\n{WIDTH}")
    edit(source, "        self.M = M\n", "        self.M = M\n        register(dtype)\n")
    port(run, library, tmp_path / "npu", "SoftmaxFwdOp")
    wrapper = tmp_path / "npu" / SOFTMAX / "softmax.py"
    assert "register" in definitions(wrapper)
    assert "._softmax_fwd_kernels import _BODIES\n" in wrapper.read_text()
