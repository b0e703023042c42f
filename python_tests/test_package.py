"""The package's shape: its layers, its stubs, and what importing it does."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cgl_ext as cgl
from cgl_ext import _C

PACKAGE = Path(cgl.__file__).parent
LAYERS = ["graph", "ops", "nn", "strategies", "learner", "experiment", "cli"]
MAY_IMPORT = {layer: {*LAYERS[: i + 1]} for i, layer in enumerate(LAYERS)}
MAY_IMPORT |= {layer: MAY_IMPORT[layer] | {"data"} for layer in LAYERS[-3:]}
MAY_IMPORT |= {"data": {"data", "graph"}, "reference": {"reference", "ops", "graph"}}


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_down(layer):
    imported = set()
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("cgl_ext"):
                imported |= {f"{node.module}.{name.name}".split(".")[1] for name in node.names}
    assert imported & MAY_IMPORT.keys() <= MAY_IMPORT[layer]


def test_the_stubs_name_every_native_function():
    stubs = ast.parse((PACKAGE / "_C.pyi").read_text())
    named = {node.name for node in stubs.body if isinstance(node, ast.FunctionDef)}
    assert named == {name for name in dir(_C) if not name.startswith("_")}


def test_every_public_name_loads():
    assert all(getattr(cgl, name).__doc__ for name in cgl.__all__)


def test_the_python_interface_loads_no_heavy_library_and_opens_no_socket():
    result = python(
        "import sys\n"
        "def refuse(event, _): assert event not in ('socket.connect', 'socket.getaddrinfo')\n"
        "sys.addaudithook(refuse)\n"
        "import cgl_ext\n"
        "assert 'torch' not in sys.modules\n"
        "cgl_ext.Learner, cgl_ext.mmd2\n"
        "print(sorted({'pandas', 'scipy', 'matplotlib', 'ogb', 'ray'} & set(sys.modules)))"
    )
    assert result.stdout.strip() == "[]", result.stderr


def test_an_unbuilt_clone_says_what_to_do(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "cgl_ext", ignore=shutil.ignore_patterns("*.so"))
    # -S: an editable install would supply the kernels to any copy.
    command = [sys.executable, "-S", "-c", "from cgl_ext import _C"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "start Python in another folder" in result.stderr


def test_the_instruction_set_can_be_chosen():
    code = "from cgl_ext import _C; print(_C.build_info()['isa'])"
    assert python(code, CGL_CPU_ISA="baseline").stdout.strip() == "baseline"
    with pytest.raises(ValueError, match=r"this machine has .*baseline"):
        _C.set_cpu_backend("avx1024")


def test_a_tensor_without_data_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="CPU or CUDA"):
        _C.hub_length(torch.empty(1, device="meta"), 1)
