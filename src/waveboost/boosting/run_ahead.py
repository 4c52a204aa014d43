"""Letting a GPU run rounds ahead of the host, through the validation sets and their metrics.

The host queues a block of rounds while the last block runs, and waits once for each. It then hands the rounds
out one by one, so that its callers see what they would see if each had only just been grown.
"""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from waveboost.backends.interface.grown_trees import FinishedBlock, GrownTrees
from waveboost.backends.interface.growth import Backlog, Steps
from waveboost.backends.interface.growth_records import Batch
from waveboost.boosting.learner import RankLearner
from waveboost.growth.grower import gradient_error
from waveboost.metrics.base import Metric, MetricValue
from waveboost.objectives.sums import rounded
from waveboost.parameters import Config
from waveboost.structs.arrays import Array
from waveboost.structs.rows import BinnedRows

Item = TypeVar("Item")


class MeasuredSet(NamedTuple):
    """A set whose metrics are wanted after every round."""

    rows: BinnedRows
    scores: Array
    metrics: list[Metric]


class _Block(NamedTuple):
    """Rounds that the host has received."""

    first_round: int
    trees: GrownTrees
    finite: list[bool]
    """By round."""
    sums: list[list[list[float]]]
    """For each metric of each measured set, by round."""


class RunAhead:
    """Grows the rounds with these `numbers` on a lone rank, under `gbdt`.

    `measured` is by the sets' numbers. With `is_written`, the first round's gradients are written already.
    """

    def __init__(
        self,
        config: Config,
        learner: RankLearner,
        backlog: Backlog,
        scores: Array,
        measured: Mapping[int, MeasuredSet],
        numbers: range,
        is_written: bool,
    ) -> None:
        self._config, self._learner, self._backlog, self._scores = config, learner, backlog, scores
        self._measured, self._is_written = measured, is_written
        self._first_trees = range(0, config.trees_per_round, learner.grower.spec.batch)
        self._queuers = self._record_batches()
        self.numbers = self._unqueued = self._untaken = numbers
        self._blocks: deque[Callable[[], FinishedBlock]] = deque()
        self._received: _Block | None = None
        """Until its last round is taken."""
        self.values: dict[int, list[MetricValue]] = {}
        """By set, after the last round that was taken."""

    def _record_batches(self) -> list[Callable[[Batch], None]]:
        """One for each of a round's batches. The last one also measures."""
        backlog, grower = self._backlog, self._learner.grower
        adding: list[Steps] = []
        measuring: list[Steps] = []
        for rows, scores, metrics in self._measured.values():
            adding += [partial(backlog.add_trees, rows, scores)] * (scores is not self._scores)
            for metric in metrics:
                measuring += [
                    partial(_accumulate, metric, scores),
                    backlog.sum_sender(metric.accumulate(scores)),
                ]
        earlier = len(self._first_trees) - 1
        return ([grower.queuer(*adding)] * earlier if earlier else []) + [grower.queuer(*adding, *measuring)]

    @property
    def has_rounds(self) -> bool:
        return bool(self._untaken)

    @property
    def is_received(self) -> bool:
        """Whether the next round can be taken without the device."""
        return self._received is not None

    def queue_blocks(self) -> None:
        """Give the device as much work as it may have unread."""
        while self._unqueued and len(self._blocks) < 2:
            self._queue_block(self._backlog.block_size // len(self._first_trees))

    def _queue_block(self, size: int) -> None:
        numbers, self._unqueued = self._unqueued[:size], self._unqueued[size:]
        for number in numbers:
            self._queue_round(number)
        self._blocks.append(self._backlog.mark(len(numbers) * len(self._first_trees)))

    def receive(self, meanwhile: Callable[[int], None]) -> None:
        """Wait for the next block. Once the device has its work, `meanwhile` is told the rounds left."""
        if self._unqueued == self._untaken:  # A short first wait, so that other folds start soon.
            self._queue_block(1)
        self.queue_blocks()
        meanwhile(len(self._untaken))
        self._received = self._by_round(self._blocks.popleft()())

    def _by_round(self, block: FinishedBlock) -> _Block:
        batches = len(self._first_trees)
        finite = list(map(all, _runs(block.finite, batches)))
        sums = [rounded(words[batches - 1 :: batches]) for words in block.sums]
        by_metric = [_runs(own, len(own) // len(finite)) for own in sums]
        return _Block(self._untaken[0], block.trees, finite, by_metric)

    def _queue_round(self, number: int) -> None:
        learner, scores, shrinkage = self._learner, self._scores, self._config.learning_rate
        learner.prepare(self._config, number, None if self._is_written else scores)
        for first, queue in zip(self._first_trees, self._queuers, strict=True):
            queue(
                Batch(
                    learner.split_gradients,
                    learner.in_bag,
                    scores,
                    shrinkage,
                    number,
                    first,
                    self._is_written,
                )
            )
        self._is_written = learner.grower.looks_ahead

    def take_round(self) -> tuple[GrownTrees, slice]:
        """The next round's block, which must have been received, and where in it the round's trees lie."""
        assert self._received is not None
        first_round, trees, finite, sums = self._received
        number, self._untaken = self._untaken[0], self._untaken[1:]
        place, trees_per_round = number - first_round, len(trees) // len(finite)
        if place == len(finite) - 1:
            self._received = None
        if not finite[place]:
            raise gradient_error(number)
        own_sums = iter(sums)
        self.values = {
            set_number: [value for metric in own.metrics for value in metric.values(next(own_sums)[place])]
            for set_number, own in self._measured.items()
        }
        return trees, slice(place * trees_per_round, (place + 1) * trees_per_round)


def _runs(items: list[Item], length: int) -> list[list[Item]]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _accumulate(metric: Metric, scores: Array) -> None:
    metric.accumulate(scores)
