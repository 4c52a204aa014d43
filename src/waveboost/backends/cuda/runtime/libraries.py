"""Which of the CUDA packages are installed, and the commands that install them."""

import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata, util

from waveboost.utils.interrupts import deferred_interrupt

_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")


@dataclass(frozen=True)
class Libraries:
    """What loaded, up to the first thing that did not."""

    cupy_builds: tuple[str, ...] = ()
    cupy_version: str | None = None
    cuda_major: int | None = None
    """The CUDA that CuPy was built for."""
    nvrtc_version: tuple[int, int] | None = None
    architectures: tuple[int, ...] = ()
    """Those that NVRTC compiles for."""
    load_error: str | None = None


@cache
@deferred_interrupt()
def find_libraries() -> Libraries:
    found = Libraries(tuple(name for name in _CUPY_BUILDS if installed_version(name)))
    if len(found.cupy_builds) > 1 or not util.find_spec("cupy"):
        return found
    try:
        with warnings.catch_warnings():  # CuPy's advice on a missing toolkit would contradict ours.
            warnings.simplefilter("ignore")
            import cupy
            from cupy.cuda import nvrtc

        cuda_major = cupy.cuda.runtime.runtimeGetVersion() // 1000
        found = replace(found, cupy_version=cupy.__version__, cuda_major=cuda_major)
        return replace(found, nvrtc_version=nvrtc.getVersion(), architectures=nvrtc.getSupportedArchs())
    except Exception as error:  # A broken install fails in many ways, and each needs the same fix.
        lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
        return replace(found, load_error=lines[-1] if lines else repr(error))


def installed_version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@cache
def pip() -> str:
    return "pip" if util.find_spec("pip") else "uv pip"


def nccl_packages(cuda_major: int) -> str:
    return f'"nccl4py>=0.7,<0.8" "nvidia-nccl-cu{cuda_major}>=2.28"'


def toolkit_package(cuda_major: int) -> str:
    return f'"cuda-toolkit[nvrtc,cudart]=={cuda_major}.*"'


def bindings_package(cuda_major: int) -> str:
    return f'"cuda-bindings>={"12.8" if cuda_major == 12 else "13.0.1"},<{cuda_major + 1}"'


def install_command(cuda_major: int, replacing: tuple[str, ...] = ()) -> str:
    """The command that installs the packages of the extra `cuda12` or `cuda13`."""
    packages = f'"cupy-cuda{cuda_major}x>=14" {toolkit_package(cuda_major)}'
    packages += f' {bindings_package(cuda_major)} "nvidia-ml-py>=12.535"'
    if sys.platform == "linux":
        packages += f" {nccl_packages(cuda_major)}"
    removal = f"{pip()} uninstall {' '.join(replacing)} && " if replacing else ""
    return f"{removal}{pip()} install {packages}"
