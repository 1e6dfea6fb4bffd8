import pytest

from tileops.port.verify.scopes import missing_helpers

COMPLETE = {
    "closure": "def kernel(n):\n    def main():\n        return n + len([n])\n    return main",
    "defined-later": "def kernel():\n    return align(3)\ndef align(n):\n    return n",
    "comprehension": "def kernel(rows):\n    return [x for row in rows for x in row]",
    "shared-state": "from tileops.trace import trace\ndef kernel():\n    trace.mark()",
    "enum": "from tileops.kinds import Kind\ndef kernel(k):\n    return Kind(k) is Kind.A",
    "walrus": "def kernel(n):\n    return (m := n) + m",
    "global": "def setup():\n    global TABLE\n    TABLE = {}\ndef kernel():\n    return TABLE",
    "our-language": "from tileops.lang import T\ndef kernel():\n    import re\n    return T, re",
}
INCOMPLETE = {
    "call": ("def kernel(n):\n    return align(n)", "align", 2),
    "constant": ("def kernel(n):\n    def main():\n        return n * WIDTH", "WIDTH", 3),
    "decorator": ("@jit\ndef kernel():\n    pass", "jit", 1),
    "default": ("def kernel(n=WIDTH):\n    pass", "WIDTH", 1),
    "another-function's-local": ("def other(pad):\n    pad\ndef kernel():\n    pad()", "pad", 4),
    "method-is-no-global": ("class A:\n    def pad(s): ...\ndef kernel():\n    pad()", "pad", 4),
    "sibling-import": ("def kernel():\n    from .tools import pad\n    pad()", "pad", 2),
    "project-import": ("from tileops.utils import pad as p\ndef kernel():\n    p()", "pad", 1),
    "no-kernel": ("def other(): ...", "kernel", None),
}


@pytest.mark.parametrize("source", COMPLETE.values(), ids=COMPLETE)
def test_complete_file(source):
    assert list(missing_helpers(source, "kernels.py", ["kernel"])) == []


@pytest.mark.parametrize("source, name, line", INCOMPLETE.values(), ids=INCOMPLETE)
def test_missing_name(source, name, line):
    [found] = missing_helpers(source, "kernels.py", ["kernel"])
    assert (found.code, found.line) == ("V6", line)
    assert f"`{name}`" in found.message
