"""Rounds under `gpu_memory_limit`, beside XGBoost's external memory: `python benchmarks/paging.py [CASE ...]`

XGBoost runs first, in a process of its own, with the pages that it chooses and with small ones. Then
waveboost runs without a limit, at the memory that each of those took, and at a half and a tenth of its own.
The link's load is what the GPU receives or sends during the rounds, with the packets' headers, over what it
does during a plain copy from or to pinned memory. NVML samples it, through `nvidia-ml-py`.
"""

import gc
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import cases
import rounds

DEFAULT_CASES = ["long:depth:6", "huge:depth:6"]
BATCH_BYTES = 2**28
PAGE_SIZES = {"its own pages": None, "small pages": 2**27}


def load_in_pages(page_bytes, case):
    """XGBoost's external memory, which keeps the bins in host memory and streams them to the card."""
    import cupy
    import xgboost

    class Batches(xgboost.DataIter):
        def reset(self):
            self.starts = iter(range(0, len(case.X), step))

        def next(self, input_data):
            if (start := next(self.starts, None)) is not None:
                rows = slice(start, start + step)
                input_data(data=cupy.asarray(case.X[rows]), label=cupy.asarray(case.y[rows]))
            return start is not None

    step = BATCH_BYTES // case.X[0].nbytes
    batches = Batches(cache_prefix="pages", on_host=True, min_cache_page_bytes=page_bytes)
    batches.reset()
    return xgboost.ExtMemQuantileDMatrix(batches, cache_host_ratio=1.0)


def report(case, fit, seconds, memory, predict, loads=()):
    """Returns the peak memory in MiB."""
    peak, link = max(memory) / 2**20, ", ".join(f"{load:.0%}" for load in loads)
    print(f"| {case.name} | {fit} | {1e3 * seconds:.1f} | {peak:.0f} | {link} | {case.loss(predict):.5f} |")
    sys.stdout.flush()
    return peak


def time_xgboost(name):
    def timed(pages, page_bytes):
        gc.collect()
        _, seconds, predict, memory = rounds.fit_xgboost(
            None, case, "cuda", partial(load_in_pages, page_bytes)
        )
        return report(case, f"XGBoost, {pages}", seconds, memory, predict)

    case = cases.build(name, on_gpu=True)
    return [timed(*item) for item in PAGE_SIZES.items()]


def rate_during(work, direction):
    """The mean rate of the host link toward the GPU (`RX`) or from it (`TX`). A sample takes 20 ms."""
    import cupy
    import pynvml

    pynvml.nvmlInit()
    gpu, done = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id), threading.Event()

    def sample():
        while True:
            yield pynvml.nvmlDeviceGetPcieThroughput(
                gpu, getattr(pynvml, f"NVML_PCIE_UTIL_{direction}_BYTES")
            )
            if done.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        mean = pool.submit(statistics.mean, sample())
        try:
            work()
        finally:
            done.set()
    return mean.result()


def link_capacity(direction):
    import cupy

    host, card = cupy.cuda.PinnedMemory(BATCH_BYTES), cupy.cuda.Memory(BATCH_BYTES)
    ends = (card.ptr, host.ptr) if direction == "RX" else (host.ptr, card.ptr)
    copy = partial(cupy.cuda.runtime.memcpy, *ends, BATCH_BYTES, cupy.cuda.runtime.memcpyDefault)
    return max(rate_during(lambda: [copy() for _ in range(100)], direction) for _ in range(2))


def time_waveboost(name, peer_peaks):
    import waveboost

    def timed(fit, limit):
        gc.collect()
        params = case.params | {"device_type": "cuda", "verbose": -1, "gpu_memory_limit": limit}
        with rounds.watch_memory(True) as memory:
            booster = waveboost.Booster(params, waveboost.Dataset(case.X, case.y, params=params))
            booster.update()
        watch, seconds = rounds.Stopwatch(True), []

        def boost():
            watch.lap()
            for _ in range(case.rounds - 1):
                booster.update()
            seconds.append(watch.lap() / (case.rounds - 1))

        loads = [rate_during(boost, direction) / capacity for direction, capacity in capacities.items()]
        predict = partial(booster.free_dataset().predict, num_iteration=case.rounds)
        return report(case, fit, seconds[0], memory, predict, loads)

    rounds.measure("waveboost", "tall:default:2", "cuda", 0.02)  # Loads the library and its kernels.
    case = cases.build(name, on_gpu=True)
    capacities = {direction: link_capacity(direction) for direction in ("RX", "TX")}
    whole = timed("no limit", -1)
    for limit in map(int, (*peer_peaks, whole / 2, whole / 10)):
        timed(f"a limit of {limit} MiB", limit)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    print(
        "| Case | Fit | ms a round | Peak GPU memory, MiB | Link's load, in and out | Loss |",
        "|---|---|--:|--:|--:|--:|",
        sep="\n",
        flush=True,
    )
    for case_name in sys.argv[1:] or DEFAULT_CASES:
        in_new_process(time_waveboost, case_name, in_new_process(time_xgboost, case_name))
