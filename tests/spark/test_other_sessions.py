"""Sessions whose running tasks report no shuffled rows. Each needs a process of its own."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, signal, sys, time
from pathlib import Path
from pyspark.sql import SparkSession
from waveboost.spark import SparkLGBMRegressor

settings, starts, freezes = json.loads(sys.argv[1]), Path("starts").absolute(), sys.argv[2] == "True"

def first_round(env):
    if env.iteration == 0:
        with starts.open("a") as file:
            file.write(".")
        if freezes and starts.read_text() == ".":
            signal.raise_signal(signal.SIGSTOP)
        time.sleep(25)

spark = SparkSession.builder.config(map=settings).getOrCreate()
rows = spark.range(100).selectExpr("id", "id % 7 as label")
estimator = SparkLGBMRegressor(features_col=["id"], n_estimators=2, time_out=0.05, callbacks=[first_round])
assert estimator.fit(rows).booster_.num_trees() == 2
spark.stop()
"""


@pytest.mark.parametrize(
    ("settings", "freezes"),
    [
        ({"spark.master": "local[1]"}, True),
        ({"spark.master": "local-cluster[1,1,1024]", "spark.shuffle.sort.bypassMergeThreshold": "0"}, False),
    ],
    ids=["a local master", "another shuffle writer"],
)
def test_only_a_frozen_worker_is_started_again(tmp_path, loopback_settings, settings, freezes):
    variables, common = loopback_settings
    command = [sys.executable, "-c", PROGRAM, json.dumps(common | settings), str(freezes)]
    subprocess.run(command, env=variables, cwd=tmp_path, check=True, timeout=200)
    assert (tmp_path / "starts").read_text() == "." * (1 + freezes)
