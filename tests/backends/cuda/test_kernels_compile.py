from concurrent.futures import ThreadPoolExecutor

import pytest

from waveboost.backends.cuda.runtime import compiler
from waveboost.utils.threads import core_count

nvrtc = pytest.importorskip("cupy.cuda.nvrtc", reason="needs the cuda12 or cuda13 extra")

FILES = compiler.kernel_files()


# One for each generation: sm_86 and sm_89 get the same source as sm_80.
@pytest.mark.parametrize("architecture", [60, 70, 75, 80, 90, 100, 120])
def test_every_kernel_compiles(architecture):
    if architecture < 75 and nvrtc.getVersion() >= (13, 0):
        pytest.skip("only CUDA 12 builds for this architecture")
    with ThreadPoolExecutor(core_count()) as pool:
        cubins = list(pool.map(lambda file: compiler.compile_cubin(file, architecture), FILES))
    for file, cubin in zip(FILES, cubins, strict=True):
        assert compiler.kernel_names(file)
        assert all(name.encode() in cubin for name in compiler.kernel_names(file))
