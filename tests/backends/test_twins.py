"""Both back ends are held to the protocols of `backends.interface`."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import waveboost
from waveboost.backends import Backend

SOURCE = Path(waveboost.__file__).parent
FAMILIES = [name for name, member in vars(Backend).items() if isinstance(member, property)]


def twins(family):
    """(protocol, class) for each class of the family's two modules that implements a protocol."""
    modules = [importlib.import_module(f"waveboost.backends.{side}.{family}") for side in ("cpu", "cuda")]
    classes = [one for module in modules for one in vars(module).values() if inspect.isclass(one)]
    return [
        (base, one)
        for one in classes
        if ".interface." not in one.__module__
        for base in one.__mro__
        if ".interface." in base.__module__ and getattr(base, "_is_protocol", False)
    ]


@pytest.mark.parametrize("family", [*FAMILIES, "exchange"])
def test_twins_have_the_protocols_arguments_in_its_order(family):
    pairs = twins(family)
    assert {twin.__module__.split(".")[2] for _, twin in pairs} == {"cpu", "cuda"}
    for protocol, twin in pairs:
        for name, declared in vars(protocol).items():
            if inspect.isfunction(declared) and not name.startswith("_"):
                assert getattr(twin, name) is not declared, f"{twin.__name__} lacks {name}"
                assert inspect.signature(getattr(twin, name)) == inspect.signature(declared)


# Each edit is to a file of its own, and leaves that file consistent with itself.
EDITS = {
    "cpu/binning.py": ("def bin_dense(", "def bin_table("),
    "cuda/links.py": ("def apply_link(", "def transform("),
    "cpu/growth.py": ("def mark_status(", "def mark("),
    "cuda/exchange.py": (
        "def pack_winners(self, children: int",
        "def pack_winners(self, children: int, tree: int",
    ),
    "cuda/sampling.py": ("fractions: tuple[float, float]", "fractions: list[float]"),
    "cpu/curves.py": ("label: int, count: int", "label: int"),
    "cuda/targets.py": ("scale: float) -> Array", "scale: float) -> object"),
    "cuda/scoring.py": ("def reserve(self, tree_bytes: int", "def reserve(self, tree_bytes: int, spare: int"),
}


@pytest.mark.timeout(900)
def test_mypy_refuses_an_edit_to_one_twin(tmp_path):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", "--follow-imports=silent"]
    for number, (file, (old, new)) in enumerate(EDITS.items()):
        text = (SOURCE / "backends" / file).read_text(encoding="utf-8")
        assert old in text
        (tmp_path / f"{number}.py").write_text(text.replace(old, new), encoding="utf-8")
        command += ["--shadow-file", SOURCE / "backends" / file, tmp_path / f"{number}.py"]
    report = subprocess.run(
        [*command, SOURCE / "backends"], capture_output=True, text=True, cwd=SOURCE.parents[1]
    )
    lacking = re.findall(r'abstract class "\w+" with abstract attribute "(\w+)"', report.stdout)
    assert sorted(lacking) == ["apply_link", "bin_dense", "mark_status"], report.stdout
    mismatched = re.findall(r"backends/(\w+/\w+\.py):\d+: error: .*\[override\]", report.stdout)
    assert set(mismatched) == set(list(EDITS)[3:]), report.stdout
