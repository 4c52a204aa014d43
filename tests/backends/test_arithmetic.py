import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.loss_cases import Case

from waveboost.backends.cpu.math import elementary
from waveboost.objectives.targets import BoundTargets
from waveboost.structs.losses import RowTerm

GENERATOR = np.random.default_rng(0)
NEAR_ZERO = GENERATOR.choice([-1, 1], 2000) * 10 ** GENERATOR.uniform(-20, -0.01, 2000)
EXPONENTS = np.concatenate([GENERATOR.uniform(-700, 700, 2000), 5 * NEAR_ZERO])


def evaluate(function, values):
    compiled = numba.njit(lambda value: function(value))
    return np.array([compiled(value) for value in values])


@pytest.mark.parametrize(
    ("name", "reference", "values"),
    [
        ("exp", np.exp, EXPONENTS),
        ("expm1", np.expm1, EXPONENTS),
        ("log", np.log, np.concatenate([np.exp(EXPONENTS), [np.inf, np.nan]])),
        ("log1p", np.log1p, np.concatenate([np.exp(EXPONENTS), NEAR_ZERO])),
        ("softplus", lambda values: np.logaddexp(0, values), EXPONENTS),
    ],
)
def test_our_functions_are_within_a_few_units_of_the_last_place(name, reference, values):
    assert_allclose(evaluate(getattr(elementary, name), values), reference(values), rtol=7e-16)


def test_the_float32_logistic_is_accurate_in_both_tails():
    values = np.linspace(-59, 59, 3001, dtype=np.float32)
    expected = 1 / (1 + np.exp(values[:, np.newaxis] * [-1.0, 1.0]))
    assert_allclose(evaluate(elementary.logistic32, values), expected, rtol=4e-7)


def total(labels, device, cuts=None):
    def work(config, shard, backend, collective, scores, rows):
        return BoundTargets.of(shard, backend, collective).totals(RowTerm.LABEL)[0]

    return Case({}, labels, np.zeros((1, len(labels)))).run(work, device, cuts)[0]


@pytest.mark.parametrize("decades", [1, 40, 300])
def test_sums_are_exact(decades, device):
    generator = np.random.default_rng(decades)
    terms = generator.normal(size=3000) * 10 ** generator.uniform(-decades, decades, 3000)
    small = generator.normal(size=20) * 10.0 ** -(decades + 10)
    for labels in (terms, generator.permutation(np.concatenate([terms, -terms, small]))):
        assert total(labels, device) == total(labels, device, [5, 5, 1000]) == math.fsum(labels)


def test_a_sum_beyond_the_doubles_is_infinite():
    assert total(np.full(3, -1e308), "cpu") == -np.inf


@pytest.mark.parametrize(
    ("labels", "width"),
    [([0, 255], 1), ([0, 256], 4), ([-1, 1], 4), ([0.5, 1], 4), ([0.1, 1], 8), ([2**24 + 1], 8)],
)
def test_a_gpu_keeps_labels_in_the_narrowest_exact_type(labels, width, cuda_backend):
    stored = cuda_backend.targets.store(np.array(labels, float), None)
    assert stored.labels.itemsize == width
    assert_array_equal(cuda_backend.download(stored.labels), labels)
    assert stored.label_range[:2] == (min(labels), max(labels))
