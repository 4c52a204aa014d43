"""Fits under `gpu_memory_limit`, for which the CPU is the oracle."""

import gc
import re

import numpy as np
import pytest
import scipy.sparse

import waveboost as lgb
from waveboost.backends.cuda import growth, peers, workspace
from waveboost.backends.cuda.growth import CudaTreeBuilder
from waveboost.backends.cuda.packed_rows import PackedRows
from waveboost.backends.cuda.runtime import paging, peer_memory

ROWS, FEATURES = 12_000, 150
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, FEATURES)).astype(np.float32)
SIGNAL = X[:, 3] * X[:, 70] + np.sin(2 * X[:, 40]) + X[:, -1]
PARAMS = {"num_leaves": 5, "max_bin": 15, "gradient_bits": 16, "bin_construct_sample_cnt": 300, "verbose": -1}
DROPPED, PAGED = "have no second copy", "stays in host memory"
CASES = {
    "classes": ({"objective": "multiclass", "num_class": 3}, {"label": np.digitize(SIGNAL, [-0.5, 0.5])}),
    "sampled": ({"subsample": 0.6, "subsample_freq": 1, "feature_fraction": 0.3}, {}),
    "all bits": ({"gradient_bits": 32, "boosting": "dart", "skip_drop": 0}, {"weight": np.abs(X[:, 0])}),
    "quantile": ({"objective": "quantile"}, {}),
    "linear": ({"linear_tree": True}, {}),
    "vectors": ({"multi_strategy": "multi_output_tree"}, {"label": np.c_[SIGNAL, X[:, 1]]}),
    "ranking": ({"objective": "lambdarank"}, {"label": SIGNAL > 1, "group": [20] * (ROWS // 20)}),
    "narrow": ({"gpu_memory_limit": 0.25}, {"data": X[:, -9:]}),
    "sparse": ({}, {"data": scipy.sparse.csr_array(X * (X > 1))}),
    "many bins": ({"max_bin_by_feature": [15] * (FEATURES - 1) + [700], "min_data_in_bin": 1}, {}),
}


@pytest.fixture(autouse=True)
def no_earlier_bins():
    gc.collect()


@pytest.fixture(autouse=True)
def several_ranges(monkeypatch):
    monkeypatch.setattr(growth, "_HOST_RANGE_ROWS", 2000)


@pytest.fixture
def layouts(monkeypatch):
    """By builder: each page's lanes and whether it is on the host, and the lanes without a copy."""
    found, select = [], CudaTreeBuilder.select

    def note(builder, layout):
        packed, address = builder.workspace.packed, builder._backend.address
        held = [page for page in packed.pages if page.bins is not None]
        pages = [(page.lanes, paging.is_on_host(address(page.bins))) for page in held]
        found.append((pages, packed.row_bytes - sum(page.lanes for page in held)))
        select(builder, layout)

    monkeypatch.setattr(CudaTreeBuilder, "select", note)
    return found


def fit(device_type, params, table=None):
    train_set, history = lgb.Dataset(**{"data": X, "label": SIGNAL} | (table or {})), {}
    params = PARAMS | params | {"device_type": device_type}
    booster = lgb.train(params, train_set, 2, [train_set], callbacks=[lgb.record_evaluation(history)])
    return booster.model_to_string(), history


@pytest.mark.parametrize(
    ("limit", "pages", "from_columns", "said"),
    [
        (16, [(160, False)], 0, []),
        (4.8, [(32, False)], 128, [DROPPED]),
        (2.4, [(32, False), (128, True)], 0, [PAGED]),
        (0.5, [(128, True), (32, True)], 0, [PAGED]),
    ],
)
def test_the_second_copy_goes_first_and_then_the_bins(
    cuda, layouts, capsys, limit, pages, from_columns, said
):
    assert fit(cuda, {"gpu_memory_limit": limit, "verbose": 1}) == fit("cpu", {})
    assert layouts[0] == (pages, from_columns)
    assert (
        re.findall(rf"\[Info] Under gpu_memory_limit.*({DROPPED}|{PAGED})", capsys.readouterr().out) == said
    )


@pytest.mark.parametrize("case", CASES)
def test_a_paged_fit_has_the_same_bits(cuda, case, capsys):
    params, table = CASES[case]
    assert fit(cuda, {"gpu_memory_limit": 1, "verbose": 1} | params, table) == fit("cpu", params, table)
    assert PAGED in capsys.readouterr().out


@pytest.mark.parametrize(
    ("features", "params"),
    [
        (9, {}),
        (40, {"gradient_bits": 32}),
        (FEATURES, {"feature_fraction": 0.3, "subsample": 0.6, "subsample_freq": 1}),
    ],
)
def test_tiles_are_filled_from_the_columns(cuda, layouts, monkeypatch, features, params):
    monkeypatch.setattr(PackedRows, "_allocate", lambda packed, lanes: [])
    monkeypatch.setattr(workspace, "STRIPE_BYTES", 2**15)
    table = {"data": X[:3000, -features:], "label": SIGNAL[:3000]}
    assert fit(cuda, params, table) == fit("cpu", params, table)
    assert layouts[0] == ([], 16 if features == 9 else 64)


def test_trees_that_grow_together_fetch_their_own_rows(cuda, monkeypatch):
    """Under a limit this small, a round's trees would grow one after another."""
    monkeypatch.setattr(PackedRows, "is_fetched_whole", lambda packed, page: True)
    params, table = CASES["classes"]
    params, table = params | {"gradient_bits": 32}, table | {"data": X[:, :80]}
    assert fit(cuda, params, table) == fit("cpu", params, table)


@pytest.mark.parametrize("learner", ["data", "feature"])
def test_so_it_has_on_several_ranks(cuda, learner, capsys, monkeypatch):
    """The buffers that ranks share take whole pages of the card, which would outweigh this table."""
    monkeypatch.setattr(peer_memory, "_PAGE_WORDS", 64)
    monkeypatch.setattr(peers, "REDUCTION_WORDS", 1024)
    machine = {"gpu_device_id_list": [0, 0], "tree_learner": learner, "gpu_memory_limit": 2, "verbose": 1}
    few_bins = {"max_bin": 3, "histogram_pool_size": 0.05}
    assert fit(cuda, machine | few_bins) == fit("cpu", few_bins)
    assert PAGED in capsys.readouterr().out


@pytest.mark.parametrize("limit", [4.8, 2.4])
def test_folds_share_a_limit_and_their_pages(cuda, layouts, limit):
    params = PARAMS | {"gpu_memory_limit": limit, "max_bin": 3}
    results = [
        lgb.cv(params | {"device_type": device}, lgb.Dataset(X, SIGNAL), 2, nfold=3, stratified=False)
        for device in (cuda, "cpu")
    ]
    assert results[0] == results[1]
    assert layouts[0] == layouts[1] == layouts[2] != ([(160, False)], 0)


def test_a_validation_set_that_is_paged_is_reported(cuda, capsys):
    params = PARAMS | {"device_type": cuda, "gpu_memory_limit": 2, "verbose": 1}
    booster = lgb.Booster(params, lgb.Dataset(X[:500], SIGNAL[:500]))
    assert PAGED not in capsys.readouterr().out
    booster.add_valid(lgb.Dataset(X, SIGNAL), "all")
    assert PAGED in capsys.readouterr().out
    booster.update()
    assert booster.eval_valid()[0][2] == pytest.approx(np.mean((booster.predict(X) - SIGNAL) ** 2))


def test_a_dataset_s_bins_move_as_each_fit_s_limit_asks(cuda, layouts):
    train_set = lgb.Dataset(
        X, SIGNAL, params=PARAMS | {"device_type": cuda, "gpu_memory_limit": 1}
    ).construct()
    assert paging._on_host
    for limit, is_paged in (-1, False), (0.5, True), (16, False):
        lgb.train(PARAMS | {"device_type": cuda, "gpu_memory_limit": limit}, train_set, 1)
        pages = [(128, True), (32, True)] if is_paged else [(160, False)]
        assert layouts[-1] == (pages, 0) and bool(paging._on_host) == is_paged


def test_memory_that_another_fit_frees_meanwhile_does_not_widen_the_rows(cuda, layouts, monkeypatch):
    monkeypatch.setattr(paging.GpuMemory, "fits", lambda memory, size: False)
    assert fit(cuda, {"gpu_memory_limit": 16}) == fit("cpu", {})
    assert layouts[0] == ([(160, False)], 0)


def test_a_limit_that_leaves_no_room_for_histograms_is_named(cuda):
    with pytest.raises(lgb.DeviceError, match=r"gpu_memory_limit leaves .* Fix: raise gpu_memory_limit"):
        fit(cuda, {"gpu_memory_limit": 0.5, "max_bin": 255})


@pytest.mark.gpu
@pytest.mark.parametrize("bits", [16, 32])
def test_pages_of_more_batches_than_blocks(layouts, bits):
    """Too many rows for the emulator."""
    table = {"data": np.tile(X[:, :70], (50, 1)), "label": np.tile(SIGNAL, 50)}
    params = {"gradient_bits": bits, "num_leaves": 200, "max_bin": 7}
    assert fit("cuda", params | {"gpu_memory_limit": 24}, table) == fit("cpu", params, table)
    assert layouts[0] == ([(96, True)], 0)
