"""setup.py's choices, with scripts in place of nvcc, nvidia-smi and CMake."""

import runpy
from pathlib import Path

import pytest

SETUP = runpy.run_path(str(Path(__file__).parent.parent / "setup.py"))
CUDA_12_4, CUDA_13 = "75 80 86 89 90", "75 80 86 89 90 100 103 120"
REFUSAL = (
    "host_config.h:143:2: error: #error -- unsupported GNU version! gcc versions later than 13"
)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds with the given tools, and returns the settings that CMake got last."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CGL_CUDA", "CUDAARCHS", "CUDACXX", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)

    def tool(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def build(release="13.0", known=CUDA_13, gpus=None, refuses=False):
        if release:
            tool("nvcc", f"echo release {release}; printf 'sm_%s\\n' {known}")
        if gpus:
            tool("nvidia-smi", f"printf '%s\\n' {gpus}")
        refusal = f"case $* in *CGL_CUDA=True*) echo '{REFUSAL}'; exit 1; esac" if refuses else ""
        log = tmp_path / "log"
        tool("cmake", f"{refusal}\n[ $1 = --build ] || printf '%s\\n' \"$@\" >{log}")
        SETUP["build"](tmp_path, {})
        lines = log.read_text().splitlines()
        return dict(line[2:].split("=", 1) for line in lines if line.startswith("-D"))

    return build


@pytest.mark.parametrize(
    ("known", "gpus", "expected"),
    [
        (CUDA_13, None, "80-real;90-real;100-real;120"),
        (CUDA_12_4, None, "80-real;90"),
        (CUDA_13, "9.0 8.6 9.0", "86-real;90"),
        (CUDA_12_4, "8.9 12.0", "89-real;90"),
        (CUDA_13, "7.5 8.0", "80"),
        (CUDA_12_4, "7.5", "80-real;90"),
    ],
)
def test_builds_for_the_gpus_present_or_the_usual_ones(build, known, gpus, expected):
    assert build(known=known, gpus=gpus)["CMAKE_CUDA_ARCHITECTURES"] == expected


@pytest.mark.parametrize(
    ("tools", "reason"),
    [
        ({"release": None}, "nvcc was not found"),
        ({"release": "11.8"}, "is release 11.8, and CUDA 12 or newer is needed"),
        ({"refuses": True}, "unsupported GNU version!"),
    ],
)
def test_an_unsuitable_nvcc_gives_a_cpu_build_unless_cuda_is_demanded(
    build, monkeypatch, tools, reason
):
    settings = build(**tools)
    assert settings["CGL_CUDA"] == "False"
    assert reason in settings["CGL_WITHOUT_CUDA"]
    monkeypatch.setenv("CGL_CUDA", "1")
    with pytest.raises(SystemExit, match=reason):
        build(**tools)


def test_variables_overrule_what_is_found(build, monkeypatch):
    monkeypatch.setenv("CUDAARCHS", "90-real")
    assert build(gpus="8.0")["CMAKE_CUDA_ARCHITECTURES"] == "90-real"
    monkeypatch.setenv("CGL_CUDA", "0")
    assert build()["CGL_WITHOUT_CUDA"] == "CGL_CUDA was 0"
