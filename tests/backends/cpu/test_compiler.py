from itertools import product

import numpy as np
import pytest

from waveboost.backends.cpu.runtime.compiler import helper, kernel
from waveboost.backends.cpu.runtime.spinning_pool import ParallelKernel, SpinningPool


@helper
def move(table, row, column):
    table[0, 0] = table[row, column]
    return table[-1, np.uint64(1)]


@kernel
def mixed(table, row, column, first, second):
    return move(table, row, column), min(first, second, 2), max(first, second), int(first + 0.0 > 1)


@pytest.mark.parametrize("numbers", [(1.5, 3.0), (np.nan, 1.0), (3.0, np.nan), (0.0, -0.0)])
def test_a_kernel_indexes_and_compares_as_python_does(numbers):
    ours, theirs = np.arange(12).reshape(3, 4), np.arange(12).reshape(3, 4)
    found, wanted = mixed(ours, -2, -1, *numbers), mixed.py_func(theirs, -2, -1, *numbers)
    assert np.array(found, float).tobytes() == np.array(wanted, float).tobytes()
    assert ours[0, 0] == theirs[0, 0] == 7


@ParallelKernel
def note(part, parts, control, nothing, pair, key, out):
    table, factor = pair
    out[0], out[1], out[2] = table[1, 1] * factor, key >> np.uint64(60), len(table)


def test_a_saved_call_keeps_every_kind_of_argument():
    out, table = np.zeros(3), np.arange(12).reshape(3, 4)
    for view, cell in ((table, 5), (table[:, ::2], 6), (table, 5)):
        SpinningPool(1).run(note, 1, None, (view, 0.5), np.uint64(2**64 - 1), out)
        assert out.tolist() == [cell / 2, 15, 3]
    with pytest.raises(TypeError, match="not float32"):
        SpinningPool(1).run(note, 1, None, (table, np.float32(1)), np.uint64(1), out)


@helper
def as_digits(values):
    number = 0
    for value in values:
        number = 100 * number + value
    return number


@kernel
def cut(table, row, start, stop):
    total, own, ends = 0, table[row], (start, stop)
    for at in range(start, stop):
        total += at
    for at in range(*ends):
        total += 10 * at
    for at in range(stop, start, -2):
        total += 100 * at
    return (
        as_digits(own[start:stop]),
        as_digits(table[row, start:]),
        as_digits(own[:stop]),
        as_digits(own),
        total,
    )


def test_a_kernel_slices_and_counts_as_python_does():
    table = np.arange(1, 13).reshape(3, 4)
    for case in product((-3, 2), range(-6, 7), range(-6, 7)):
        assert cut(table, *case) == cut.py_func(table, *case)
