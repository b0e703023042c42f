"""Builds cgl_ext._C with CMake and Ninja. docs/install.md lists the CGL_* build variables."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def switch(name: str) -> bool | None:
    """An environment variable that is 0, 1 or unset."""
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        sys.exit(f"{name} must be 0 or 1, got {value!r}")
    return value == "1" if value else None


def find_nvcc() -> str | None:
    """The CUDA compiler to use, or None for a CPU-only build."""
    wanted = switch("CGL_CUDA")
    if wanted is False:
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(os.environ.get("CUDACXX") or (f"{home}/bin/nvcc" if home else "nvcc"))
    if wanted and not nvcc:
        sys.exit("CGL_CUDA=1, but nvcc was not found: put it on PATH or set CUDA_HOME")
    return nvcc


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        folder = Path(self.build_temp).resolve()
        nvcc = find_nvcc()
        options = {
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),
            "CGL_CUDA": bool(nvcc),
            "CGL_EMULATION": bool(switch("CGL_EMULATION")),
            "CGL_SANITIZE": bool(switch("CGL_SANITIZE")),
        }
        if nvcc:
            options["CMAKE_CUDA_COMPILER"] = nvcc
            options["CMAKE_CUDA_ARCHITECTURES"] = os.environ.get("CUDAARCHS") or "80-real;90"
        defines = [f"-D{key}={value}" for key, value in options.items()]
        source = Path(__file__).resolve().parent
        # --fresh: a cache from an earlier isolated build names tools that are gone.
        configure = ["cmake", "--fresh", "-GNinja", f"-S{source}", f"-B{folder}", *defines]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", str(folder)], check=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / target.name, target)


setup(ext_modules=[Extension("cgl_ext._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
