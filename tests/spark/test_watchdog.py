"""The process that ends a frozen worker, without Spark."""

import signal
import subprocess
import sys

import pytest
from support.rank_cases import child_environment

PROGRAM = """
import psutil, signal, time
from waveboost.spark.watchdog import killed_if_frozen

with killed_if_frozen(1):
    {}
assert not psutil.Process().children()
"""


@pytest.mark.parametrize(
    ("work", "status"), [("time.sleep(3)", 0), ("signal.raise_signal(signal.SIGSTOP)", -signal.SIGKILL)]
)
def test_only_a_frozen_process_is_killed(work, status):
    command = [sys.executable, "-c", PROGRAM.format(work)]
    ended = subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "has been frozen for 1 s" in ended.stderr) == (status, bool(status))
