import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from waveboost.backends.cuda.runtime import compiler
from waveboost.backends.interface.records import WORKSPACE
from waveboost.utils.threads import core_count

nvrtc = pytest.importorskip("cupy.cuda", reason="needs the cuda12 or cuda13 extra").nvrtc

FILES = compiler.kernel_files()
# NVRTC has a cache of its own from 12.9 on, and what comes from there may have no report.
REPORTING = ["--ptxas-options=-v", *["--no-cache"] * (nvrtc.getVersion() >= (12, 9))]


def stack_frames(log):
    found = re.findall(r"Function properties for (\w+)\n.*?(\d+) bytes stack frame", log)
    return {name: int(size) for name, size in found}


def workspace_copiers(file, log):
    """The kernels with a stack frame that could hold the `Workspace`, which they then read from there."""
    takers = re.findall(r"(\w+)\(Workspace \w+", compiler.source_of(file))
    frames = stack_frames(log)
    return [
        f"{file}: {name}"
        for name in compiler.kernel_names(file)
        if frames[name] >= WORKSPACE.itemsize and name in takers
    ]


# One for each generation: sm_86 and sm_89 get the same source as sm_80.
@pytest.mark.parametrize("architecture", [60, 70, 75, 80, 90, 100, 120])
def test_every_kernel_compiles_and_none_copies_the_workspace(architecture):
    if architecture < 75 and nvrtc.getVersion() >= (13, 0):
        pytest.skip("only CUDA 12 builds for this architecture")
    with ThreadPoolExecutor(core_count()) as pool:
        built = list(pool.map(lambda file: compiler.compile_with_log(file, architecture, *REPORTING), FILES))
    copiers = []
    for file, (cubin, log) in zip(FILES, built, strict=True):
        assert compiler.kernel_names(file)
        assert all(name.encode() in cubin for name in compiler.kernel_names(file))
        copiers += workspace_copiers(file, log)
    assert not copiers, copiers
