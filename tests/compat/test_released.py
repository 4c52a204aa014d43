"""What the first release offered still works. The fixtures were written by that release."""

import importlib
import inspect
import json
import pickle
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import waveboost as wb

FIXTURES = Path(__file__).parents[1] / "fixtures"
API = json.loads((FIXTURES / "api_v1.json").read_text(encoding="utf-8"))


@pytest.fixture
def stored():
    return pickle.loads((FIXTURES / "pickles_v1_all_classes.pickle").read_bytes())


def arguments_of(function):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        stars.get(one.kind, "") + one.name + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
    ]


def test_every_public_name_keeps_its_arguments_and_defaults():
    """Arguments may be added after the released ones."""
    for path, released in API.items():
        module, name = path.split(":")
        found = reduce(getattr, name.split("."), importlib.import_module(module))
        if released is not None:
            positional, _, keywords = released.partition("**")
            now = ", ".join(arguments_of(found))
            assert now.startswith(positional) and now.endswith(keywords), path


def test_a_moved_module_is_found_in_a_new_process_however_it_is_named():
    code = (
        "import waveboost.log, waveboost as wb; from waveboost import custom; "
        "from waveboost.checkpoints import *; from waveboost.data.schema import Schema; "
        "assert wb.log.register_logger is wb.register_logger and custom.on_device is wb.on_device; "
        "assert checkpoint is wb.checkpoint and wb.evaluation.EvalResult is wb.EvalResult"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("waveboost.never_existed")


def test_pickled_datasets_train_the_same_trees(stored):
    assert len(stored["datasets"]) == 7
    for name, dataset in stored["datasets"].items():
        text = wb.train(stored["params"], dataset, 2).model_to_string()
        assert text.split("end of trees")[0] == stored["trees"][name], name


def test_pickled_folds_and_estimators_predict_the_same(stored):
    X = np.array(stored["X"])
    assert [fold.tolist() for fold in stored["folds"].predict(X)] == stored["fold_predictions"]
    assert [model.predict(X).tolist() for model in stored["estimators"]] == stored["estimator_predictions"]
    assert stored["dask_estimator"].get_params()["num_leaves"] == 3


def test_pickled_callbacks_and_results_work(stored):
    *callbacks, checkpoint = stored["callbacks"]
    assert (checkpoint.path.name, checkpoint.period) == ("run.checkpoint", 5)
    assert (stored["result"].dataset_name, stored["result"].metric_name) == ("valid_0", "l2")
    sets = stored["datasets"]
    wb.train(stored["params"], sets["categories"], 2, [sets["validation"]], callbacks=callbacks)
    assert len(callbacks[2].eval_result["valid_0"]["l2"]) == 2


def test_pickled_functions_and_classes_are_todays(stored):
    assert all(getattr(wb, name) is exported for name, exported in stored["exports"].items())
