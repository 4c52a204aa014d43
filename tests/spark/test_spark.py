"""Spark: the model of one CPU thread, `pyspark.ml`'s tools, and an end to every fault."""

import importlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions
from pyspark.sql.pandas.types import to_arrow_type
from scipy.sparse import issparse
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from support.rank_cases import PARAMS, Fault, table
from support.thread_ranks import on_ranks

import waveboost as lgb
from waveboost.ranks import cluster
from waveboost.spark import (
    SparkLGBMClassifier,
    SparkLGBMClassifierModel,
    SparkLGBMRanker,
    SparkLGBMRegressor,
    supervision,
    task,
)
from waveboost.spark.features import Features

X, y, weight = table()
ROWS = X.assign(label=y, weight=weight, id=np.arange(len(X)))
FEATURES = list(X.columns)
LOCAL = {name: value for name, value in PARAMS.items() if name not in ("objective", "num_class")}
LOCAL["n_estimators"] = 5
FIXTURE = Path(__file__).parents[1] / "fixtures" / "spark_classifier"


def frame_of(spark, rows):
    return spark.createDataFrame(pa.Table.from_pandas(rows, preserve_index=False))


def text_of(model):
    return model.booster_.model_to_string()


def vectors(rows, name):
    return np.array([row[name].toArray() for row in rows])


@pytest.fixture(scope="module")
def frame(spark):
    return frame_of(spark, ROWS)


def regressor(**params):
    return SparkLGBMRegressor(features_col=FEATURES, num_workers=2, **LOCAL | params)


@pytest.fixture(scope="module")
def undisturbed():
    return text_of(lgb.LGBMRegressor(**LOCAL).fit(X, y))


def test_a_classifier_has_the_bits_of_one_thread(spark, tmp_path):
    """By `order_col` the validation rows come last, so the second worker has no training rows."""
    rows = ROWS.assign(label=np.array(["low", "mid", "top"])[y], held=ROWS.id >= 400).rename(
        columns={"p": "p.1"}
    )
    rows.loc[:9, "label"] = "top"
    features, held, params = (
        list(rows.columns[:5]),
        rows.held,
        LOCAL | {"n_estimators": 30, "early_stopping_rounds": 2},
    )
    local = lgb.LGBMClassifier(**params, class_weight="balanced").fit(
        rows[features][~held], rows.label[~held], weight[~held],
        eval_set=[(rows[features][held], rows.label[held])], eval_sample_weight=[weight[held]],
    )  # fmt: skip
    history, shuffled = {}, frame_of(spark, rows).repartition(3)
    model = SparkLGBMClassifier(
        features_col=features, weight_col="weight", validation_indicator_col="held", order_col="id",
        num_workers=2, pred_contrib_col="shap", class_weight="balanced",
        callbacks=[lgb.record_evaluation(history)], **params,
    ).fit(shuffled)  # fmt: skip
    assert text_of(model) == text_of(local) and 0 < model.best_iteration_ == local.best_iteration_ < 28
    assert model.evals_result_ == history == local.evals_result_

    model.save(str(tmp_path / "saved"))
    [part] = (tmp_path / "saved" / "model").glob("part-*")
    assert part.read_text() == text_of(local)
    loaded = SparkLGBMClassifierModel.load(str(tmp_path / "saved"))
    assert loaded.evals_result_ == history and loaded.getOrDefault("num_leaves") == 7
    scored = sorted(loaded.transform(shuffled).collect(), key=lambda row: row.id)
    assert [row.prediction for row in scored] == local.predict(rows[features]).tolist()
    for name, flags in {
        "probability": {},
        "rawPrediction": {"raw_score": True},
        "shap": {"pred_contrib": True},
    }.items():
        np.testing.assert_array_equal(vectors(scored, name), local.predict_proba(rows[features], **flags))


def test_the_order_is_by_default_the_frames_own(frame):
    """Here that of a sort. The tasks also check that they were told to use Spark's GPU."""

    def check_gpu(env):
        assert env.params["gpu_device_id"] == 3

    model = regressor(device_type="auto", callbacks=[check_gpu]).fit(frame.orderBy(functions.desc("weight")))
    order = np.argsort(-weight)
    assert text_of(model) == text_of(lgb.LGBMRegressor(**LOCAL).fit(X.iloc[order], y.iloc[order]))


def test_vectors_may_mix_dense_and_sparse_rows(spark):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 12)) * (rng.random((300, 12)) < 0.2)
    labels = matrix[:, :3].sum(axis=1)
    sparse = [Vectors.sparse(12, np.flatnonzero(row), row[row != 0]) for row in matrix]
    rows = [
        (Vectors.dense(row) if at < 5 else sparse[at], row.tolist(), float(labels[at]))
        for at, row in enumerate(matrix)
    ]
    frame = spark.createDataFrame(rows, ["features", "array", "label"])
    local = lgb.LGBMRegressor(**LOCAL).fit(matrix, labels)
    model = SparkLGBMRegressor(num_workers=2, **LOCAL).fit(frame)
    assert text_of(model) == text_of(local)
    both = model.transform(
        model.transform(frame), {model.features_col: "array", model.prediction_col: "again"}
    )
    wanted = [(row[0], value, value) for row, value in zip(rows, local.predict(matrix), strict=True)]
    assert [(row.features, row.prediction, row.again) for row in both.collect()] == wanted


@pytest.mark.parametrize("queries", [30, 1], ids=["scattered queries", "an empty partition"])
def test_a_ranker_brings_each_query_together(spark, queries):
    rows = ROWS.assign(query=[f"q{number % queries}" for number in ROWS.id])

    def check_shares(env):
        counts = cluster.gather(env.model.train_set.num_data())
        assert len(counts) == 2 and (0 in counts) == (queries == 1)

    ranker = SparkLGBMRanker(
        features_col=FEATURES, qid_col="query", num_workers=2, callbacks=[check_shares], **LOCAL
    )
    ordered = rows.sort_values("query", kind="stable")
    local = lgb.LGBMRanker(**LOCAL).fit(
        ordered[FEATURES], ordered.label, group=ordered.groupby("query").size()
    )
    frame = frame_of(spark, rows)
    assert text_of(ranker.fit(frame)) == text_of(local)


def test_one_worker_continues_a_model_with_the_users_functions(frame):
    def squared_error(labels, scores):
        return scores - labels, np.ones_like(scores)

    def worst(labels, scores):
        return "worst", np.abs(scores - labels).max(), False

    first = SparkLGBMClassifier(features_col=FEATURES, **LOCAL).fit(frame.where("label < 2"))
    params, held = LOCAL | {"objective": squared_error}, ROWS.id % 3 == 0
    rows = frame.where("label < 2").withColumn("held", frame.id % 3 == 0)
    model = SparkLGBMClassifier(
        features_col=FEATURES, init_model=first, init_score_col="weight", validation_indicator_col="held",
        eval_metric=worst, **params,
    ).fit(rows)  # fmt: skip
    fitted, measured = (y < 2) & ~held, (y < 2) & held
    local = lgb.LGBMClassifier(**params).fit(
        X[fitted], y[fitted], init_score=weight[fitted], init_model=first.get_booster(), eval_metric=worst,
        eval_set=[(X[measured], y[measured])], eval_init_score=[weight[measured]],
    )  # fmt: skip
    assert text_of(model) == text_of(local) and model.evals_result_ == local.evals_result_


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_ranks_agree_on_the_form_of_vectors_although_one_has_none(share):
    matrix = np.float64(np.random.default_rng(0).random((20, 5)) < share)
    stored = [
        Vectors.dense(matrix[0]),
        *(Vectors.sparse(5, np.flatnonzero(row), row[row > 0]) for row in matrix[1:]),
    ]
    kind = to_arrow_type(VectorUDT.sqlType())
    parts = [pa.chunked_array([], kind), pa.chunked_array([list(map(VectorUDT().serialize, stored))], kind)]

    def read(backend, host):
        with cluster.joined(cluster.Cluster(host)):
            return Features(["features"], "vector").table(parts[host.rank])

    empty, whole = on_ranks(2, read)
    assert empty.shape == (0, 5) and issparse(empty) == issparse(whole) == (share < 1 / 3)
    np.testing.assert_array_equal(whole.toarray() if issparse(whole) else whole, matrix)


def test_a_pipeline_is_tuned_saved_and_loaded(spark, tmp_path):
    rows = ROWS.fillna(0).assign(label=(y > 0) * 1, fold=np.int32(ROWS.id % 2))
    frame, params = frame_of(spark, rows), LOCAL | {"class_weight": {0: 1, 1: 2}, "learning_rate": 0.3}
    classifier = SparkLGBMClassifier(num_workers=2, **params)
    encoders = [
        StringIndexer(inputCol="kind", outputCol="code", stringOrderType="alphabetAsc"),
        VectorAssembler(inputCols=[*"pqrs", "code"], outputCol="features"),
    ]
    grid = ParamGridBuilder().addGrid(classifier.num_iterations, [1, 8]).build()
    tuner = CrossValidator(
        estimator=Pipeline(stages=[*encoders, classifier]), estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(), numFolds=2, foldCol="fold",
    )  # fmt: skip
    tuned = tuner.fit(frame)
    search = GridSearchCV(
        lgb.LGBMClassifier(**params),
        {"n_estimators": [1, 8]},
        scoring="roc_auc",
        cv=PredefinedSplit(rows.fold),
    ).fit(rows[FEATURES], rows.label)
    np.testing.assert_allclose(tuned.avgMetrics, search.cv_results_["mean_test_score"], rtol=1e-12)
    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    booster = loaded.bestModel.stages[-1].get_booster()
    assert booster.num_trees() == 8 and booster.feature_name() == [*"pqrs", "code"]
    assert booster.params["categorical_feature"] == [4]
    scored = loaded.transform(frame).collect()
    np.testing.assert_array_equal(
        vectors(scored, "probability")[:, 1], booster.predict(vectors(scored, "features"))
    )
    assert (
        text_of(loaded.getEstimator().fit(frame, loaded.getEstimatorParamMaps()[1]).stages[-1])
        == booster.model_to_string()
    )


def test_a_released_model_loads(frame):
    model = SparkLGBMClassifierModel.load(str(FIXTURE))
    [part] = (FIXTURE / "model").glob("part-*")
    scores = lgb.Booster(model_file=part).predict(X[:20])
    assert model.classes_.tolist() == [0, 1, 2]
    assert [row.prediction for row in model.transform(frame.limit(20)).collect()] == scores.argmax(
        axis=1
    ).tolist()


def test_parameters_go_by_any_of_their_names(tmp_path):
    estimator = SparkLGBMRegressor(eta=0.5, num_boost_round=np.int64(7), label_col="target")
    assert estimator.getOrDefault("learning_rate") == 0.5 and estimator.getLabelCol() == "target"
    assert estimator.copy({estimator.n_estimators: 9}).getOrDefault("num_iterations") == 9
    with pytest.raises(lgb.InputError, match=r"no parameter 'num_laeves'.*'num_leaves'"):
        SparkLGBMRegressor(num_laeves=3)
    with pytest.raises(lgb.InputError, match="names of one parameter"):
        SparkLGBMRegressor(eta=0.5, learning_rate=0.1)
    with pytest.raises(lgb.InputError, match="cannot hold callbacks"):
        SparkLGBMRegressor(callbacks=[print]).save(str(tmp_path / "saved"))


def test_bad_input_is_named_and_not_retried(frame, tmp_path):
    with pytest.raises(lgb.InputError, match="weight_col='kind' must hold numbers, not string"):
        regressor(weight_col="kind").fit(frame)
    with pytest.raises(lgb.InputError, match=r"rank 1 .*label_col has a row with null"):
        regressor().fit(frame.withColumn("label", functions.when(frame.id < 890, frame.label)))
    with pytest.raises(lgb.InputError, match="validation_indicator_col is False in every row"):
        regressor(validation_indicator_col="held").fit(frame.withColumn("held", frame.id < 0))
    with pytest.raises(lgb.InputError, match="no rows"):
        regressor().fit(frame.where(frame.id < 0))
    with pytest.raises(
        lgb.ClusterError, match=r"rank 1 .*a slip in a callback"
    ):  # A second attempt would pass.
        regressor(callbacks=[Fault("raise", marker=tmp_path / "marker")]).fit(frame)


def test_more_workers_than_slots_are_named(frame, monkeypatch):
    monkeypatch.setattr(supervision, "STARTING_SECONDS", 0)
    with pytest.raises(lgb.ClusterError, match="num_workers is 3, but the cluster has slots for 2"):
        regressor().setParams(num_workers=3).fit(frame)


@pytest.mark.parametrize("kind", ["SIGKILL", "SIGSTOP"])
def test_a_retried_stage_gives_the_undisturbed_model(frame, undisturbed, tmp_path, kind):
    fault = Fault(kind, marker=tmp_path / "marker")
    assert text_of(regressor(callbacks=[fault], time_out=0.4).fit(frame)) == undisturbed
    assert not psutil.pid_exists(fault.process_id())


def test_so_does_a_lone_worker_that_froze(frame, undisturbed, tmp_path, monkeypatch):
    """Although one of the driver's checks fails."""
    marker, real, faults = tmp_path / "marker", supervision.Supervisor._poll, [OSError()]

    def poll(self):
        if faults:
            raise faults.pop()
        real(self)

    monkeypatch.setattr(supervision.Supervisor, "_poll", poll)

    def freeze_once(env):
        if not marker.exists():
            marker.touch()
            signal.raise_signal(signal.SIGSTOP)

    alone = regressor(callbacks=[freeze_once], time_out=0.05).setParams(num_workers=1)
    assert text_of(alone.fit(frame)) == undisturbed and marker.exists()


def python_workers():
    """The executors' Python daemons, and the workers that they have forked."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * ("pyspark.daemon" in process.cmdline())
    return [one for one in found if one.parent() not in found], [
        one for one in found if one.parent() in found
    ]


@contextmanager
def frozen(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def test_so_do_idle_workers_that_froze_before_their_tasks(frame, undisturbed):
    both = regressor(time_out=0.2)
    both.fit(frame)
    _, workers = python_workers()
    with frozen(workers):
        assert text_of(both.fit(frame)) == undisturbed
        assert sum(not worker.is_running() for worker in workers) >= 2


def test_frozen_workers_that_spark_cannot_kill_are_named(frame, monkeypatch):
    """It kills a worker through its daemon."""
    monkeypatch.setattr(supervision, "STARTING_SECONDS", 10)
    regressor().fit(frame)
    daemons, workers = python_workers()
    with frozen(daemons + workers), pytest.raises(lgb.ClusterError, match="frozen for longer than time_out"):
        regressor(time_out=0.05).fit(frame)


def test_slow_rows_and_a_long_fit_are_not_taken_for_frozen(frame, undisturbed, tmp_path):
    """Each outlasts `time_out` and the grace. The rows come from a barrier stage of the user's."""
    marker, starts = tmp_path / "marker", tmp_path / "starts"

    def slow_rows(batches):
        if not marker.exists():
            marker.touch()
            time.sleep(25)
        yield from batches

    def slow_round(env):
        if env.iteration == 0:
            with starts.open("a") as file:
                file.write(".")
            time.sleep(25)

    alone = regressor(callbacks=[slow_round], time_out=0.05).setParams(num_workers=1)
    rows = frame.repartition(1).sortWithinPartitions("id").mapInArrow(slow_rows, frame.schema, barrier=True)
    assert text_of(alone.fit(rows.repartition(2).orderBy("id"))) == undisturbed
    assert starts.read_text() == "."


def test_the_session_interrupts_a_fit_and_the_next_is_undisturbed(spark, frame, undisturbed, tmp_path):
    marker = tmp_path / "marker"

    def long_round(env):
        marker.touch()
        time.sleep(60)

    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(regressor(callbacks=[long_round]).fit, frame)
        while not (marker.exists() or fit.done()):
            time.sleep(0.1)
        assert spark.interruptAll()
        assert "cancelled" in str(fit.exception(timeout=30))
    assert text_of(regressor().fit(frame)) == undisturbed


def test_workers_that_all_freeze_in_every_attempt_are_named(frame):
    freezing = regressor(callbacks=[lambda env: signal.raise_signal(signal.SIGSTOP)], time_out=0.2)
    with pytest.raises(lgb.ClusterError, match=r"Spark gave up.*frozen for longer than time_out"):
        freezing.fit(frame)


def test_a_worker_that_is_killed_in_every_attempt_is_named(frame):
    with pytest.raises(lgb.ClusterError, match=r"Spark gave up.*(worker exited unexpectedly|Lost rank 1)"):
        regressor(callbacks=[Fault("SIGKILL")]).fit(frame)


@dataclass
class EarlyFault:
    """A callback that strikes a rank as its task is unpickled, before the ranks meet."""

    kind: str
    rank: int

    def __call__(self, env):
        pass

    def __reduce__(self):
        def strike(kind, rank):
            is_struck = TaskContext.get().partitionId() == rank
            if is_struck and kind == "secret":
                real = task.Rendezvous
                task.Rendezvous = lambda rank, size, secret, timeout: real(rank, size, b"another", timeout)
            elif is_struck and kind == "import":
                importlib.import_module("only_on_the_driver")
            elif is_struck:
                signal.raise_signal(signal.SIGSTOP)
            return lambda env: None

        return strike, (self.kind, self.rank)


@pytest.mark.parametrize(
    ("kind", "workers", "time_out", "cause"),
    [
        ("secret", 2, 1, "refused rank 1: the two do not have the same secret"),
        ("freeze", 2, 0.05, "Not every task came to the start of the fit within time_out"),
        ("freeze", 1, 0.05, "No worker gave a sign of life"),
        ("import", 2, 1, "ModuleNotFoundError: No module named 'only_on_the_driver'$"),
    ],
    ids=["a wrong secret", "a frozen worker", "a frozen lone worker", "a missing module"],
)
def test_a_fault_before_the_ranks_meet_is_named(frame, kind, workers, time_out, cause):
    fault = EarlyFault(kind, rank=workers - 1)
    with pytest.raises(lgb.ClusterError, match=f"Spark gave up on the training stage.*{cause}"):
        regressor(callbacks=[fault], time_out=time_out).setParams(num_workers=workers).fit(frame)


def test_the_driver_hears_of_a_fit_that_learnt_nothing(frame, capsys):
    regressor(min_gain_to_split=1e9, verbosity=0).fit(frame)
    assert capsys.readouterr().out.count("Training has learnt nothing") == 1


def test_an_executor_that_is_not_replaced_ends_the_fit(spark, frame, tmp_path):
    """It comes last, since the cluster keeps only one executor."""
    marker = tmp_path / "marker"

    def pause(env):
        marker.touch()
        time.sleep(10)

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(regressor(callbacks=[pause], time_out=0.5).fit, frame)
        while not marker.exists() and not fitting.done():
            time.sleep(0.05)
        context = spark.sparkContext._jsc.sc()
        assert context.killExecutor(context.getExecutorIds().head())
        with pytest.raises(lgb.ClusterError, match=r"no free slot.*now has 1"):
            fitting.result()
