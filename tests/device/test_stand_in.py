"""The stand-in is only evidence while it is called as the real torch-npu would be."""

import ast
import os
import zipfile
from pathlib import Path

import pytest

STAND_IN = ast.parse((Path(__file__).parent / "stand_in/torch_npu/__init__.py").read_text())
MODULES = ("__init__", "utils", "memory", "random", "graphs", "streams")


@pytest.fixture(scope="module")
def wheel():
    if "TILEOPS_TORCH_NPU_WHEEL" not in os.environ:
        pytest.skip("set TILEOPS_TORCH_NPU_WHEEL to the file that `pip download torch-npu` gives")
    with zipfile.ZipFile(os.environ["TILEOPS_TORCH_NPU_WHEEL"]) as archive:
        yield archive


def signatures(body, prefix=""):
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from signatures(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            parameters = [argument.arg for argument in node.args.args]
            yield prefix + node.name, (parameters, [ast.unparse(d) for d in node.args.defaults])


def test_signatures_are_the_real_ones(wheel):
    real = {}
    for module in MODULES:
        real.update(signatures(ast.parse(wheel.read(f"torch_npu/npu/{module}.py")).body))
    ours = dict(signatures(STAND_IN.body))
    assert len(ours) > 15
    assert ours == {name: real.get(name) for name in ours}


def test_names_are_exported_as_torch_npu(wheel):
    tree = ast.parse(wheel.read("torch_npu/npu/__init__.py"))
    exported = {getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "id")}
    exported |= {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}  # __all__
    assert {name.partition(".")[0] for name, _ in signatures(STAND_IN.body)} <= exported
    assert "default_generators" in exported


def test_property_names_are_bound_in_the_native_library(wheel):
    library = wheel.read("torch_npu/lib/libtorch_npu.so")
    fields = [node.arg for node in ast.walk(STAND_IN) if isinstance(node, ast.keyword)]
    chip = fields[fields.index("name") :]
    assert "vector_core_num" in chip
    assert [field for field in chip if f"{field}\0".encode() not in library] == []
