"""Dask: the same model on any workers, and the estimators. These workers are threads that talk over TCP."""

import asyncio
import gc
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from support.field_cases import clicks, times
from support.rank_cases import (
    PARAMS,
    Fault,
    dask_fit,
    dask_options,
    expected,
    partitioned,
    table,
    validation_table,
)

import waveboost as lgb

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

SMALL = {"n_estimators": 4, "num_leaves": 7, "device_type": "cpu", "n_jobs": 1, "time_out": 3, "verbose": -1}


def thread_cluster(workers, **options):
    return distributed.LocalCluster(n_workers=workers, processes=False, **dask_options("127.0.0.1") | options)


@pytest.fixture(scope="module")
def client():
    with thread_cluster(8, protocol="tcp://") as cluster, cluster.get_client() as opened:
        yield opened


def some_workers(client, count):
    return list(client.nthreads())[:count]


def numeric():
    X, y, _ = table()
    return X.drop(columns="kind").fillna(0).to_numpy(), y.to_numpy()


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_workers_build_the_model_of_one_thread(client, ranks):
    result = dask_fit(client, stops_early=True, workers=some_workers(client, ranks))
    assert result == expected(stops_early=True)


def test_workers_without_rows(client):
    X, _ = numeric()
    params = SMALL | {"min_data_in_leaf": 1, "min_data_in_bin": 1}
    booster = lgb.dask.train(client, params, da.from_array(X[:5], 2), da.from_array(X[:5, 0], 2))
    assert booster.model_to_string() == lgb.train(params, lgb.Dataset(X[:5], X[:5, 0])).model_to_string()


def test_workers_page_under_a_memory_limit(client, cuda, capsys):
    X = np.random.default_rng(0).normal(size=(12_000, 150)).astype(np.float32)
    params = SMALL | {"n_estimators": 2, "max_bin": 15, "bin_construct_sample_cnt": 300}
    limited = params | {"device_type": cuda, "collective": "host", "gpu_memory_limit": 2, "verbose": 1}
    parts = da.from_array(X, (4000, -1)), da.from_array(X[:, 0], 4000)
    booster = lgb.dask.train(client, limited, *parts, workers=some_workers(client, 2))
    assert "stays in host memory" in capsys.readouterr().out
    assert booster.model_to_string() == lgb.train(params, lgb.Dataset(X, X[:, 0])).model_to_string()


def test_the_preset(client):
    (X, y), params = numeric(), {"preset": "accurate", "folds": 2} | SMALL | {"n_estimators": 2}
    parts, expected = (
        (da.from_array(X, (250, 4)), da.from_array(y, 250)),
        lgb.LGBMRegressor(**params).fit(X, y),
    )
    booster = lgb.dask.train(client, params, *parts, workers=some_workers(client, 2))
    assert_array_equal(booster.predict(X), expected.predict(X))


def test_linear_trees(client):
    (X, y), params = numeric(), SMALL | {"linear_tree": True}
    booster = lgb.dask.train(client, params, da.from_array(X, (250, 4)), da.from_array(y, 250))
    assert booster.model_to_string() == lgb.train(params, lgb.Dataset(X, y)).model_to_string()


def test_several_outputs(client):
    """With so few rows that some workers have none."""
    X = numeric()[0][:6]
    options = SMALL | {"min_child_samples": 1, "min_data_in_bin": 1, "multi_strategy": "multi_output_tree"}
    for kind, y, own in [
        ("LGBMRegressor", X[:, :3], {"multi_strategy": "one_output_per_tree"}),
        ("LGBMRegressor", X[:, 0], {"objective": "quantile", "alpha": [0.2, 0.8]}),
        ("LGBMClassifier", X[:, :3] > 0, {}),
    ]:
        local, rows = getattr(lgb, kind)(**options | own).fit(X, y), da.from_array(X, 2)
        fitted = getattr(lgb.dask, f"Dask{kind}")(**options | own).fit(rows, da.from_array(y, 2))
        assert fitted.booster_.model_to_string() == local.booster_.model_to_string()
        assert_array_equal(fitted.predict(rows).compute(), local.predict(X), strict=True)


def test_sparse_partitions_and_a_start_model_from_a_file(client, tmp_path):
    X, y = numeric()
    X = np.where(np.abs(X) < 0.7, 0, X)
    path = tmp_path / "start.txt"
    lgb.train(SMALL, lgb.Dataset(X, y)).save_model(path)
    sparse = da.from_array(X, (250, 4)).map_blocks(scipy.sparse.csr_matrix)
    booster = lgb.dask.train(client, SMALL, sparse, da.from_array(y), init_model=path)
    local = lgb.train(SMALL, lgb.Dataset(scipy.sparse.csr_matrix(X), y), init_model=path)
    assert booster.model_to_string() == local.model_to_string()
    assert_array_equal(lgb.dask.predict(client, booster, sparse).compute(), local.predict(X))


def test_constraints_by_name(client):
    X, y, _ = table()
    named = {"monotone_constraints": {"q": -1}, "interaction_constraints": [["p", "kind"], ["q"]]}
    numbered = {"monotone_constraints": [0, -1, 0, 0, 0], "interaction_constraints": [[0, 4], [1]]}
    model = lgb.DaskLGBMRegressor(**SMALL, **named).fit(partitioned(X, (50, 500)), partitioned(y, (50, 500)))
    local = lgb.LGBMRegressor(**SMALL, **numbered).fit(X, y)
    assert model.booster_.model_to_string() == local.booster_.model_to_string()


def test_categories_that_differ_between_partitions(client):
    X, y, _ = table()
    frame = partitioned(X, (50, 500)).astype({"kind": "category"})
    booster = lgb.dask.train(client, PARAMS, frame, partitioned(y, ()), 3, workers=some_workers(client, 2))
    local = lgb.train(PARAMS, lgb.Dataset(X.astype({"kind": "category"}), y), 3)
    assert booster.model_to_string() == local.model_to_string()
    assert_array_equal(lgb.dask.predict(client, booster, frame).compute(), local.predict(X))


def test_custom_metrics_are_averaged_so_that_ranks_stop_together(client):
    def mean_label(predictions, dataset):
        return "mean label", dataset.get_label().mean(dtype=float), False

    X, y = map(da.from_array, numeric())
    valid_sets = [(X, y), {"X": X[:5], "y": y[:5]}]
    options = {"valid_sets": valid_sets, "feval": mean_label, "callbacks": [lgb.early_stopping(1)]}
    booster = lgb.dask.train(client, SMALL | {"metric": "none"}, X, y, **options)
    assert booster.best_iteration == 1
    assert booster.best_score["training"]["mean label"] == pytest.approx(numeric()[1].mean(), abs=1e-12)
    assert booster.best_score["valid_1"]["mean label"] == pytest.approx(numeric()[1][:5].mean(), abs=1e-12)


def test_the_classifier_finds_its_classes_on_all_workers(client):
    (X, y, weight), (valid_X, valid_y) = table(), validation_table()
    y, valid_y = (labels.map({0: "no", 1: "yes", 2: "rare"}) for labels in (y, valid_y))
    local = lgb.LGBMClassifier(class_weight="balanced", **SMALL)
    local.fit(X, y, weight, eval_set=[(X, y), (valid_X, valid_y)])
    parts = [partitioned(rows, (100,)) for rows in (X, y, weight, valid_X, valid_y)]
    model = lgb.DaskLGBMClassifier(client=client, class_weight="balanced", **SMALL)
    model.fit(*parts[:3], eval_set=[tuple(parts[:2]), tuple(parts[3:])])
    assert model.booster_.model_to_string() == local.booster_.model_to_string()
    assert model.evals_result_ == local.evals_result_ and list(model.classes_) == ["no", "rare", "yes"]
    assert_array_equal(model.predict(parts[0]).compute(), local.predict(X))
    assert_array_equal(model.predict_proba(parts[0]).compute(), local.predict_proba(X))


def test_a_classifier_continues_from_itself_on_rows_that_lack_a_class(client):
    X, y = numeric()
    later = y > 0
    local = lgb.LGBMClassifier(**SMALL).fit(X, y)
    local.fit(X[later], y[later], init_model=local)
    model = lgb.DaskLGBMClassifier(client=client, **SMALL).fit(da.from_array(X), da.from_array(y))
    model.fit(da.from_array(X[later]), da.from_array(y[later]), init_model=model)
    assert model.booster_.model_to_string() == local.booster_.model_to_string()
    assert list(model.classes_) == [0, 1, 2]


def test_the_regressor_predicts_pickles_and_clones(client):
    X, y = numeric()
    blocks = da.from_array(X, (200, 2))
    model = lgb.DaskLGBMRegressor(client=client, **SMALL).fit(blocks, da.from_array(y, 333))
    local = lgb.LGBMRegressor(**SMALL).fit(X, y)
    for flags in ({}, {"pred_leaf": True}, {"pred_contrib": True}):
        lazy, want = model.predict(blocks, **flags), local.predict(X, **flags)
        assert (lazy.shape, lazy.dtype) == (want.shape, want.dtype)
        assert_array_equal(lazy.compute(), want)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.client is None and model.client_ is client and type(loaded.to_local()) is lgb.LGBMRegressor
    assert_array_equal(loaded.to_local().predict(X), local.predict(X))
    assert clone(model).get_params() == model.get_params() and not hasattr(clone(model), "booster_")


@pytest.mark.parametrize("by_id", [False, True])
def test_the_ranker_rejoins_queries_cut_by_partitions(client, by_id):
    X, y = numeric()
    sizes = np.array([7, 300, 1, 92, *[25] * 20])
    local = lgb.LGBMRanker(**SMALL).fit(X, y, group=sizes, eval_set=[(X, y)], eval_group=[sizes])
    rows = da.from_array(X, (130, 4)), da.from_array(y, 130)
    name, queries = ("qid", np.repeat(np.arange(len(sizes))[::-1], sizes)) if by_id else ("group", sizes)
    queries = da.from_array(queries, 130 if by_id else 5)
    model = lgb.DaskLGBMRanker(**SMALL).fit(
        *rows, eval_set=[rows], **{name: queries, f"eval_{name}": [queries]}
    )
    assert model.booster_.model_to_string() == local.booster_.model_to_string()
    assert model.evals_result_ == local.evals_result_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": np.zeros((3, 2))}, "X must be a Dask"),
        (lambda X, y: {"y": y[1:]}, "y has 899 rows, but X has 900"),
        (lambda X, y: {"y": da.where(da.arange(900) == 800, np.nan, y)}, r"rank 7 .*label"),
        (lambda X, y: {"qid": da.arange(900) % 2}, "qid 0 are not next to each other"),
        (lambda X, y: {"group": [10, 20]}, "add up to the 900 rows"),
        (lambda X, y: {"valid_sets": [X]}, "valid_sets"),
        (lambda X, y: {"workers": ["nobody"]}, "workers must be"),
        (lambda X, y: {"params": SMALL | {"num_gpu": 2}}, "one worker or rank for each GPU"),
    ],
)
def test_bad_input_is_refused(client, change, message):
    X, y = map(da.from_array, numeric())
    with pytest.raises(lgb.InputError, match=message):
        lgb.dask.train(client, **{"params": SMALL, "X": X, "y": y} | change(X, y))


def test_a_partition_with_other_columns_names_its_rank(client):
    X, y, _ = table()
    frame = partitioned(X, (450,)).map_partitions(
        lambda part: part.rename(columns={"q": "z"} if part.index[0] else {}),
        meta=X[:0],
        enforce_metadata=False,
    )
    with pytest.raises(lgb.InputError, match=r"rank 1 has 'z' as column 1"):
        lgb.dask.train(client, PARAMS, frame, partitioned(y, ()), workers=some_workers(client, 2))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("raise", "KeyError: 'a slip in a callback'"),
        ("memory", "MemoryError"),
        ("leave", "the end of training"),
    ],
)
def test_a_failing_rank_is_named_and_the_cluster_trains_again(client, kind, cause):
    workers = some_workers(client, 3)
    with pytest.raises(lgb.ClusterError, match=rf"rank 1 \(tcp://127.0.0.1:\d+\).*{cause}"):
        dask_fit(client, callbacks=[Fault(kind)], workers=workers)
    assert dask_fit(client, rounds=2, workers=workers) == expected(rounds=2)


@pytest.mark.parametrize("culprit", ["partition", "callback"])
def test_a_failed_fit_leaves_no_rows_on_the_workers(client, culprit):
    def read(block, block_id):
        if culprit == "partition" and block_id[0] == 1:
            raise OSError("a slip in reading")
        return block

    def is_cluster_empty():
        gc.collect()
        return not any(client.has_what().values())

    X, y = (da.from_array(rows, 300) for rows in numeric())
    X, workers = X.map_blocks(read, meta=X._meta), some_workers(client, 2)
    with pytest.raises((OSError, lgb.ClusterError), match="a slip in") as kept_as_by_a_notebook:
        lgb.dask.train(client, SMALL, X, y, callbacks=[Fault("raise")], workers=workers)
    deadline = time.monotonic() + 20
    while not is_cluster_empty() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert is_cluster_empty(), kept_as_by_a_notebook


def shuffled(part):
    order = np.random.default_rng().permutation(len(part))
    return part.iloc[order] if hasattr(part, "iloc") else part[order]


def shuffled_rows(form):
    """X and y from one step that gives another order each time, where y is X's only column."""
    values = np.arange(400.0) % 2
    if form == "arrays":
        rows = da.from_array(np.column_stack([values, values]), (100, 2)).map_blocks(shuffled, dtype=float)
        return rows[:, :1], rows[:, 1]
    rows = partitioned(pd.DataFrame({"x": values, "y": values}), (100, 200, 300)).map_partitions(shuffled)
    X, y = rows[["x"]], rows["y"]
    return {
        "frames": (X, y),
        "a frame and an array": (X, y.values),
        "arrays of frames": (X.values, y.values),
    }[form]


EXACT = SMALL | {"learning_rate": 1, "n_estimators": 2}


@pytest.mark.parametrize("form", ["arrays", "frames", "a frame and an array", "arrays of frames"])
def test_collections_come_from_one_evaluation_of_a_random_graph(client, form):
    X, y = shuffled_rows(form)
    options = {"valid_sets": [{"X": X, "y": 1 - y}], "workers": some_workers(client, 2)}
    booster = lgb.dask.train(client, EXACT, X, y, **options)
    assert booster.predict([[0], [1]]) == pytest.approx([0, 1], abs=1e-6)
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(1)


def test_fits_leave_no_entry_on_the_scheduler(client):
    workers = some_workers(client, 2)
    dask_fit(client, rounds=2, workers=workers)
    with pytest.raises(lgb.ClusterError):
        dask_fit(client, callbacks=[Fault("raise")], workers=workers)
    assert "waveboost" not in str(client.cluster.scheduler.task_metadata)


def pause(dask_worker):
    dask_worker.status = distributed.Status.paused


def test_a_paused_worker_ends_only_a_fit_that_it_has_not_begun():
    def pause_and_go_on(env):
        worker = distributed.get_worker()
        worker.loop.add_callback(pause, worker)
        time.sleep(0.8)

    X, y = map(da.from_array, numeric())
    lgb.train(SMALL, lgb.Dataset(*numeric()))
    with thread_cluster(1, protocol="tcp://", memory_limit=0) as cluster, cluster.get_client() as client:
        params = SMALL | {"time_out": 0.03, "n_estimators": 3}
        assert lgb.dask.train(client, params, X, y, callbacks=[pause_and_go_on]).current_iteration() == 3
        with pytest.raises(lgb.ClusterError, match=r"Dask has paused tcp.* time_out"):
            lgb.dask.train(client, params, X, y)


def test_a_silent_scheduler_ends_the_fit(client, monkeypatch):
    from waveboost.dask import scheduler

    async def answer_late(**options):
        await asyncio.sleep(3)

    with (
        monkeypatch.context() as patch,
        pytest.raises(lgb.ClusterError, match="No answer from Dask's scheduler"),
    ):
        patch.setattr(scheduler, "_BRIEF_SECONDS", 0.1)
        patch.setitem(client.cluster.scheduler.handlers, "semaphore_acquire", answer_late)
        dask_fit(client, {"time_out": 0.02}, workers=some_workers(client, 1))
    assert dask_fit(client, rounds=2, workers=some_workers(client, 1)) == expected(rounds=2)


def test_one_worker_may_be_named_without_a_list(client):
    assert dask_fit(client, rounds=2, workers=some_workers(client, 1)[0]) == expected(rounds=2)


def test_concurrent_fits_queue(client):
    with ThreadPoolExecutor(3) as pool:
        fits = [pool.submit(dask_fit, client, rounds=2, workers=some_workers(client, n)) for n in (3, 3, 2)]
    assert [each.result() for each in fits] == [expected(rounds=2)] * 3


@pytest.mark.parametrize("ranks", [1, 3])
def test_ctrl_c_frees_the_workers(client, ranks, monkeypatch):
    from waveboost.dask import coordinator

    workers, caller = some_workers(client, ranks), threading.current_thread()
    training = distributed.Event(f"training-{ranks}", client)

    class Interrupting:
        monotonic = time.monotonic

        def sleep(seconds):
            if threading.current_thread() is caller and training.is_set():
                raise KeyboardInterrupt
            time.sleep(seconds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(coordinator, "time", Interrupting)
        dask_fit(client, callbacks=[lambda env: training.set()], rounds=10**7, workers=workers)
    assert dask_fit(client, rounds=2, workers=workers) == expected(rounds=2)


def test_a_rerun_resumes_from_a_checkpoint_on_other_workers(client, tmp_path):
    saving = lgb.checkpoint(tmp_path / "run", 2)
    with pytest.raises(lgb.ClusterError):
        dask_fit(client, callbacks=[saving, Fault("raise", iteration=5)], workers=some_workers(client, 3))
    never_reached = Fault("raise", iteration=3)
    assert dask_fit(client, callbacks=[saving, never_reached], workers=some_workers(client, 2)) == expected()


def test_workers_without_sockets():
    with (
        thread_cluster(2, protocol="inproc://", host=None) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert all(worker.startswith("inproc://") for worker in client.nthreads())
        assert dask_fit(client, rounds=2) == expected(rounds=2)


def test_only_the_client_needs_the_files_of_forced_splits_and_bins(client, tmp_path):
    X, y = numeric()
    files = {"forcedsplits_filename": tmp_path / "splits.json", "forcedbins_filename": tmp_path / "bins.json"}
    files["forcedsplits_filename"].write_text('{"feature": 1, "threshold": 0.125}')
    files["forcedbins_filename"].write_text('[{"feature": 1, "bin_upper_bound": [0.125]}]')
    local = lgb.LGBMRegressor(**SMALL, **files).fit(X, y).booster_
    assert local.dump_model()["tree_info"][0]["tree_structure"]["threshold"] == 0.125

    def remove_files(rows):  # Partitions are computed before any rank starts.
        for path in files.values():
            path.unlink(missing_ok=True)
        return rows

    rows = da.from_array(X, (250, 4)).map_blocks(remove_files, meta=X[:0])
    fitted = lgb.dask.DaskLGBMRegressor(**SMALL, **files).fit(rows, da.from_array(y))
    assert fitted.booster_.model_to_string() == local.model_to_string()
    with pytest.raises(lgb.errors.InputError, match=r"forcedbins_filename=.* cannot be read"):
        lgb.dask.train(client, SMALL | files, rows, da.from_array(y))


def spread(rows):
    return {name: da.from_array(np.asarray(values), 130) for name, values in rows.items()}


@pytest.mark.parametrize("learner", ["data", "feature"])
def test_positions(client, learner):
    """With fewer queries than workers, so that some have no rows."""
    rows, params = (
        clicks(6),
        SMALL | {"objective": "lambdarank", "min_data_in_leaf": 2, "tree_learner": learner},
    )
    local, parts = lgb.train(params, lgb.Dataset(**rows)), spread(rows)
    X, y = parts.pop("data"), parts.pop("label")
    ranker = lgb.dask.DaskLGBMRanker(**params).fit(X, y, **parts)
    for model in (ranker, lgb.dask.train(client, params, X, y, **parts)):
        assert_array_equal(lgb.dask.predict(client, model, X).compute(), local.predict(rows["data"]))


@pytest.mark.parametrize("objective", ["survival:aft", "survival:cox"])
def test_survival(client, objective):
    rows, others, params = times(objective), times(objective, 5, seed=1), SMALL | {"objective": objective}
    local = lgb.train(params, lgb.Dataset(**rows), valid_sets=[lgb.Dataset(**others)])
    parts, valid = spread(rows), spread(others)
    (X, y), pair = ((each.pop("data"), each.pop("label", None)) for each in (parts, valid))
    booster = lgb.dask.train(
        client, params, X, y, **parts, valid_sets=[{"X": pair[0], "y": pair[1], **valid}]
    )
    assert (booster.model_to_string(), booster.best_score) == (local.model_to_string(), local.best_score)
    bounds = {f"eval_{name}": [values] for name, values in valid.items()}
    fitted = lgb.dask.DaskLGBMRegressor(**params, tree_learner="feature").fit(
        X, y, eval_set=[pair], **parts, **bounds
    )
    assert_array_equal(fitted.predict(X).compute(), local.predict(rows["data"]))
    assert fitted.best_score_ == local.best_score
