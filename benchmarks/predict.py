"""Prediction and SHAP beside the peers: `python benchmarks/predict.py [cpu] [cuda]`.

The models have 100 trees of depth 8. On the CPU, LightGBM runs the very model that waveboost trained; on the
GPU, XGBoost runs its own. A time is the median of whole calls, after one that warms the caches.
"""

import importlib.util
import statistics
import sys
import time
from functools import partial

import numpy as np
import workloads

import waveboost
from waveboost.backends.cuda.runtime.discovery import gpu_count

ROUNDS, DEPTH = 100, 8
GPU_ROWS, GPU_EXPLAINED = 1_000_000, 10_000
CPU_ROWS, CPU_EXPLAINED = 100_000, 200


def median_seconds(call, repeats, wait=lambda: None):
    times = []
    for _ in range(repeats + 1):
        wait()
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def report(work, ours, peer, theirs):
    beside = "" if theirs is None else f"{peer:>10} {theirs * 1e3:10.3f} ms {theirs / ours:7.2f}x"
    print(f"{work:<44} waveboost {ours * 1e3:10.3f} ms {beside}", flush=True)


def tall(xp, rows):
    features, labels = workloads.make("tall", xp, (rows + 1) / workloads.SHAPES["tall"][0])
    return features[:rows], labels[:rows]


def train(features, labels, device_type):
    params = {"objective": "binary", "max_depth": DEPTH, "num_leaves": 2**DEPTH, "min_data_in_leaf": 1}
    data = waveboost.Dataset(features, labels)
    return waveboost.train({**params, "device_type": device_type, "verbosity": -1}, data, ROUNDS)


def train_xgboost(features, labels):
    import xgboost

    params = {"objective": "binary:logistic", "max_depth": DEPTH, "learning_rate": 0.1, "device": "cuda"}
    booster = xgboost.train(params, xgboost.QuantileDMatrix(features, labels), ROUNDS)
    # XGBoost explains only a DMatrix, which is made outside its time.
    explained = xgboost.DMatrix(features[:GPU_EXPLAINED])
    return booster.inplace_predict, lambda _: booster.predict(explained, pred_contribs=True)


def on_gpu():
    import cupy

    features, labels = tall(cupy, GPU_ROWS)
    booster = train(features, labels, "cuda")
    predict, explain = (
        train_xgboost(features, labels) if importlib.util.find_spec("xgboost") else (None, None)
    )
    timed = partial(median_seconds, repeats=15, wait=cupy.cuda.Device().synchronize)
    ours = partial(booster.predict, device_type="cuda")
    for work, rows, own, peer in [
        ("GPU: 1M float32 rows on the GPU", features, booster.predict, predict),
        ("GPU: 1M float64 rows on the GPU", features.astype(np.float64), booster.predict, predict),
        ("GPU: 1M float32 rows on the host", features.get(), ours, None),
        (
            "GPU: SHAP of 10,000 rows",
            features[:GPU_EXPLAINED],
            partial(booster.predict, pred_contrib=True),
            explain,
        ),
    ]:
        report(work, timed(partial(own, rows)), "XGBoost", peer and timed(partial(peer, rows)))


def on_cpu():
    features, labels = tall(np, CPU_ROWS)
    booster = train(features, labels, "cpu")
    peer = booster.to_lightgbm() if importlib.util.find_spec("lightgbm") else None
    one_thread = {"num_threads": 1}
    for work, rows, repeats, options, peer_options in [
        (f"CPU: {CPU_ROWS:,} rows", features, 3, {}, {}),
        # LightGBM is quickest for one row when it wakes no threads; waveboost decides that by itself.
        ("CPU: one row", features[:1], 2000, {}, one_thread),
        (f"CPU: SHAP of {CPU_EXPLAINED} rows", features[:CPU_EXPLAINED], 2, {"pred_contrib": True}, {}),
    ]:
        ours = median_seconds(partial(booster.predict, rows, **options), repeats)
        theirs = peer and median_seconds(partial(peer.predict, rows, **options, **peer_options), repeats)
        report(work, ours, "LightGBM", theirs)


if __name__ == "__main__":
    for device in sys.argv[1:] or ["cuda", "cpu"][0 if gpu_count() else 1 :]:
        {"cpu": on_cpu, "cuda": on_gpu}[device]()
