import shutil

import numpy as np
import pandas as pd
import pytest
from support.api_samples import QUIET, table

import waveboost as wb

pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

ODD_NAME = r"<b>$\bad$ & co"


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame({ODD_NAME: table()[0][:, 0], "kind": list("pqr") * 133 + ["p"], "unused": 1.0})


@pytest.fixture(scope="module")
def model(frame):
    y = table()[1] + 5 * (frame["kind"] == "q")
    yield wb.LGBMRegressor(n_estimators=4, **QUIET).fit(
        frame, y, eval_X=(frame, frame[:99]), eval_y=(y, y[:99])
    )
    pyplot.close("all")


def test_importance(model):
    ax = wb.plot_importance(model, title=None)
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_)[1:]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["kind", ODD_NAME]
    ax.figure.canvas.draw()
    ax = wb.plot_importance(model.booster_, importance_type="gain", max_num_features=1, precision=1)
    assert [text.get_text() for text in ax.texts] == [
        f"{model.booster_.feature_importance('gain').max():.1f}"
    ]
    assert len(wb.plot_importance(model, ignore_zero=False).patches) == 3


def test_split_value_histogram(model):
    ax = wb.plot_split_value_histogram(model, ODD_NAME, bins=3)
    assert sum(bar.get_height() for bar in ax.patches) == model.feature_importances_[0]
    ax.figure.canvas.draw()
    for feature, cause in [("unused", "never splits"), ("kind", "categorical")]:
        with pytest.raises(wb.InputError, match=cause):
            wb.plot_split_value_histogram(model, feature)


def test_metric(model):
    ax = wb.plot_metric(model)
    lines = {line.get_label(): {"l2": list(line.get_ydata())} for line in ax.lines}
    assert (lines, ax.get_ylabel()) == (model.evals_result_, "l2")
    assert len(wb.plot_metric(model.evals_result_, dataset_names=["valid_1"]).lines) == 1
    with pytest.raises(wb.InputError, match="auc"):
        wb.plot_metric(model, "auc")
    with pytest.raises(TypeError, match="record_evaluation"):
        wb.plot_metric(model.booster_)


def test_a_tree_graph_marks_the_examples_path(model, frame):
    pytest.importorskip("graphviz")
    graph = wb.create_tree_digraph(
        model, 1, ["leaf_count", "split_gain"], example_case=frame[:1], name="Tree"
    )
    leaf = model.predict(frame[:1], pred_leaf=True)[0, 1]
    marked = [line.split()[0] for line in graph.body if "blue" in line and "->" not in line]
    assert [name for name in marked if name.startswith("leaf")] == [f"leaf{leaf}"]
    assert "split0" in marked
    assert graph.source.count("->") == 12
    assert "kind is one of q" in graph.source
    with pytest.raises(IndexError):
        wb.create_tree_digraph(model, 4)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs the Graphviz program")
def test_a_tree_is_drawn_with_names_as_plain_text(model):
    pytest.importorskip("graphviz")
    assert r"&lt;b&gt;$\bad$ &amp; co" in wb.create_tree_digraph(model).pipe(format="svg", encoding="utf-8")
    assert np.ptp(wb.plot_tree(model, show_info=["data_percentage"]).images[0].get_array()) > 0
