"""The public API where each rank calls it on its own rows, as under MPI and Dask."""

import numpy as np
import pytest
from support.api_samples import QUIET, classes, fit, table
from support.thread_ranks import on_ranks, outcomes_on_ranks

import waveboost as wb
from waveboost.ranks import cluster

X, y = table()
SHARDS = [slice(0, 150), slice(150, 150), slice(150, 400)]


def as_rank(function):
    def run(backend, host):
        with cluster.joined(cluster.Cluster(host)):
            return function(SHARDS[host.rank])

    return run


def test_refit_gives_one_ranks_bits():
    booster, (new_X, new_y) = fit(3), table(seed=5)
    texts = on_ranks(3, as_rank(lambda rows: booster.refit(new_X[rows], new_y[rows]).model_to_string()))
    assert texts == [booster.refit(new_X, new_y).model_to_string()] * 3


def test_a_classifier_balances_the_classes_of_all_ranks():
    labels = np.sort(classes(y, 4) % 3) * 10

    def model(rows):
        classifier = wb.LGBMClassifier(n_estimators=2, class_weight="balanced", **QUIET)
        return classifier.fit(X[rows], labels[rows]).booster_.model_to_string()

    assert on_ranks(3, as_rank(model)) == [model(slice(None))] * 3


@pytest.mark.parametrize("argument", ["callbacks", "feval", "fobj"])
def test_an_error_in_the_users_code_ends_every_rank(argument):
    def faulty(*arguments):
        raise OverflowError("of my own")

    def sound(*arguments):
        return (arguments[0] + 1,) * 2 if argument == "fobj" else ("zero", 0, False)

    def train(rows):
        function, dataset = faulty if cluster.rank() == 2 else sound, wb.Dataset(X[rows], y[rows])
        wb.train(
            QUIET, dataset, 3, dataset, **{argument: [function] if argument == "callbacks" else function}
        )

    *others, own = (outcome.exception() for outcome in outcomes_on_ranks(3, as_rank(train)))
    assert isinstance(own, OverflowError)
    for error in others:
        assert isinstance(error, wb.ClusterError)
        assert "2" in str(error) and "of my own" in str(error)
