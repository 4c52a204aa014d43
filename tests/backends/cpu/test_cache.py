import subprocess
import sys

import pytest

KERNELS = """
from waveboost.backends.cpu.runtime.compiler import kernel
{}

@kernel
def answer():
    return constant()

print(answer(), len(answer.stats.cache_hits))
"""
HELPERS = """
from waveboost.backends.cpu.runtime.compiler import helper

@helper
def constant():
    return {}
"""


IMPORTS = [
    "from sample.helpers import constant",
    "from .helpers import constant",
    "from sample import helpers; constant = helpers.constant",
]


@pytest.mark.parametrize("statement", IMPORTS)
def test_a_cached_kernel_follows_a_helper_in_another_file(statement, tmp_path):
    """A kernel that kept its old helpers after an upgrade would read its arguments wrongly."""
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "kernels.py").write_text(KERNELS.format(statement))

    def answer_and_hits(constant):
        (tmp_path / "sample" / "helpers.py").write_text(HELPERS.format(constant))
        command = [sys.executable, "-B", "-c", "import sample.kernels"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [answer_and_hits(constant) for constant in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
