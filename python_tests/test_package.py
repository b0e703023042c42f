"""The package's shape: its layers, its stubs, and what importing it does."""

import ast
import os
import shutil
import subprocess
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
import torch

import cgl_ext as cgl
from cgl_ext import _C

PACKAGE = Path(cgl.__file__).parent
# A package may import those before it, and the private modules at the top, which import none.
LAYERS = [
    *("graph", "features", "ops", "reference", "nn", "pyg", "strategies"),
    *("state", "learner", "data", "tabular", "experiment", "cli"),
]


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@cache
def imports(package):
    """The package's modules that each one imports, also in functions or for type checking."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    found = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        wanted = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                wanted |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                # These two are there before the top module has imported anything.
                names = {alias.name for alias in node.names} - {"_C", "__version__"}
                wanted |= {f"{source}.{n}" if f"{source}.{n}" in found else source for n in names}
        found[name.removesuffix(".__init__")] = wanted & found.keys()
    return found


def level(module):
    top = module.partition(".")[2].partition(".")[0]
    if top in ("", "__main__"):
        return len(LAYERS)
    return -1 if top.startswith("_") else LAYERS.index(top)


def test_imports_follow_the_layers():
    pairs = [(user, used) for user, modules in imports(PACKAGE).items() for used in modules]
    assert len(pairs) > 100
    assert [(user, used) for user, used in pairs if level(used) > level(user)] == []


def test_no_import_closes_a_circle():
    TopologicalSorter(imports(PACKAGE)).prepare()  # Its CycleError names the modules.


@pytest.mark.parametrize(
    "line", ["def f(): import toy.a", "if TYPE_CHECKING: from toy.a import A", "from . import a"]
)
def test_a_hidden_circle_is_found(tmp_path, line):
    (tmp_path / "toy").mkdir()
    for name, code in {"__init__": "", "a": "from toy import b", "b": line}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(code)
    with pytest.raises(CycleError):
        TopologicalSorter(imports(tmp_path / "toy")).prepare()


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
