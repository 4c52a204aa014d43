import subprocess
import sys

KERNELS = """
from waveboost.backends.cpu.compiler import kernel
from sample.helpers import constant

@kernel
def answer():
    return constant()

print(answer(), len(answer.stats.cache_hits))
"""
HELPERS = """
from waveboost.backends.cpu.compiler import helper

@helper
def constant():
    return {}
"""


def test_a_cached_kernel_follows_a_helper_in_another_file(tmp_path):
    """A kernel that kept its old helpers after an upgrade would read its arguments wrongly."""
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "kernels.py").write_text(KERNELS)

    def answer_and_hits(constant):
        (tmp_path / "sample" / "helpers.py").write_text(HELPERS.format(constant))
        command = [sys.executable, "-B", "-c", "import sample.kernels"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [answer_and_hits(constant) for constant in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
