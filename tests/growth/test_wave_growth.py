"""Waves must give the tree that splitting one leaf at a time gives."""

import numpy as np
import pytest
from support.training_cases import pick, trainer_for


def best_split(X, gradients, rows, features, l2):
    """With unit hessians: the gain in float32 as the product ranks it, its feature, the rows that go left;
    and the features that have any split, which alone the children may try."""
    best, total, count = (np.float32(0), None, None), gradients[rows].sum(), len(rows)
    inverse = 1 / (count + 2 * l2)
    usable = []
    for feature in features:
        top, chosen, values = 0, None, X[rows, feature]
        for threshold in np.unique(values)[-2::-1]:
            left = values <= threshold
            a, b = np.float32([left.sum(), count - left.sum()]) * np.float32(inverse) + np.float32(
                l2 * inverse
            )
            left_sum = gradients[rows[left]].sum()
            contrast = np.float32(left_sum) * b - np.float32(total - left_sum) * a
            if (gain_proxy := contrast * contrast / (a * b)) > top:
                top, chosen = gain_proxy, left
        score = total**2 / (count + l2)
        gain = (float(top) - l2 * score) * inverse
        if gain > 1e-12 * score:
            usable.append(feature)
            best = (np.float32(gain), feature, chosen) if np.float32(gain) > best[0] else best
    return *best, usable


def leaves_one_at_a_time(X, gradients, num_leaves, max_depth, l2):
    """Each leaf's rows and its path's features, from the left. Of equal gains the leftmost splits."""

    def leaf(rows, path, features):
        return rows, path, best_split(X, gradients, rows, features, l2) if len(path) != max_depth else (0,)

    leaves = [leaf(np.arange(len(X)), (), range(X.shape[1]))]
    while len(leaves) < num_leaves:
        at = np.argmax([split[0] for _, _, split in leaves])
        rows, path, split = leaves[at]
        if split[0] == 0:
            break
        leaves[at : at + 1] = [
            leaf(rows[side], (*path, split[1]), split[3]) for side in (split[2], ~split[2])
        ]
    return [(rows.tolist(), path) for rows, path, _ in leaves]


def leaves_of(tree, X, at, rows, path=()):
    if at < 0:
        return [(rows.tolist(), path)]
    left, path = X[rows, tree.split_feature[at]] <= tree.threshold[at], (*path, tree.split_feature[at])
    sides = (tree.left_child[at], rows[left]), (tree.right_child[at], rows[~left])
    return [leaf for child, side in sides for leaf in leaves_of(tree, X, child, side, path)]


def gradients_of_kind(kind, X, rng):
    bits = X.astype(int) & 1
    if kind == "noise":
        return rng.integers(-50, 50, len(X))
    if kind == "ties":  # Every node of a level has the same gain.
        return bits @ 2 ** np.arange(X.shape[1]) if rng.random() < 0.5 else bits.sum(axis=1)
    # Weak splits hide strong ones.
    return (
        40 * (bits[:, 0] ^ bits[:, 1])
        + 90 * (bits[:, 2] ^ bits[:, 3] ^ bits[:, 4])
        + rng.integers(0, 3, len(X))
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["noise", "ties", "xor"])
def test_waves_equal_one_leaf_at_a_time(backend, kind, seed):
    rng = np.random.default_rng(seed)
    every_pattern = np.arange(256)[:, None] >> np.arange(7) & 1
    X = (rng.integers(0, 6, (256, 7)) if kind == "noise" else every_pattern).astype(float)
    leaves, depth, l2 = pick(rng, 2, 5, 11, 20, 45), pick(rng, -1, -1, 5), pick(rng, 0.0, 1.0)
    params = {
        "objective": "custom",
        "num_leaves": leaves,
        "max_depth": depth,
        "lambda_l2": l2,
        "verbosity": -1,
    }
    params |= {"min_data_in_leaf": 1, "min_data_in_bin": 1, "histogram_pool_size": pick(rng, -1, -1, 0.004)}
    trainer = trainer_for({"data": X, "label": np.zeros(len(X))}, params, backend)
    for _ in range(3):  # Later trees defer nodes by what earlier ones showed.
        gradients = gradients_of_kind(kind, X, rng) * pick(rng, 1.0, 0.25)
        trainer.update(gradients[None], np.ones((1, len(X))))
        tree = trainer.trees()[-1]
        grown = leaves_of(tree, X, 0 if tree.num_leaves > 1 else -1, np.arange(len(X)))
        assert grown == leaves_one_at_a_time(X, gradients, leaves, depth, l2)
        assert trainer._learner.grower.builder.status().expansions <= 3 * (leaves - 1)


def test_expansions_are_capped_when_speculation_keeps_failing(backend):
    """A long path peels off groups of rows. Every seventh holds a full tree that displaces the one before."""
    leaves, groups = 64, 29
    rows = 64 * groups
    group, bits = np.arange(rows) // 64, np.arange(rows)[:, None] >> np.arange(6) & 1
    X = np.hstack([group[:, None] == np.arange(groups), bits]).astype(float)
    gradients = (-1.0) ** group * (40 - group) * 2**14 + (group % 7 == 0) * 8 ** (group // 7) * bits.sum(
        axis=1
    )
    params = {"objective": "custom", "num_leaves": leaves, "min_data_in_leaf": 1, "min_data_in_bin": 1}
    backend.can_repeat = False  # So that the host hears of the last wave.
    trainer = trainer_for({"data": X, "label": np.zeros(rows)}, params | {"verbosity": -1}, backend)
    trainer.update(gradients[None], np.ones((1, rows)))
    expected = leaves_one_at_a_time(X, gradients, leaves, -1, 0.0)
    assert leaves_of(trainer.trees()[0], X, 0, np.arange(rows)) == expected
    assert 2 * (leaves - 1) < trainer._learner.grower.builder.status().expansions <= 3 * (leaves - 1)
