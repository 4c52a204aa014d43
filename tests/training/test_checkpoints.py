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
        (lambda good: good.replace(b"checkpoint 1", b"checkpoint 2", 1), "newer waveboost"),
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


def fixture_run(path, rounds, seen):
    """Its table comes from arithmetic, since a later NumPy may draw other random numbers."""
    rows = np.arange(200)
    X = np.column_stack([rows % 17, rows * 7 % 5, rows * 13 % 31]).astype(float)
    train_set = lgb.Dataset(X, X[:, 0] * (X[:, 1] % 2) + X[:, 2] / 8, categorical_feature=[1])
    params = {"num_leaves": 4, "min_data_per_group": 5, "device_type": "cpu", "verbosity": -1}
    callbacks = [lgb.checkpoint(path, 2), lambda env: seen.append(env.iteration)]
    return lgb.train(params, train_set, rounds, [train_set], callbacks=callbacks, evals_result={})


def test_a_checkpoint_of_format_1_still_resumes(path, tmp_path):
    shutil.copy(FIXTURE, path)
    seen = []
    resumed = fixture_run(path, 4, seen)
    assert seen == [2, 3]
    assert resumed.model_to_string() == fixture_run(tmp_path / "fresh", 4, []).model_to_string()
