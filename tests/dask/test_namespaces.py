"""Dask over TLS between two network namespaces, whose link is cut and mended."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support.rank_cases import expected, run_program

PROGRAM = Path(__file__).parents[1] / "support" / "namespace_program.py"


def ip(words):
    return subprocess.run(["ip", *words.split()], capture_output=True, text=True)


@pytest.fixture
def namespaces():
    pytest.importorskip("distributed")
    if not (shutil.which("ip") and shutil.which("openssl") and os.geteuid() == 0):
        pytest.skip("needs root, iproute2 and openssl")
    here, there = names = [f"waveboost-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    steps = [f"netns add {name}" for name in names]
    steps.append(f"-n {here} link add wire type veth peer name wire netns {there}")
    for number, name in enumerate(names, 1):
        steps.append(f"-n {name} address add 10.77.0.{number}/24 dev wire")
        steps += [f"-n {name} link set {link} up" for link in ("lo", "wire")]
    try:
        for step in steps:
            if (result := ip(step)).returncode:
                pytest.skip(f"ip {step}: {result.stderr.strip()}")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_training_across_namespaces_with_a_cut_link(namespaces, tmp_path):
    here, there = namespaces
    expected(rounds=2)  # Fills Numba's cache for both workers.
    command = ["ip", "netns", "exec", here, sys.executable, str(PROGRAM), there, str(tmp_path)]
    status, _ = run_program(command, 400, tmp_path)
    assert status == 0
