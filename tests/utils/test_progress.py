import io
import sys

import numpy as np
import pytest

import waveboost
from waveboost.utils import log, progress
from waveboost.utils.progress import ProgressBar

RESULTS = [("training", "auc", 0.9, True), ("valid_1", "auc", 0.75, True), ("valid_1", "l2", 0.1, False)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture(autouse=True)
def draw_every_round(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_DRAWS", 0)
    monkeypatch.setattr(log, "_output", log._Output())


def shown(monkeypatch, name, stream, verbosity=1):
    monkeypatch.setattr(sys, name, stream)
    with ProgressBar(10, verbosity) as bar:
        for _ in range(7):
            bar.advance(RESULTS)
    return stream.getvalue()


@pytest.mark.parametrize(("name", "stream"), [("stderr", Terminal), ("stdout", NotebookStream)])
def test_the_bar_shows_the_metric_and_the_time_left(monkeypatch, name, stream):
    text = shown(monkeypatch, name, stream())
    assert "round 7/10, 00:00 left, valid_1 auc 0.75" in text
    assert not text.split("\r")[-2].strip(), "the bar is wiped at the end"


def test_logs_and_quiet_runs_get_no_bar(monkeypatch):
    assert shown(monkeypatch, "stderr", io.StringIO()) == ""
    assert shown(monkeypatch, "stderr", Terminal(), verbosity=-1) == ""


def test_a_quick_fit_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_DRAWS", 3600)
    assert shown(monkeypatch, "stderr", Terminal()) == ""


def test_train_shows_the_bar_and_logged_lines_stay_whole(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(sys, "stdout", terminal)
    features = np.random.default_rng(0).normal(size=(200, 3))
    data = waveboost.Dataset(features, features[:, 0])
    waveboost.train(
        {"device_type": "cpu"}, data, 4, valid_sets=[data], callbacks=[waveboost.log_evaluation()]
    )
    assert "round 4/4" in terminal.getvalue()
    visible = [line.split("\r")[-1] for line in terminal.getvalue().split("\n")]
    assert [line[:3] for line in visible if "l2: " in line] == ["[1]", "[2]", "[3]", "[4]"]
