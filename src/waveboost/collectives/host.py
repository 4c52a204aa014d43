"""Collectives over host memory, and the one place where a rank waits for others."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from waveboost.collectives.base import Collective, Reduction, Value
from waveboost.collectives.transport import FAILED, NOTICE, Failure, Fault, Letter, Post
from waveboost.errors import ClusterError
from waveboost.structs.arrays import Array

_ROLL_CALL = "roll call"
_PRESENT = "present"
_ROLL_CALL_SECONDS = 2.0
_LONGEST_SLEEP = 0.02
_WHOLE_ARRAY_BYTES = 64 * 1024
"""Up to this size one exchange of whole arrays is quicker than two exchanges of parts."""
_OPERATORS: dict[Reduction, Callable[..., np.ndarray]] = {"sum": np.add, "max": np.maximum}


def pause_after(waited: float) -> float:
    """How long to sleep between polls: a long wait costs the cores nothing, and a short one ends on time."""
    return min(waited / 8 + 1e-5, _LONGEST_SLEEP)


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def part_of(flat: Array, rank: int, size: int) -> Array:
    return flat[len(flat) * rank // size : len(flat) * (rank + 1) // size]


class HostCollective(Collective):
    """The collective of CPU ranks, and the host channel of GPU ranks.

    Calls are numbered, so a rank that takes another path is found out at once. Near the end of its
    patience a waiting rank calls the roll: those that wait too answer, and the silent ones are to blame.
    """

    def __init__(self, post: Post, patience: float) -> None:
        self.post = post
        self.rank = post.rank
        self.size = len(post.names)
        self.peers = [rank for rank in range(self.size) if rank != self.rank]
        self.patience = patience
        """The seconds that one wait may last."""
        self.failure: Failure | None = None
        self._call = 0
        self._letters: defaultdict[int, dict[int, Letter]] = defaultdict(dict)
        self._awaited = NOTICE
        self._silent: set[int] = set()
        self._finishing_call = NOTICE
        self._next_failure: Failure | None = None

    def reduce(self, array: Array, reduction: Reduction = "sum") -> None:
        flat = array.reshape(-1)
        if flat.nbytes <= _WHOLE_ARRAY_BYTES:
            arrays = self.share(f"a {reduction} of {len(flat)} numbers", flat.copy())
            flat[:] = reduce(_OPERATORS[reduction], arrays)
        else:
            np.concatenate(self.share("reduced parts", self._reduce_own_part(flat, reduction)), out=flat)

    def reduce_scatter(self, array: Array) -> None:
        flat = array.reshape(-1)
        part_of(flat, self.rank, self.size)[:] = self._reduce_own_part(flat, "sum")

    def _reduce_own_part(self, flat: np.ndarray, reduction: Reduction) -> np.ndarray:
        subject = f"a {reduction} of {len(flat)} numbers in parts"
        parts = [part_of(flat, rank, self.size).copy() for rank in range(self.size)]
        self._begin_call()
        for peer in self.peers:
            self.post.send([peer], Letter(self.rank, self._call, subject, parts[peer]))
        return reduce(_OPERATORS[reduction], self._collect(subject, parts[self.rank]))

    def reduce_host(self, array: np.ndarray, reduction: Reduction = "sum") -> np.ndarray:
        result = np.array(array, order="C")
        self.reduce(result, reduction)
        return result

    def gather(self, value: Value) -> list[Value]:
        return self.share("a gather", value)

    def agree(self, facts: dict[str, object]) -> None:
        first, *others = self.share("a comparison of settings", facts)
        for rank, theirs in enumerate(others, 1):
            for name in first | theirs:
                if theirs.get(name) != first.get(name):
                    message = (
                        f"The ranks disagree on {name}: {self._list([rank])} has {theirs.get(name)!r}, "
                        f"but {self._list([0])} has {first.get(name)!r}."
                    )
                    self._fail(Failure(Fault.ERROR, message))

    def barrier(self) -> None:
        self.share("a barrier", None)

    def finish(self) -> None:
        self.share("the end of training", None)
        self._finishing_call = self._call

    def share(self, subject: str, value: Value) -> list[Value]:
        """A gather that every rank must make for the same reason."""
        self._begin_call()
        self.post.send(self.peers, Letter(self.rank, self._call, subject, value))
        return self._collect(subject, value)

    def count_device_call(self) -> None:
        """Number a call that sends no letters, in case another rank sends some in its place."""
        self._begin_call()
        for letter in self._letters.pop(self._call, {}).values():
            self._fail_out_of_step(letter, "a reduction")

    def _begin_call(self) -> None:
        self._raise_if_failed()
        if self._next_failure is not None:
            self._fail(self._next_failure)
        self._call += 1

    def _collect(self, subject: str, own: Any) -> list[Any]:
        self._awaited = self._call
        letters = self._letters[self._call]
        self._wait(lambda: len(letters) == len(self.peers) and not self.post.is_sending(), polls=False)
        del self._letters[self._call]
        for letter in letters.values():
            if letter.subject != subject:
                self._fail_out_of_step(letter, subject)
        return [own if rank == self.rank else letters[rank].content for rank in range(self.size)]

    def poll_until(self, is_done: Callable[[], bool]) -> None:
        """Wait for a device or a lock, while listening to the other ranks."""
        self._raise_if_failed()
        self._wait(is_done, polls=True)

    def listen(self) -> None:
        """Read a letter if one is waiting, which ends the run if it tells of a failure."""
        self._read(0)

    def _wait(self, is_done: Callable[[], bool], polls: bool) -> None:
        start = time.monotonic()
        grace = min(_ROLL_CALL_SECONDS, self.patience / 3)
        deadline = None
        while not is_done():
            now = time.monotonic()
            if deadline is None and now - start > self.patience - grace:
                deadline = now + grace
                self._call_roll()
            elif deadline is not None and now > deadline:
                self._fail(self._blame_silence())
            self._read(pause_after(now - start) if polls else _LONGEST_SLEEP)

    def _call_roll(self) -> None:
        self._silent = set(self.peers)
        self.post.send(self.peers, Letter(self.rank, NOTICE, _ROLL_CALL))

    def _read(self, seconds: float) -> None:
        letter = self.post.receive(seconds)
        if letter is None:
            return
        if letter.subject == FAILED and letter.call >= max(self._call, 1):
            # Its sender has finished the run that this rank is finishing, and failed in the next.
            self._next_failure = self._next_failure or letter.content
        elif letter.subject == FAILED:
            self._fail(letter.content)
        elif letter.subject == _ROLL_CALL:
            self.post.send([letter.sender], Letter(self.rank, NOTICE, _PRESENT))
        elif letter.subject == _PRESENT:
            self._silent.discard(letter.sender)
        elif letter.call > self._call or letter.call == self._awaited:
            self._letters[letter.call][letter.sender] = letter
        else:
            self._fail_out_of_step(letter, "a reduction")

    def fail_on_link(self, trouble: str) -> NoReturn:
        """End the run over a broken device link, unless a peer's failure turns out to be what broke it."""
        self._call_roll()
        deadline = time.monotonic() + _ROLL_CALL_SECONDS
        while self._silent and time.monotonic() < deadline:
            self._read(_LONGEST_SLEEP)
        silent = f" No answer comes from {self._list(sorted(self._silent))}." if self._silent else ""
        self._fail(Failure(Fault.ERROR, f"Training failed on {self._list([self.rank])}: {trouble}{silent}"))

    def _blame_silence(self) -> Failure:
        silent = sorted(self._silent)
        limit = f"time_out ({self.patience / 60:g} minutes)"
        if silent:
            return Failure(
                Fault.FROZE, f"No answer from {self._list(silent)} within {limit}: frozen, or cut off."
            )
        message = f"Every rank answers, but {self._list([self.rank])} waited for more than {limit}."
        return Failure(Fault.FROZE, f"{message} A link between ranks may be cut, or a GPU stuck.")

    def _fail_out_of_step(self, letter: Letter, subject: str) -> NoReturn:
        message = (
            f"The ranks are out of step: {self._list([letter.sender])} is at {letter.subject} and "
            f"{self._list([self.rank])} at {subject}. All need the same rounds, sets and callbacks."
        )
        self._fail(Failure(Fault.ERROR, message))

    def _list(self, ranks: Sequence[int]) -> str:
        return ", ".join(map(self.post.describe, ranks))

    def failure_of(self, error: BaseException) -> Failure:
        return Failure(Fault.ERROR, f"Training failed on {self._list([self.rank])}: {describe_error(error)}")

    def abort(self, cause: BaseException) -> None:
        self._announce(self.failure_of(cause))

    def _announce(self, failure: Failure) -> None:
        """Each rank passes on the first cause it hears of, so that its own leaving is never blamed."""
        if self.failure is None:
            self.failure = failure
            self.post.send(self.peers, Letter(self.rank, self._finishing_call, FAILED, failure))

    def _fail(self, failure: Failure) -> NoReturn:
        self._announce(failure)
        raise ClusterError(failure.message)

    def _raise_if_failed(self) -> None:
        if self.failure is not None:
            raise ClusterError(self.failure.message)
