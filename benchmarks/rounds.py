"""Time a boosting round of waveboost beside the installed peers, in one run.

    python benchmarks/rounds.py [--device cpu] [--libraries waveboost,falcata] [CASE ...]

Cases are named in cases.py. Each library runs in a process of its own, on the same draw of the data.
Of the peers, only LightGBM on the CPU has linear trees: time `mid:default+linear` with each `--device`.
"""

import argparse
import gc
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import cases

DEFAULT_CASES = [
    *("tall:depth", "tall:leaf", "long:depth:30", "wide:depth", "wide:leaf:30"),
    *("multi:depth:50", "mid:depth", "mid:leaf:50", "small:default"),
]
# Each peer's fastest mode.
OPTIONS = {"waveboost": {}, "falcata": {"quant_mode": "stochastic", "cuda_precision": "fp32"}, "lightgbm": {}}


class Stopwatch:
    def __init__(self, on_gpu):
        self.synchronize = (
            importlib.import_module("cupy").cuda.runtime.deviceSynchronize if on_gpu else lambda: None
        )
        self.lap()

    def lap(self):
        self.synchronize()
        before, self.last = getattr(self, "last", 0), time.perf_counter()
        return self.last - before


@contextmanager
def watch_memory(on_gpu):
    """Yields a list that gets the rise in the card's used bytes, sampled every few milliseconds."""
    if not on_gpu:
        yield [0]
        return
    import cupy

    # What an earlier case left in a pool would hide this one's need.
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.cuda.runtime.memPoolTrimTo(cupy.cuda.runtime.deviceGetDefaultMemPool(0), 0)
    samples, done, before = [0], threading.Event(), cupy.cuda.runtime.memGetInfo()[0]

    def sample():
        while not done.wait(0.005):
            samples.append(before - cupy.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=sample)
    watcher.start()
    try:
        yield samples
    finally:
        samples.append(before - cupy.cuda.runtime.memGetInfo()[0])
        done.set()
        watcher.join()


def fit_like_lightgbm(library, case, device):
    """Seconds to prepare, seconds a round, a predictor, and the samples of memory."""
    module, on_gpu = importlib.import_module(library), device == "cuda"
    params = case.params | OPTIONS[library] | {"device_type": device, "verbose": -1}
    if library == "falcata" and "categorical_feature" in case.dataset:
        params["quant_mode"] = "none"  # It cannot quantize with more than 256 categories.

    def boost():
        booster.update()
        if case.valid:
            booster.eval_valid()

    with watch_memory(on_gpu) as memory:
        watch = Stopwatch(on_gpu)
        data = module.Dataset(case.X, case.y, params=params, **case.dataset)
        booster = module.Booster(params, data)
        if case.valid:
            booster.add_valid(module.Dataset(*case.valid, reference=data, params=params), "valid")
        boost()  # One-off tuning counts as preparation.
        prepare = watch.lap()
    watch.lap()
    for _ in range(case.rounds - 1):
        boost()
    booster.get_leaf_output(0, 0)  # The trees must be on the host.
    return prepare, watch.lap() / (case.rounds - 1), booster.predict, memory


def load_on_gpu(case):
    """XGBoost's fastest way in."""
    import cupy
    import xgboost

    return xgboost.QuantileDMatrix(cupy.asarray(case.X), case.y)


def fit_xgboost(_, case, device, load=load_on_gpu):
    import cupy
    import xgboost

    xgboost.set_config(use_cuda_async_pool=True)
    objectives = {
        "regression": "reg:squarederror",
        "binary": "binary:logistic",
        "multiclass": "multi:softprob",
    }
    params = {"device": device, "eta": 0.1, "objective": objectives[case.params["objective"]]}
    params |= {name: case.params[name] for name in ("num_class", "max_depth") if name in case.params}
    if "max_depth" not in params:
        params |= {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": case.params["num_leaves"]}
    with watch_memory(True) as memory:
        watch = Stopwatch(True)
        data = load(case)
        prepare = watch.lap()
        xgboost.train(params, data, 2)

    class AfterFirstRound(xgboost.callback.TrainingCallback):
        """As with the other libraries, the first round is left out, and so is the start of the fit."""

        def after_iteration(self, model, epoch, evals_log):
            if epoch in (0, case.rounds - 1):
                self.seconds = watch.lap() / (case.rounds - 1)

    model = xgboost.train(params, data, case.rounds, callbacks=[timer := AfterFirstRound()])
    return prepare, timer.seconds, lambda X: model.inplace_predict(cupy.asarray(X)).get(), memory


def has_gpu():
    """A GPU draws the tables far sooner, also for a run on the CPU."""
    from waveboost.backends.cuda.runtime.discovery import gpu_count

    return gpu_count() > 0


def measure(library, name, device, scale):
    case = cases.build(name, has_gpu(), scale)
    fit = fit_xgboost if library == "xgboost" else fit_like_lightgbm
    prepare, seconds, predict, memory = fit(library, case, device)
    figures = {
        "round_ms": 1e3 * seconds,
        "loss": case.loss(predict),
        "prepare_s": prepare,
        "gpu_mb": max(memory) / 2**20,
    }
    return {"library": library, "case": name, **figures}


def work(library, options):
    for warm_up in (
        "small:depth:2",
        "multi:default:2",
        "tall:default:2",
    ):  # Loads the library and its kernels.
        measure(library, warm_up, options.device, 0.02 if warm_up != "small:depth:2" else 1)
    for name in options.cases:
        gc.collect()
        row = measure(library, name, options.device, options.scale)
        print(json.dumps(row), flush=True)
        print(
            f"{library} {name}: {row['round_ms']:.3f} ms, loss {row['loss']:.5f}", file=sys.stderr, flush=True
        )


def print_table(results):
    ours = {row["case"]: row for row in results if row["library"] == "waveboost"}
    print("| Case | Library | ms a round | Against waveboost | Loss | Prepare, s | Peak GPU memory, MiB |")
    print("|---|---|---|---|---|---|---|")
    for name in dict.fromkeys(row["case"] for row in results):
        for row in (row for row in results if row["case"] == name):
            ratio = f"{row['round_ms'] / ours[name]['round_ms']:.2f}x" if name in ours else ""
            costs = f"{row['loss']:.5f} | {row['prepare_s']:.3f} | {row['gpu_mb']:.0f}"
            print(f"| {name} | {row['library']} | {row['round_ms']:.3f} | {ratio} | {costs} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--libraries", type=lambda text: text.split(","), help="by default, all that are installed"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    options = parser.parse_args()
    if library := os.environ.get("BENCHMARK_LIBRARY"):
        return work(library, options)
    peers = ["falcata", "xgboost"] if options.device == "cuda" else ["lightgbm"]
    results = []
    for library in options.libraries or ["waveboost", *filter(importlib.util.find_spec, peers)]:
        environment = os.environ | {"BENCHMARK_LIBRARY": library}
        output = subprocess.run(
            [sys.executable, *sys.argv], env=environment, stdout=subprocess.PIPE, text=True
        ).stdout
        results += [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return print_table(results)


if __name__ == "__main__":
    main()
