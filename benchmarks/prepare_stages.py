"""Times each stage from a host array to binned rows on a GPU: python benchmarks/prepare_stages.py [--tune]

A stage's time includes a wait for the GPU. The total comes from separate runs without those waits.
"""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from unittest.mock import patch

import numpy as np

from waveboost.backends import open_backend
from waveboost.collectives.base import Collective
from waveboost.data import bin_finding, binning, contents, fields, store
from waveboost.dataset import Dataset
from waveboost.parameters import resolve
from waveboost.tables.table import as_table

SHAPES = {"tall": (10_500_000, 28), "wide": (400_000, 2000), "long": (115_000_000, 13)}
TUNINGS = list(product((32, 64), (4, 8, 16), (2, 3, 5)))
"""MiB in a block, MiB in one thread's task, and blocks being filled."""


def random_table(rows, features):
    table = np.empty((rows, features), np.float32)
    blocks = np.array_split(table, 64)

    def fill(seed):
        np.random.default_rng(seed).standard_normal(dtype=np.float32, out=blocks[seed])

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(len(blocks))))
    return table, (table[:, 0] > 0).astype(np.float32)


def prepare(device, X, y):
    """Milliseconds, with a new back end and so an empty memory pool, as in a fit."""
    start = time.perf_counter()
    with open_backend(device) as backend:
        dataset = Dataset(X, y)
        dataset.shard(resolve({"objective": "binary"}), backend, Collective())
        return 1000 * (time.perf_counter() - start)


def stage_times(device, X, y):
    times = defaultdict(float)
    with open_backend(device) as backend, ExitStack() as patches:
        edges = type(backend.edges)
        stages = {
            "check labels": (fields.Fields, "targets"),
            "find bins": (contents, "find_binning"),
            "  choose rows": (bin_finding, "sample_rows"),
            "  sort": (edges, "sort_segments"),
            "  edges": (edges, "find_edges"),
            "release the sample": (backend, "release"),
            "bin rows": (store, "bin_rows"),
            "  host tables": (binning, "_host_table"),
            "  upload tables": (binning, "_placed"),
            "pin (within others)": (backend, "pinned"),
            "allocate (within others)": (backend, "empty"),
        }

        def timed(name, function):
            def run(*arguments):
                backend.wait()
                start = time.perf_counter()
                result = function(*arguments)
                backend.wait()
                times[name] += 1000 * (time.perf_counter() - start)
                return result

            return run

        for name, (owner, attribute) in stages.items():
            if hasattr(owner, attribute):
                patches.enter_context(patch.object(owner, attribute, timed(name, getattr(owner, attribute))))
        Dataset(X, y).shard(resolve({"objective": "binary"}), backend, Collective())
    return {name: times[name] for name in stages}


def link_time(device, X):
    """Milliseconds to move the table to the device, with no kernel."""
    table = as_table(X)
    with open_backend(device) as backend:
        start = time.perf_counter()
        for _ in table.chunks(backend):
            pass
        backend.wait()
        return 1000 * (time.perf_counter() - start)


def tune(X):
    from waveboost.backends.cuda import staging

    for block, task, ahead in TUNINGS:
        with (
            patch.object(staging.CudaStaging, "block_bytes", block * 2**20),
            patch.multiple(staging, TASK_BYTES=task * 2**20, BLOCKS_AHEAD=ahead),
        ):
            speed = X.nbytes / min(link_time("cuda", X) for _ in range(4)) / 1e6
        print(f"  {ahead} blocks of {block} MiB, in tasks of {task:2} MiB: {speed:5.1f} GB/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--tune", action="store_true", help="also try other buffer sizes")
    options = parser.parse_args()
    prepare(options.device, *random_table(1000, 4))  # Compiles the kernels.
    for name in options.shapes:
        rows, features = SHAPES[name]
        X, y = random_table(int(rows * options.scale), features)
        totals = [prepare(options.device, X, y) for _ in range(3)]
        runs = ", ".join(f"{total:.1f}" for total in totals)
        print(f"{name}, {len(X):,} x {features:,}: {runs} ms in three runs")
        for stage, milliseconds in stage_times(options.device, X, y).items():
            print(f"  {stage:26}{milliseconds:8.1f} ms")
        link = link_time(options.device, X)
        print(f"  {'the transfer alone':26}{link:8.1f} ms, {X.nbytes / link / 1e6:.1f} GB/s")
        if options.tune and name == "tall":
            tune(X)


if __name__ == "__main__":
    main()
