"""Builds cgl_ext._C with CMake and Ninja. docs/install.md lists the CGL_* build variables."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import shorten

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
OLDEST_NVCC = 12  # The first that compiles C++20.
DEFAULT_ARCHITECTURES = (80, 90, 100, 120)  # The kernels need at least the first.


class BuildError(Exception):
    """A tool is missing or has failed. The message is one line that says how."""


def switch(name: str) -> bool | None:
    """An environment variable that is 0, 1 or unset."""
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        sys.exit(f"{name} must be 0 or 1, got {value!r}")
    return value == "1" if value else None


def run(*command: str) -> str:
    """Run a tool and return what it printed."""
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"{command[0]} does not start: {error.strerror}") from None
    print(done.stdout, end="")
    if done.returncode != 0:
        lines = re.sub(r"(?<=\S)\n  (?=[A-Za-z])", " ", done.stdout)  # CMake wraps long lines.
        cause = re.search(r"(?:error: #error --|error:|fatal\s*:|(?=Could NOT find))(.*)", lines)
        raise BuildError(
            shorten(cause[1], 160, placeholder="") if cause else f"{command[0]} failed"
        )
    return done.stdout


def find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(os.environ.get("CUDACXX") or (f"{home}/bin/nvcc" if home else "nvcc"))
    if not nvcc:
        raise BuildError("nvcc was not found: put it on PATH or set CUDA_HOME")
    release = re.search(r"release (\d+)\.\d+", run(nvcc, "--version"))
    if release and int(release[1]) < OLDEST_NVCC:
        raise BuildError(f"{nvcc} is {release[0]}, and CUDA {OLDEST_NVCC} or newer is needed")
    return nvcc


def architectures(nvcc: str) -> str:
    """CMake's list for the GPUs of this machine, or else for the usual ones that nvcc knows."""
    known = {int(number) for number in re.findall(r"sm_(\d+)", run(nvcc, "--list-gpu-code"))}
    try:
        listed = run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    except BuildError:
        listed = ""
    present = {int(text.replace(".", "")) for text in re.findall(r"(?m)^\d+\.\d$", listed)}
    wanted = {gpu for gpu in present if gpu >= DEFAULT_ARCHITECTURES[0]}
    wanted = wanted or known.intersection(DEFAULT_ARCHITECTURES)
    # A GPU that nvcc does not know gets the PTX of an earlier one, which its driver compiles.
    # The latest gets PTX too, for GPUs to come. A number without "-real" stands for both forms.
    with_ptx = {max(n for n in known if n <= gpu) for gpu in {*(wanted - known), max(wanted)}}
    built = sorted((wanted & known) | with_ptx)
    return ";".join(str(n) if n in with_ptx else f"{n}-real" for n in built)


def build(folder: Path, options: dict[str, object]) -> None:
    """Build with CUDA if that is wanted and works, and otherwise record in the module why not."""

    def cmake(**cuda: object) -> None:
        defines = [f"-D{key}={value}" for key, value in (options | cuda).items()]
        # A cache from an earlier isolated build names tools that are gone, hence --fresh.
        run("cmake", "--fresh", "-GNinja", f"-S{ROOT}", f"-B{folder}", *defines)
        run("cmake", "--build", str(folder))

    wanted, reason = switch("CGL_CUDA"), "CGL_CUDA was 0"
    if wanted is not False:
        try:
            nvcc = find_nvcc()
            targets = os.environ.get("CUDAARCHS") or architectures(nvcc)
            return cmake(CGL_CUDA=True, CMAKE_CUDA_COMPILER=nvcc, CMAKE_CUDA_ARCHITECTURES=targets)
        except BuildError as error:
            if wanted:
                sys.exit(f"CGL_CUDA=1, but the build with CUDA failed: {error}")
            print(f"Building for the CPU alone: {error}")
            # The reason becomes a C string, by way of CMake and a shell.
            reason = " ".join(re.findall(r"[A-Za-z0-9_.,:/+=!-]+", str(error)))
    cmake(CGL_CUDA=False, CGL_WITHOUT_CUDA=reason)


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        import pybind11

        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        # The folder is the same for every kind of install, so that a compiler cache finds its work.
        folder = ROOT / "build" / f"cmake-{sys.implementation.cache_tag}"
        options: dict[str, object] = {
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),
            "CGL_EMULATION": bool(switch("CGL_EMULATION")),
            "CGL_SANITIZE": bool(switch("CGL_SANITIZE")),
        }
        try:
            build(folder, options)
        except BuildError as error:
            sys.exit(f"The build failed: {error}")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / target.name, target)


if __name__ == "__main__":
    setup(ext_modules=[Extension("cgl_ext._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
