"""A fit's memory on an emulated card, which the real pool draws from."""

import gc
import re
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse
from support import emulator

import waveboost as lgb
from waveboost.backends import memory_errors
from waveboost.backends.cuda.growth import CudaTreeBuilder
from waveboost.backends.cuda.runtime import paging
from waveboost.backends.cuda.runtime.allocation import GpuMemoryError
from waveboost.backends.cuda.runtime.memory_pool import Pool
from waveboost.backends.cuda.workspace import Workspace
from waveboost.data import ordering, store

PARAMS = {"device_type": "cuda", "gpu_device_id": 0, "num_leaves": 4, "max_bin": 15, "verbose": -1}
SMALL_SAMPLE = {"bin_construct_sample_cnt": 100}
"""The emulator is slow to sort one."""


class Card:
    def __init__(self):
        self.capacity, self.refusal, self.count, self.peak = 2**30, None, 0, 0
        self.blocks, self.arrays = weakref.WeakValueDictionary(), weakref.WeakSet()

    def used(self):
        return sum(block.bytes.nbytes for block in self.blocks.values())

    def free_bytes(self):
        return self.capacity - self.used()

    def on_card(self, size):
        self.count += 1
        if size > self.free_bytes() or (self.refusal is not None and self.count >= self.refusal):
            raise GpuMemoryError("no room")
        block = self.blocks[self.count] = emulator.Block(size)
        self.peak = max(self.peak, self.used())
        return block

    on_host = emulator.Block


@pytest.fixture
def card(monkeypatch):
    """With the garbage collector off, so that only what is freed at once counts as freed."""
    card = Card()

    class Backend(emulator.EmulatedBackend):
        allocator = card

        def __exit__(self, *exception):
            self._leave_with(exception[1])

        def allocate(self, size):
            card.arrays.add(leased := emulator.Leased(self.memory.lease(size), size))
            return leased

    monkeypatch.setattr(emulator, "EmulatedBackend", Backend)
    emulator.install(monkeypatch)
    gc.disable()
    yield card
    gc.enable()


@pytest.fixture
def estimates(monkeypatch):
    totals = []
    monkeypatch.setattr(store, "require_memory", lambda backend, needs: totals.append(sum(needs.values())))
    return totals


def dataset(rows=300, features=5, sparse=False):
    values = np.random.default_rng(0).normal(size=(rows, features)).astype(np.float32)
    labels = values[:, 0] > 0
    return lgb.Dataset(scipy.sparse.csr_array(values * (values > 1)) if sparse else values, labels)


def only_bins_are_left(card):
    """Of at most two Datasets, each with a byte array and an empty short one."""
    return len(card.blocks) <= 4 and sum(array.size for array in card.arrays) <= 2 * 5 * 512


@pytest.mark.parametrize(
    ("features", "sparse", "params"),
    [
        (5, False, {}),
        (40, False, {"feature_fraction": 0.3, "gradient_bits": 16}),
        (20, True, {"boosting": "rf", "feature_fraction": 0.9}),
        (5, False, {"objective": "multiclass", "num_class": 37}),
    ],
)
def test_the_estimate_is_just_below_what_a_fit_allocates(card, estimates, features, sparse, params):
    booster = lgb.Booster(PARAMS | params, dataset(30_000, features, sparse))
    booster.add_valid(dataset(20_000, features, sparse), "valid")
    held = sum(array.size for array in card.arrays)
    assert 0.9 * held <= sum(estimates) <= held


def test_the_estimate_holds_on_the_cpu_too(estimates):
    params, train_set = PARAMS | {"device_type": "cpu", "num_threads": 1}, dataset(200_000, 20)
    lgb.Booster(params, dataset())  # Compiling takes memory too.
    tracemalloc.start()
    try:
        booster = lgb.Booster(params, train_set)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert booster.num_trees() == 0 and 0.8 * held <= estimates[-1] <= held


def test_a_fit_that_cannot_fit_is_refused_before_it_allocates_and_can_move_to_the_cpu(card, monkeypatch):
    monkeypatch.setattr(memory_errors, "free_memory", lambda: 0)
    card.capacity, train_set = 2**20, dataset(30_000)
    words = (
        r"at least 1\.\d MiB is needed \(0\.1 MiB for bins, .* gradients.*1\.0 MiB is free.*num_gpu.*'cpu'"
    )
    with pytest.raises(lgb.DeviceError, match=words):
        lgb.train(PARAMS, train_set, 1)
    assert card.used() == 0
    assert lgb.train(PARAMS | {"device_type": "cpu"}, train_set, 1).num_trees() == 1


@pytest.mark.parametrize("mebibytes", [6, 4, 3, 1])
def test_a_limit_is_kept_and_all_is_given_back(card, mebibytes):
    train_set = dataset(30_000, 70)
    lgb.train(PARAMS | SMALL_SAMPLE, train_set, 1)
    assert card.peak > 4 * 2**20
    card.peak = 0
    lgb.train(PARAMS | {"gpu_memory_limit": mebibytes}, train_set, 1, [train_set])
    assert mebibytes * 2**20 / 3 < card.peak <= mebibytes * 2**20
    del train_set
    assert card.used() == 0 and not paging._on_host


def test_a_limit_is_kept_while_sorted_bins_leave_the_card(card, monkeypatch):
    monkeypatch.setattr(ordering, "LEAST_ROWS", 1)
    monkeypatch.setattr(ordering, "_LEAST_ROUNDS", 1)
    params, train_set = PARAMS | SMALL_SAMPLE | {"gpu_memory_limit": 4}, dataset(8000, 30)
    lgb.train(params, train_set, 1)
    assert train_set._contents.store._pieces[0].bins.order is not None
    another_fit = paging.GpuMemory(card, 0, None, limit=4 * 2**20)
    held = [another_fit.lease(2**16) for _ in range(another_fit.free_bytes() // 2**16)]
    train_set._contents.store.leave_gpu()
    assert held and card.peak <= 4 * 2**20


def test_many_small_arrays_are_paged_too(card):
    params = PARAMS | SMALL_SAMPLE | {"gpu_memory_limit": 1}
    booster = lgb.Booster(params, dataset())
    for number in range(60):
        booster.add_valid(dataset(1000), f"set {number}")
    booster.update()
    values = dataset(1000).data
    error = np.mean((booster.predict(values, device_type="cpu") - (values[:, 0] > 0)) ** 2)
    assert [result[2] for result in booster.eval_valid()] == pytest.approx([error] * 60)
    assert card.peak <= 2**20 and paging._on_host


def test_a_full_card_pages_by_itself_and_warns(card, monkeypatch, capsys):
    params = PARAMS | SMALL_SAMPLE | {"verbose": 0}
    expected = lgb.train(params, dataset(30_000, 70), 2).model_to_string()
    assert not capsys.readouterr().out
    monkeypatch.setattr(paging, "MOST_HEADROOM", 2**18)
    card.capacity = 2**21
    assert lgb.train(params, dataset(30_000, 70), 2).model_to_string() == expected
    assert re.search(
        r"Too little memory on GPU 0, so \d\.\d MiB stays in host.* ms.*Fix", capsys.readouterr().out
    )


def test_any_refused_allocation_is_a_device_error_that_holds_no_memory(card):
    params = PARAMS | {"objective": "binary", "metric": "auc"}
    lgb.train(params, dataset(), 1, [dataset()])
    for refusal in range(1, card.count + 1):
        card.count, card.refusal = 0, refusal
        with pytest.raises(lgb.DeviceError, match=r"no room\. Fix") as caught:
            lgb.train(params, dataset(), 1, [dataset()])
        assert only_bins_are_left(card), caught.traceback
        del caught
        gc.collect(0)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary", "metric": ["auc", "binary_logloss"], "data_sample_strategy": "goss"},
        {"objective": "l1", "bagging_fraction": 0.5, "bagging_freq": 1},
        {"objective": "multiclass", "num_class": 2, "metric": "auc_mu", "boosting": "dart"},
        {"objective": "lambdarank", "metric": ["ndcg", "map"]},
        {"gpu_device_id": -1, "num_gpu": 2},
    ],
)
def test_a_finished_fit_leaves_the_bins_to_its_dataset(card, params):
    train_set = dataset().set_group([100] * 3)
    booster = lgb.train(PARAMS | params, train_set, 2, [train_set])
    assert card.used() and only_bins_are_left(card)
    del train_set
    assert card.used() == 0 and booster.num_trees()


@pytest.mark.parametrize(
    ("owner", "method", "callbacks"),
    [(CudaTreeBuilder, "status", [id]), (CudaTreeBuilder, "begin", []), (Workspace, "trees_in", [])],
    ids=["round by round", "queueing ahead", "reading a block"],
)
def test_an_interrupted_fit_holds_no_memory_through_its_traceback(
    card, monkeypatch, owner, method, callbacks
):
    def interrupt(*arguments):
        del arguments
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, method, interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        lgb.train(PARAMS, dataset(), 2, callbacks=callbacks)
    assert only_bins_are_left(card), caught.traceback


def test_a_booster_that_is_dropped_in_training_holds_no_memory(card):
    booster = lgb.Booster(PARAMS, dataset())
    booster.update()
    del booster
    assert card.used() == 0


def test_the_pool_reuses_blocks_but_hoards_few():
    card = Card()
    pool = Pool(card.on_card)
    for size in (600, 1000, 1024):
        pool.lease(size)
    assert card.count == 1
    for mebibytes in range(10, 60, 2):
        pool.lease(mebibytes * 2**20)
    assert card.used() < 128 * 2**20
