import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.loss_cases import assert_same_bits, case_name, make_case

from waveboost.boosting.sampling import create_sampler
from waveboost.errors import InputError

BAGGING = {"objective": "regression", "bagging_fraction": 0.7, "bagging_freq": 3}
BY_CLASS = {
    "objective": "binary",
    "pos_bagging_fraction": 0.9,
    "neg_bagging_fraction": 0.2,
    "bagging_freq": 1,
}
BY_QUERY = {"objective": "lambdarank", "bagging_fraction": 0.5, "bagging_freq": 1, "bagging_by_query": True}
GOSS = {"objective": "multiclass", "num_class": 2, "data_sample_strategy": "goss", "learning_rate": 0.25}
every_sampler = pytest.mark.parametrize("params", [BAGGING, BY_CLASS, BY_QUERY, GOSS], ids=case_name)


def gradients_of(case):
    return np.stack([case.scores, np.ones_like(case.scores)], axis=-1).astype(np.float32)


def draw(case, rounds=(5,), device="cpu", cuts=None, threads=2):
    """The bag and the gradients after the last of the rounds."""

    def work(config, shard, backend, collective, scores, rows):
        sampler = create_sampler(config, shard, backend, collective)
        for number in rounds:
            gradients = backend.upload(np.ascontiguousarray(gradients_of(case)[:, rows]))
            bag = sampler.draw(gradients, number)
        return None if bag is None else backend.download(bag), backend.download(gradients)

    bags, gradients = zip(*case.run(work, device, cuts, threads), strict=True)
    return None if bags[0] is None else np.concatenate(bags), np.concatenate(gradients, axis=1)


@every_sampler
def test_devices_ranks_and_earlier_rounds_change_nothing(params, device):
    case = make_case(params, rows=3000)
    for actual, expected in zip(draw(case, [9, 4, 5], device, case.uneven_cuts()), draw(case), strict=True):
        assert_same_bits(actual, expected)


@every_sampler
@pytest.mark.parametrize("device_type", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_threads_and_blocks_change_nothing(params, device_type):
    case = make_case(params, rows=250_000, query_sizes=[100] * 2500)
    for actual, expected in zip(draw(case, device=device_type), draw(case, threads=1), strict=True):
        assert_same_bits(actual, expected)


@every_sampler
def test_the_seed_changes_the_bag(params):
    case = make_case(params, query_sizes=[3] * 100)
    assert (draw(case)[0] != draw(case.with_params(bagging_seed=77))[0]).any()


def test_rounds_share_a_bag_for_bagging_freq():
    case = make_case(BAGGING, rows=20_000)
    third, fifth, sixth = (draw(case, [number])[0] for number in (3, 5, 6))
    assert_array_equal(third, fifth)
    assert_allclose([fifth.mean(), (fifth & sixth).mean()], [0.7, 0.49], atol=0.012)


@pytest.mark.parametrize("params", [{}, {"bagging_fraction": 0.5}, {"bagging_freq": 1}])
def test_bagging_needs_both_a_fraction_and_a_frequency(params):
    assert draw(make_case(params))[0] is None


def test_each_class_has_its_fraction():
    case = make_case(BY_CLASS, rows=20_000)
    bag = draw(case)[0]
    assert_allclose([bag[case.labels == label].mean() for label in (0, 1)], [0.2, 0.9], atol=0.012)


def test_queries_are_drawn_whole():
    shares = draw(make_case(BY_QUERY, query_sizes=[10] * 2000))[0].reshape(2000, 10).mean(axis=1)
    assert set(shares) == {0, 1} and abs(shares.mean() - 0.5) < 0.035


@pytest.mark.parametrize("tied", [False, True])
def test_goss_keeps_the_top_rows_and_scales_a_draw_of_the_rest(tied):
    case = make_case(GOSS, rows=20_000)
    if tied:
        case.scores[:] = case.scores.round()
    assert draw(case, [3])[0] is None
    (bag, scaled), before = draw(case, [4]), gradients_of(case)
    top, rest = np.split(np.argsort(-np.abs(before[..., 0]).sum(axis=0), kind="stable"), [4000])
    assert bag[top].all() and abs(bag[rest].sum() - 2000) < 130
    assert_array_equal(scaled[:, top], before[:, top])
    assert_array_equal(scaled[:, rest], before[:, rest] * np.where(bag[rest], 8, 1)[:, np.newaxis])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({**BY_CLASS, "objective": "regression"}, "pos_bagging_fraction.* row 0 "),
        ({**BY_QUERY, "objective": "regression"}, "bagging_by_query.*group"),
        ({**GOSS, "bagging_by_query": True}, "bagging_by_query"),
    ],
)
def test_a_draw_that_cannot_be_made_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        draw(make_case(params))
