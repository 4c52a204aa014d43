"""Ordering by several keys."""

import numpy as np
import pytest

from waveboost.utils.sorting import order_by


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 5000])
@pytest.mark.parametrize("widths", [(1,), (8, 34), (8, 31, 33, 5, 34), (50, 0, 50, 1)])
def test_the_order_is_that_of_lexsort(count, widths):
    rng = np.random.default_rng(count)
    # Few values in each key, so that later keys and the index have ties to break.
    keys = [rng.choice(np.append(rng.integers(2**width, size=2), 2**width - 1), count) for width in widths]
    keys[0] = keys[0].astype(np.uint64)
    given = [key.copy() for key in keys]
    np.testing.assert_array_equal(order_by(*keys), np.lexsort(keys[::-1]))
    np.testing.assert_array_equal(keys, given)
