"""Ordering by several integer keys, which NumPy's own `lexsort` does many times more slowly."""

import numpy as np

_WORD_BITS = 63


def order_by(*keys: np.ndarray) -> np.ndarray:
    """The stable order by the first key, then the second, and so on.

    No key is negative, and each fits in a word beside an index. NumPy sorts values faster than it finds their
    order, so as many keys as fit are packed above their index, from the last key on.
    """
    places = np.arange(len(keys[0]))
    place_bits = len(places).bit_length()
    order, packed, used = places, places.copy(), place_bits
    for key in reversed(keys):
        bits = int(key.max(initial=0)).bit_length()
        assert place_bits + bits <= _WORD_BITS
        if used + bits > _WORD_BITS:
            order, packed, used = order.take(_sorted_places(packed, place_bits)), places.copy(), place_bits
        packed |= (key if order is places else key.take(order)).astype(np.int64, copy=False) << used
        used += bits
    return order.take(_sorted_places(packed, place_bits))


def _sorted_places(packed: np.ndarray, place_bits: int) -> np.ndarray:
    packed.sort()
    return packed & (1 << place_bits) - 1
