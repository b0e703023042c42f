"""The choice of a device, on stand-ins for GPUs that fail in each known way."""

import pytest
import torch
from typer.testing import CliRunner

import cgl_ext as cgl
from cgl_ext import _C
from cgl_ext.cli import app
from cgl_ext.learner import device
from cgl_ext.learner.device import pick_device, usable_gpus

OLD_DRIVER = "The NVIDIA driver on your system is too old"
NO_IMAGE = "CUDA: no kernel image is available for execution on the device"


def raises(message):
    def fail(*_):
        raise RuntimeError(f"{message}\nHere torch gives advice on debugging.")

    return fail


def old_driver(patch):
    """torch then still counts the GPU, by way of NVML."""
    for name in ("init", "current_device", "get_device_name", "get_device_capability"):
        patch.setattr(torch.cuda, name, raises(OLD_DRIVER))
    patch.setattr(torch.cuda, "is_available", lambda: False)


def old_gpu(patch):
    patch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))


def cpu_build(patch):
    build = _C.build_info() | {"cuda_architectures": [], "without_cuda": "nvcc was not found"}
    patch.setattr(_C, "build_info", lambda: build)


def other_architecture(patch):
    mmd2 = device.mmd2
    patch.setattr(device, "mmd2", lambda x, y: (raises(NO_IMAGE) if x.is_cuda else mmd2)(x, y))


def wrong_answer(patch):
    mmd2 = device.mmd2
    patch.setattr(device, "mmd2", lambda x, y: mmd2(x, y) * (1.01 if x.is_cuda else 1))


FAULTS = {
    old_driver: OLD_DRIVER,
    old_gpu: "compute capability 7.5",
    cpu_build: "nvcc was not found",
    other_architecture: NO_IMAGE,
    wrong_answer: "another answer than the CPU",
}


def test_a_working_gpu_is_tried_once_and_used(machine, caplog):
    random_state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cuda"):
        assert pick_device("auto") == torch.device("cuda", 0)
    launches = len(machine.launches)
    assert {"_C.aggregate", "_C.mmd2"} <= set(machine.launches)
    assert pick_device("auto") == pick_device("cuda") == pick_device("cuda:0")
    assert len(machine.launches) == launches
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [gpu.index for gpu in usable_gpus()] == [0, 1]
    assert caplog.messages == []


@pytest.mark.parametrize(("plant", "reason"), FAULTS.items())
def test_a_gpu_that_fails_is_passed_over_unless_it_was_asked_for(machine, caplog, plant, reason):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        assert pick_device("auto").type == pick_device("auto").type == "cpu"
        (line,) = caplog.messages
        assert reason in line
        assert "\n" not in line
        assert usable_gpus() == []
        with pytest.raises(cgl.InputError, match=reason):
            cgl.Learner(device="cuda")
        assert reason in CliRunner().invoke(app, ["info"], catch_exceptions=False).output
    assert pick_device("cuda").type == "cuda"


@pytest.mark.parametrize("name", ["cpu", "auto"])
def test_an_old_driver_does_not_stop_a_run(machine, name):
    with pytest.MonkeyPatch.context() as patch:
        old_driver(patch)
        result = cgl.run(strategies="bare", device=name, epochs=1, progress=False)
    assert result["results"][0]["ap"] > 0
    assert machine.launches == []


def test_without_a_gpu_nothing_is_said(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert pick_device("auto").type == "cpu"
    assert caplog.messages == []
    with pytest.raises(cgl.InputError, match="finds no device cuda"):
        pick_device("cuda")
