"""How training scales with GPUs: `python benchmarks/scaling.py [CASE ...]`

With several GPUs it measures a round on 1, 2, 4 and 8 of them, and checks that the models are the same.
With one it projects that, from what one card can measure and the assumed links below.
"""

import sys
import time
from dataclasses import replace
from unittest import mock

import cases
import numpy as np

import waveboost
from waveboost.backends import open_backend
from waveboost.backends.cuda.peers import REDUCTION_WORDS, Peers
from waveboost.backends.cuda.runtime import discovery
from waveboost.boosting.trainer import Trainer
from waveboost.collectives.base import Collective
from waveboost.collectives.group import Rank, SingleRank
from waveboost.growth import spec
from waveboost.parameters import resolve

# Assumed, not measured: what crossing the link adds to an exchange, in seconds, and its bytes a second.
LINKS = {"NVLink": (5e-6, 250e9), "PCIe 4": (10e-6, 20e9)}
WARM_UP, ROUNDS = 3, 30
CELL_BYTES = 16
"""At most: a node of up to 65,535 rows on the sender takes 8."""


def time_rounds(update, wait):
    """A round's seconds on the clock, and on the host's processors."""
    for _ in range(WARM_UP):
        update()
    wait()
    start = np.array([time.perf_counter(), time.process_time()])
    for _ in range(ROUNDS):
        update()
    wait()
    return (np.array([time.perf_counter(), time.process_time()]) - start) / ROUNDS


def train_on(case, gpus):
    """A round's two times, and the booster."""
    params = case.params | {"device_type": "cuda", "gpu_device_id_list": gpus, "verbose": -1, "time_out": 2}
    booster = waveboost.Booster(params, waveboost.Dataset(case.X, case.y, **case.dataset))
    return *time_rounds(booster.update, lambda: booster.model_to_string(num_iteration=1)), booster


def measure(case, gpu_count):
    alone = expected = None
    for count in sorted({min(count, gpu_count) for count in (1, 2, 4, 8, gpu_count)}):
        seconds, host, booster = train_on(case, list(range(count)))
        alone, expected = alone or seconds, expected or booster.model_to_string()
        how = f"{'columns' if booster._run.by_columns else 'rows'}, {booster._run.route}" if count > 1 else ""
        same = "yes" if booster.model_to_string() == expected else "NO"
        booster.free_dataset()
        yield count, how, f"{1e3 * seconds:.2f}", f"{1e3 * host:.2f}", f"{alone / seconds:.1f}x", same


class Mirror(Collective):
    """The first of `size` ranks, which runs every kernel of the peer route but is each of its own peers."""

    is_recordable = True

    def __init__(self, backend, size):
        self.size, self._backend, self._arrays = size, backend, []
        # Its signal to a peer lands where that peer's signal to it would.
        self._peers = Peers(backend, 0, self._share(2 * size, step=8), self._share(2 * REDUCTION_WORDS))
        self._peers.set_timeout(10)

    def _share(self, words, step=0):
        buffer = self._backend.zeros(words, np.int64)
        addresses = np.uint64(self._backend.address(buffer)) + step * np.arange(self.size, dtype=np.uint64)
        self._arrays += [buffer, self._backend.upload(addresses)]
        return self._arrays[-1]

    def recorded_exchange(self, builder):
        return builder.peer_exchange(self._peers, self._share)


def time_share(case, size, by_columns):
    """One rank's seconds a round, with the card to itself, and the cells of a histogram.

    By rows it searches every feature, since a tree of only its own would be cheaper than the real one.
    """
    config = resolve(case.params | {"boost_from_average": False, "verbose": -1})
    rows = len(case.y) // (1 if by_columns else size)
    with open_backend("cuda") as backend, mock.patch.object(spec, "WIDE_DATA_CELLS", np.inf):
        shard = waveboost.Dataset(case.X[:rows], case.y[:rows]).shard(config, backend, Collective())
        shard = replace(shard, total_rows=len(case.y), is_replicated=by_columns)
        trainer = Trainer(config, [shard], SingleRank(Rank(backend, Mirror(backend, size))))
        seconds, _ = time_rounds(trainer.update, backend.wait)
        backend.release()
    return seconds, shard.rows.layout.bin_counts.sum()


def project(case):
    alone = train_on(case, [0])[0]
    yield 1, "", f"{1e3 * alone:.2f}", *[""] * (2 + len(LINKS))
    leaves = case.params["num_leaves"]
    waves = (leaves - 1).bit_length()
    for size in 2, 4, 8:
        together, host, booster = train_on(case, [0] * size)
        by_columns = booster._run.by_columns
        booster.free_dataset()
        share, cells = time_share(case, size, by_columns)
        exchanges = waves if by_columns else 2 * waves + 2
        carried = 0 if by_columns else leaves / 2 * cells * CELL_BYTES * (size - 1) / size
        times = [max(host, share + exchanges * delay + carried / speed) for delay, speed in LINKS.values()]
        measured = (f"{1e3 * seconds:.2f}" for seconds in (together, share, host))
        yield size, "columns" if by_columns else "rows", *measured, *(f"{alone / one:.1f}x" for one in times)


def main(names, scale=1.0):
    gpu_count = discovery.gpu_count()
    if gpu_count > 1:
        titles = ["GPUs", "By", "ms a round", "Host, ms", "Speed-up", "Same model"]
    else:
        titles = ["Ranks", "By", "All on one card, ms", "One rank's share, ms", "Host, ms"]
        titles += [f"Projected, {link}" for link in LINKS]
    print(f"| Case | {' | '.join(titles)} |\n{'|---' * (1 + len(titles))}|")
    for name in names:
        case = cases.build(name, True, scale)
        for row in measure(case, gpu_count) if gpu_count > 1 else project(case):
            print(f"| `{name}` | {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["long:depth", "tall:depth", "wide:depth"])
