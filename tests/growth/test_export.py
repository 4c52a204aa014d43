"""Trees come out the same however many are exported at once."""

import numpy as np
import pytest

import waveboost as lgb
from waveboost.boosting import ensemble
from waveboost.growth.export import TreeExporter

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.normal(size=(800, 2)), RANDOM.integers(70, size=800)])
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] % 3
FITS = {
    "with stumps": (
        {"objective": "multiclass", "num_class": 3, "min_gain_to_split": 1},
        (SIGNAL > 1).astype(int),
    ),
    "linear": ({"linear_tree": True, "boosting": "dart"}, SIGNAL),
    "vectors": ({"multi_strategy": "multi_output_tree"}, np.c_[SIGNAL, X[:, 0]]),
}


def model_text(params, labels):
    common = {"device_type": "cpu", "verbose": -1, "num_leaves": 8, "min_data_per_group": 5}
    return lgb.train(common | params, lgb.Dataset(X, labels, categorical_feature=[2]), 12).model_to_string()


@pytest.mark.parametrize("fit", FITS)
def test_a_batch_gives_the_trees_of_one_by_one(fit, monkeypatch):
    together, export = model_text(*FITS[fit]), TreeExporter.export

    def one_by_one(exporter, trees, shrinkages, offsets):
        return [
            export(exporter, trees.part(at, at + 1), [shrinkages[at]], [offsets[at]])[0]
            for at in range(len(trees))
        ]

    monkeypatch.setattr(TreeExporter, "export", one_by_one)
    assert model_text(*FITS[fit]) == together


def test_a_large_model_is_exported_in_parts(monkeypatch):
    whole, export, sizes = model_text({}, SIGNAL), TreeExporter.export, []

    def counted(exporter, trees, *lists):
        sizes.append(len(trees))
        return export(exporter, trees, *lists)

    monkeypatch.setattr(TreeExporter, "export", counted)
    monkeypatch.setattr(ensemble, "_BATCH_LEAVES", 40)
    assert model_text({}, SIGNAL) == whole and sizes == [5, 5, 2]
