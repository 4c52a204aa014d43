"""How long a program waits before its first model: `python benchmarks/startup.py [cpu] [cuda]`.

Each figure comes from a new process. The compile caches are in a temporary folder, so yours are kept.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IMPORT_LIMIT, WARM_LIMIT = 0.5, 2.0
COLD_LIMIT = {"cpu": 30.0, "cuda": 10.0}
GPU_MODULES = ("cupy", "pynvml", "waveboost.backends.cuda.runtime.driver")


def timed_fit(waveboost, device, rows, columns):
    import numpy as np

    features = np.random.default_rng(0).normal(size=(rows, columns))
    params = {"objective": "binary", "device_type": device, "verbosity": -1}
    start = time.perf_counter()
    waveboost.train(params, waveboost.Dataset(features, features[:, 0] > features[:, 1]), 20)
    return time.perf_counter() - start


def cached_files():
    paths = Path(os.environ["WAVEBOOST_CACHE_DIR"]).rglob("*")
    return {(path, path.stat().st_mtime_ns) for path in paths if path.is_file()}


def measure(device):
    start = time.perf_counter()
    import waveboost

    figures = {"import": time.perf_counter() - start}
    figures["gpu_modules"] = [name for name in GPU_MODULES if name in sys.modules]
    at_start = cached_files()
    figures["fit"] = timed_fit(waveboost, device, 5000, 20)
    before = cached_files()
    figures["compiled"] = len(before - at_start)
    figures["new_shape"] = timed_fit(waveboost, device, 7777, 33)
    figures["recompiled"] = len(cached_files() - before)
    return figures


def in_new_process(device, cache):
    folders = ("WAVEBOOST_CACHE_DIR", "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
    environment = os.environ | dict.fromkeys(folders, cache)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Python's own cache is part of a warm start.
    command = [sys.executable, __file__, "--measure", device]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def report(device):
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = in_new_process(device, cache), in_new_process(device, cache)
    rows = [
        ("import waveboost (s)", warm["import"], IMPORT_LIMIT),
        ("GPU modules that it loads", len(warm["gpu_modules"]), 0),
        ("first fit, cold caches (s)", cold["fit"], COLD_LIMIT[device]),
        ("first fit, warm caches (s)", warm["fit"], WARM_LIMIT),
        ("cache files that it writes", warm["compiled"], 0),
        ("next fit, a new shape (s)", cold["new_shape"], WARM_LIMIT),
        ("cache files that it writes", cold["recompiled"], 0),
    ]
    for name, value, limit in rows:
        print(f"{device:5} {name:32} {value:8.3g}   limit {limit:<4g} {'ok' if value <= limit else 'OVER'}")
    return all(value <= limit for _, value, limit in rows)


def main(arguments):
    if arguments[:1] == ["--measure"]:
        print(json.dumps(measure(arguments[1])))
        return 0
    from waveboost.backends.cuda.runtime.discovery import gpu_count

    devices = arguments or (["cpu", "cuda"] if gpu_count() else ["cpu"])
    within_limits = [report(device) for device in devices]
    return 0 if all(within_limits) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
