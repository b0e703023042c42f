import importlib
import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import stand_in
import torch
from hypothesis import HealthCheck, settings

from cgl_ext import _C

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A test that asks for several threads must get them, however busy the machine is.
os.environ["CGL_SHARE_CORES"] = "0"

BUILD = _C.build_info()
GPU = ["cuda"] if BUILD["cuda_architectures"] and torch.cuda.is_available() else []
if os.environ.get("CGL_STAND_IN") == "1":
    assert stand_in.AVAILABLE, "the stand-in device needs a build with CGL_EMULATION=1"
    GPU = ["stand-in"]


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        action="append",
        default=[],
        choices=["pyg", "ray", "gpu"],
        help="fail the tests that need this where they would be skipped",
    )


def pytest_report_header():
    return f"cgl_ext backends: {', '.join(BUILD['cpu_backends'] + GPU)}; torch {torch.__version__}"


def pytest_configure(config):
    config.addinivalue_line("markers", "native: runs on every backend, and under the sanitizers")
    config.addinivalue_line("markers", "gpu: runs on a GPU, or with CGL_STAND_IN=1 on its stand-in")
    config.addinivalue_line("markers", "emulate: on the stand-in, uses the emulated kernels")
    config.addinivalue_line("markers", "pyg: needs PyTorch Geometric")
    config.addinivalue_line("markers", "ray: needs Ray")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for library in {"pyg", "ray"}.intersection(item.fixturenames):
            item.add_marker(library)
        if "device" in item.fixturenames:
            item.add_marker("native")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        devices = [parameters.get(name) for name in ("device", "real_device")]
        if "gpu" in item.fixturenames or any(name in devices for name in GPU):
            item.add_marker("gpu")
            if GPU == ["stand-in"] and re.search("compile|opcheck|trace|threads", item.name):
                item.add_marker(pytest.mark.skip("the stand-in has one thread and no tracers"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=BUILD["cpu_backends"] + GPU)
def device(request):
    """Runs a test on each instruction set, on the CUDA emulation of a test build, and on a GPU."""
    if request.param in GPU:
        yield request.getfixturevalue("gpu")
        return
    _C.set_cpu_backend(request.param)
    yield torch.device("cpu")
    _C.set_cpu_backend(BUILD["isa"])


@pytest.fixture(params=["cpu", *GPU])
def real_device(request):
    """Runs a test on the best instruction set and on a GPU."""
    return request.getfixturevalue("gpu") if request.param in GPU else torch.device("cpu")


@pytest.fixture
def gpu(request):
    if not GPU:
        cannot_run(request, "needs a GPU, or its stand-in: set CGL_STAND_IN=1")
    # Other tests may be far too large for the emulation, so their stand-in uses the CPU's kernels.
    emulate = "device" in request.fixturenames or "emulate" in request.keywords
    with stand_in.stand_in(emulate=emulate) if GPU == ["stand-in"] else nullcontext():
        torch.manual_seed(0)
        yield torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def machine():
    """The stand-in device, for tests that count on it or plant faults in it."""
    if not stand_in.AVAILABLE:
        pytest.skip("needs a build with CGL_EMULATION=1")
    with stand_in.stand_in(gpus=2) as machine:
        yield machine


def cannot_run(request, reason):
    required = request.fixturename in request.config.getoption("require")
    (pytest.fail if required else pytest.skip)(reason)


@pytest.fixture(scope="session")
def pyg(request):
    """The module `torch_geometric`. Tests import it in no other way."""
    if sys.version_info >= (3, 15):
        cannot_run(request, "PyG 2.8.1 does not run on Python 3.15")
    if torch.__version__ >= "2.16":
        cannot_run(request, "PyG 2.8.1 calls torch.jit.script, which torch 2.16 removed")
    return importlib.import_module("torch_geometric")


@pytest.fixture(scope="session")
def ray(request):
    """Says that a test needs Ray, which it must start through support/local_ray.py."""
    if sys.version_info >= (3, 15):
        cannot_run(request, "Ray has no build for Python 3.15")


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("CGL_DATA_ROOT"):
        pytest.skip("needs the real graphs: set CGL_DATA_ROOT")
    return Path(os.environ["CGL_DATA_ROOT"])
