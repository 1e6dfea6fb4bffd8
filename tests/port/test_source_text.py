"""Statements share the library's syntax tree, and are edited at its positions."""

import ast
import gc

import pytest

from tileops.port.link.rewrite import relink
from tileops.port.link.section import Section
from tileops.port.planner import open_library
from tileops.port.source import trees
from tileops.port.source.module import Module

ABOVE = '"""Some lines, so that no statement starts at the first."""\n\nimport torch\n\n'
LOCAL = "from tileops.ops import Op"


def section(text):
    statement = Module("tests.ops.test_a", "test_a.py", "test", ABOVE + text).statements[-1]
    return Section(None, statement, statement.text)


def function(body):
    return "def f():\n" + "".join(f"    {line}\n" if line else "\n" for line in body)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param([LOCAL, "", "Op()"], ["Op()"], id="first"),
        pytest.param(["a()", "", LOCAL, "Op()"], ["a()", "", "Op()"], id="keeps-its-gap"),
        pytest.param(["a()", "", LOCAL], ["a()"], id="last"),
        pytest.param([LOCAL, "", LOCAL], ["pass"], id="all-of-a-block"),
        pytest.param(
            ["# Late.", f"{LOCAL}  # noqa", "# Go.", "Op()"], ["# Go.", "Op()"], id="notes"
        ),
        pytest.param(["from tileops.ops import (", "    Op,", ")", "Op()"], ["Op()"], id="wrapped"),
        pytest.param([LOCAL, "", "@Op", "def g(): ..."], ["@Op", "def g(): ..."], id="decorated"),
        pytest.param(['"""A', '# b"""', LOCAL], ['"""A', '# b"""'], id="below-a-string"),
        pytest.param(
            ["if a:", "    b()", "    # Of b.", "# Of the import.", LOCAL],
            ["if a:", "    b()", "    # Of b."],
            id="below-a-block",
        ),
        pytest.param(
            ["try:", "    a()", "except OSError:", f"    {LOCAL}"],
            ["try:", "    a()", "except OSError:", "    pass"],
            id="in-a-handler",
        ),
        pytest.param([f"{LOCAL}; Op()"], [f"{LOCAL}; Op()"], id="beside-other-code"),
    ],
)
def test_a_local_import_is_removed(before, after):
    assert relink(section(function(before)), lambda node: [], {}) == function(after)


def test_a_local_import_is_replaced_below_its_comment():
    before = section(function(["# Late.", LOCAL, "", "import math"]))
    after = relink(
        before, lambda node: ["import a", "b = a.b"] if hasattr(node, "module") else None, {}
    )
    assert after == function(["# Late.", "import a", "b = a.b", "", "import math"])


@pytest.mark.parametrize(
    "text",
    [
        "# é\nb = [é, 2]\n",
        "a = 1; b = [é, 2]\n",
        "# Above.\nb = [é, 2];\n",
        "a = (\n); b = [é, 2]\n",
    ],
)
def test_positions_hold_in_a_statement_s_own_text(text):
    found = section(text)
    assert found.spans.of(found.tree.body[0].value) == "[é, 2]"


def test_the_walk_is_that_of_ast_without_operators():
    with open(ast.__file__, encoding="utf-8") as file:
        tree = ast.parse(file.read())
    marks = (ast.expr_context, ast.operator, ast.boolop, ast.cmpop, ast.unaryop)
    assert trees.walk(tree) == [node for node in ast.walk(tree) if not isinstance(node, marks)]


def test_garbage_is_collected_again_once_the_library_is_closed(library):
    with pytest.raises(KeyError), open_library(library):
        raise KeyError
    assert gc.isenabled()
    assert not gc.get_freeze_count()
