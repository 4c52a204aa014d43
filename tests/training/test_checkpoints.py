"""Checkpoints: resuming to the same model, and refusing the wrong file."""

import hashlib
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.rank_cases import PARAMS, ROUNDS, Fault, expected, fit, table

import waveboost as lgb

FIXTURE = Path(__file__).parent.parent / "fixtures" / "checkpoint_1.bin"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def crash(path, iteration, params=None, callbacks=(), **options):
    with pytest.raises(KeyError):
        fit(params, [lgb.checkpoint(path, 2), Fault("raise", 0, iteration), *callbacks], **options)


def resume(path, params=None, callbacks=(), **options):
    """The result, and the rounds that were trained for it."""
    seen = []
    callbacks = [lgb.checkpoint(path, 2), lambda env: seen.append(env.iteration), *callbacks]
    return fit(params, callbacks, **options), seen


def test_a_rerun_on_other_devices_and_ranks_resumes(path, device):
    crash(path, 3, {"num_gpu": 3}, rounds=4)
    result, seen = resume(path, {"device_type": device, "gpu_device_id_list": "0,0"}, rounds=4)
    assert result == expected(rounds=4) and seen == [2, 3]


def test_early_stopping_remembers_its_best_round(path):
    best = expected(stops_early=True)["best"]
    crash(path, best + 1, stops_early=True)
    result, seen = resume(path, stops_early=True)
    assert result == expected(stops_early=True) and seen[0] >= best


@pytest.mark.parametrize(
    "params",
    [
        {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0.2},
        {"boosting": "rf"},
        {"data_sample_strategy": "goss", "bagging_freq": 0, "bagging_fraction": 1},
        {"bagging_freq": 4},
    ],
    ids=str,
)
def test_every_kind_of_boosting_resumes(path, params):
    crash(path, 7, params)
    assert resume(path, params) == (fit(params), list(range(6, ROUNDS)))


def test_schedules_and_a_start_model_resume(path):
    schedule = lgb.reset_parameter(learning_rate=lambda at: 0.5 / (1 + at), num_leaves=lambda at: 3 + at // 3)
    options = {"callbacks": [schedule], "init_model": lgb.Booster(model_str=expected(rounds=2)["model"])}
    crash(path, 7, **options)
    assert resume(path, **options) == (fit(**options), list(range(6, 2 + ROUNDS)))


def test_a_finished_run_is_not_trained_again_but_can_grow(path):
    resume(path, rounds=4)
    assert resume(path, rounds=4) == (expected(rounds=4), [])
    assert resume(path) == (expected(), list(range(4, ROUNDS)))
    with pytest.raises(lgb.InputError, match="holds 12 rounds of 12, but num_iterations is only 4"):
        resume(path, rounds=4)


def changed(values, row, value):
    values = values.copy()
    values.iloc[row] = value
    return values


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda X, y, w: {"params": PARAMS | {"num_leaves": 6}}, "num_leaves is 7, but this run's is 6"),
        (lambda X, y, w: {"y": changed(y, 5, 2)}, "labels of the training set"),
        (lambda X, y, w: {"weight": changed(w, 5, 9.0)}, "weights of the training set"),
        (lambda X, y, w: {"X": X.assign(q=X.q.to_numpy()[::-1])}, "feature values of the training set"),
        (lambda X, y, w: {"X": X * 2}, "bins"),
        (lambda X, y, w: {"X": X.rename(columns={"p": "t"})}, "columns"),
        (lambda X, y, w: {"X": X[1:], "y": y[1:], "weight": w[1:]}, "row count"),
        (lambda X, y, w: {"callbacks": [lgb.record_evaluation({})]}, "callbacks"),
    ],
)
def test_another_run_is_refused_by_name(path, change, name):
    features, labels, weights = table()
    features = features.drop(columns="kind")

    def train(params=PARAMS, X=features, y=labels, weight=weights, callbacks=()):
        lgb.train(
            params, lgb.Dataset(X, y, weight=weight), 2, callbacks=[lgb.checkpoint(path, 1), *callbacks]
        )

    train()
    before = path.read_bytes()
    with pytest.raises(lgb.InputError, match=f"comes from another run: its .*{name}"):
        train(**change(features, labels, weights))
    assert path.read_bytes() == before


def signed(**arrays):
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    digest = hashlib.sha256(archive.getvalue()).hexdigest().encode()
    return b"\n".join([b"waveboost checkpoint 1", digest, archive.getvalue()])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: good[: len(good) // 2], "cut short"),
        (lambda good: good[:500] + bytes([good[500] ^ 1]) + good[501:], "damaged"),
        (lambda good: good.replace(b"checkpoint 1", b"checkpoint 3", 1), "newer waveboost"),
        (lambda good: b"", "not a waveboost checkpoint"),
        (lambda good: b"my,table\n1,2\n", "not a waveboost checkpoint"),
        (lambda good: signed(waveboost_header=np.array([{}], object)), "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_kept(path, damage, message):
    content = damage(FIXTURE.read_bytes())
    path.write_bytes(content)
    with pytest.raises(lgb.InputError, match=message):
        resume(path)
    assert path.read_bytes() == content


def test_a_failed_write_leaves_the_last_checkpoint(path, monkeypatch):
    crash(path, 3)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        resume(path)
    assert list(path.parent.iterdir()) == [path]
    assert resume(path) == (expected(), list(range(2, ROUNDS)))


def test_a_callback_whose_state_cannot_be_saved_is_named(path):
    class Tally:
        def __call__(self, env):
            pass

        def get_state(self):
            return np.zeros(2)

    with pytest.raises(lgb.InputError, match=r"Tally.get_state\(\).*ndarray"):
        fit(callbacks=[Tally(), lgb.checkpoint(path, 1)])
    assert not path.exists()


def test_bad_arguments_are_refused_before_training(tmp_path):
    with pytest.raises(lgb.InputError, match="period"):
        lgb.checkpoint(tmp_path / "run", 0)
    for path in (tmp_path, tmp_path / "absent" / "run"):
        with pytest.raises(lgb.InputError, match="cannot be written"):
            resume(path)


DART = {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}


def fixture_table():
    """It comes from arithmetic, since a later NumPy may draw other random numbers."""
    rows = np.arange(200)
    X = np.column_stack([rows % 17, rows * 7 % 5, rows * 13 % 31]).astype(float)
    return X, X[:, 0] * (X[:, 1] % 2) + X[:, 2] / 8


def fixture_run(path, rounds, seen, history=None, **params):
    train_set = lgb.Dataset(*fixture_table(), categorical_feature=[1])
    params |= {"num_leaves": 4, "min_data_per_group": 5, "device_type": "cpu", "verbosity": -1}
    callbacks = [lgb.checkpoint(path, 2), lambda env: seen.append(env.iteration)]
    history = {} if history is None else history
    return lgb.train(params, train_set, rounds, [train_set], callbacks=callbacks, evals_result=history)


def test_a_checkpoint_of_format_1_still_resumes(path, tmp_path):
    shutil.copy(FIXTURE, path)
    seen = []
    resumed = fixture_run(path, 4, seen)
    assert seen == [2, 3]
    assert resumed.model_to_string() == fixture_run(tmp_path / "fresh", 4, []).model_to_string()


def test_a_dart_checkpoint_of_format_1_goes_on_from_its_own_model(path):
    shutil.copy(FIXTURE.with_name("checkpoint_1_dart.bin"), path)
    (X, y), seen, history = fixture_table(), [], {}
    as_released = [1.1023409353936267, 1.1023409353936267, 1.3148550346651717]
    assert fixture_run(path, 4, seen, **DART).predict(X[:3]).tolist() == as_released
    resumed = fixture_run(path, 12, seen, history, **DART)
    losses = history["training"]["l2"]
    assert seen == list(range(4, 12)) and losses[-1] < losses[3]
    assert losses[-1] == pytest.approx(np.mean((resumed.predict(X) - y) ** 2), rel=1e-12)
    assert fixture_run(path, 12, seen, **DART).model_to_string() == resumed.model_to_string()


def test_a_checkpoint_of_format_2_still_resumes(path, tmp_path):
    shutil.copy(FIXTURE.with_name("checkpoint_2.bin"), path)
    seen, histories = [], ({}, {})
    resumed = fixture_run(path, 8, seen, histories[0], **DART)
    fresh = fixture_run(tmp_path / "fresh", 8, [], histories[1], **DART)
    assert seen == [6, 7] and histories[0] == histories[1]
    assert resumed.model_to_string() == fresh.model_to_string()


def test_a_file_cut_or_damaged_anywhere_resumes_from_its_last_whole_save(path):
    sizes = []

    def note_size(env):
        sizes.append(path.stat().st_size if env.iteration > 1 else 0)

    resume(path, callbacks=[note_size])
    content, ends = path.read_bytes(), sizes[2::2]
    for saves, end in enumerate(ends[:3], start=1):
        flipped = content[: end + 50] + bytes([content[end + 50] ^ 1]) + content[end + 51 :]
        for damaged in (content[:end], content[: end + 35], content[: ends[saves] - 1], flipped):
            path.write_bytes(damaged)
            assert resume(path) == (expected(), list(range(2 * saves, ROUNDS)))
            assert resume(path) == (expected(), [])
    path.write_bytes(content[: ends[0] - 1])
    with pytest.raises(lgb.InputError, match="cut short"):
        resume(path)


def test_a_disk_that_fills_in_the_middle_of_a_save(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(env):
        if env.iteration == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100, limits[1]))

    try:
        with pytest.raises(OSError, match=path.name):
            resume(path, callbacks=[fill_disk])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    assert resume(path) == (expected(), list(range(4, ROUNDS)))


@pytest.mark.parametrize("take", [shutil.copy, os.rename, os.link])
def test_the_file_may_be_copied_or_moved_during_the_run(path, take):
    kept = path.with_name("kept")
    resume(path, callbacks=[lambda env: env.iteration == 6 and take(path, kept)])
    assert resume(kept) == (expected(), list(range(6, ROUNDS)))
    assert resume(path) == (expected(), [])


@pytest.mark.parametrize("params", [{}, DART, {"boosting": "rf"}], ids=str)
def test_rounds_that_were_saved_may_be_rolled_back(path, params):
    def redo(env):
        if env.iteration in (2, 4):
            env.model.rollback_one_iter().rollback_one_iter().update()

    crash(path, 7, params, [redo])
    assert resume(path, params, [redo])[0] == fit(params, [redo])


@pytest.mark.parametrize("params", [{}, DART | {"drop_rate": 0.2, "max_drop": -1}], ids=str)
def test_each_save_appends_about_as_much_as_the_last(path, params):
    contents = {}

    def read(env):
        if env.iteration in (10, 40, 170, 200):
            contents[env.iteration] = path.read_bytes()

    train_set = lgb.Dataset(*fixture_table())
    callbacks = [lgb.checkpoint(path), lgb.record_evaluation({}), read]
    params = params | {"num_leaves": 4, "device_type": "cpu", "num_threads": 1, "verbosity": -1}
    lgb.train(params, train_set, 201, [train_set], callbacks=callbacks)
    assert contents[200].startswith(contents[10])
    assert len(contents[200]) - len(contents[170]) < 1.6 * (len(contents[40]) - len(contents[10]))


def test_a_category_of_many_levels_costs_only_the_words_that_splits_use(path):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 5, 20_000), rng.normal(size=20_000)])
    X[:15_000, 0] = 5 + np.arange(15_000) % 5000
    y = X[:, 1] + 3 * (X[:, 0] == 2)
    params = {"device_type": "cpu", "num_threads": 1, "verbosity": -1}

    def train(rounds, callbacks):
        train_set = lgb.Dataset(X, y, categorical_feature=[0])
        return lgb.train(params, train_set, rounds, callbacks=callbacks, keep_training_booster=True)

    booster = train(4, [lgb.checkpoint(path, 2)])
    history = booster._run.trainer.history
    for grown, tree in zip(history.trees_of(*history.rounds), booster._model.trees, strict=True):
        assert 0 < len(grown.sets.words) <= 32 * tree.category_set_count
    assert path.stat().st_size < len(booster.model_to_string())
    assert train(6, [lgb.checkpoint(path, 2)]).model_to_string() == train(6, []).model_to_string()
