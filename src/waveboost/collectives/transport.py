"""How ranks write to each other on the host. Threads, Dask and MPI differ only in their `Post`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import Enum
from queue import Empty, Queue
from typing import Any, NamedTuple

NOTICE = 0
"""The call number of a letter that belongs to no collective call."""
FAILED = "failed"
"""The subject of a `Failure`. Its call number is that of the last run's end that the sender saw, if any."""


class Fault(Enum):
    ERROR = "error"
    DIED = "died"
    FROZE = "froze"


class Failure(NamedTuple):
    """Why a run ended, in the words that every rank reports."""

    fault: Fault
    message: str


class Letter(NamedTuple):
    sender: int
    call: int
    subject: str
    content: Any = None


class Post(ABC):
    """One rank's end of the links to all the others."""

    rank: int
    names: list[str]
    """Where each rank runs, for messages."""

    @abstractmethod
    def send(self, peers: Iterable[int], letter: Letter) -> None:
        """Never blocks, and never raises because of a peer."""

    @abstractmethod
    def receive(self, seconds: float) -> Letter | None:
        """The next letter, sleeping for at most this long."""

    def is_sending(self) -> bool:
        """Whether letters are on their way that move only while this rank calls `receive`."""
        return False

    def restart(self) -> None:
        """Forget the letters of a run that failed. Only a post that outlives its runs has any."""
        return None

    def describe(self, rank: int) -> str:
        return f"rank {rank} ({self.names[rank]})"


class QueuePost(Post):
    """A post whose letters are put in its inbox by other threads."""

    def __init__(self, rank: int, names: list[str]) -> None:
        self.rank = rank
        self.names = names
        # SimpleQueue is quicker, but its get() can block for ever when a short timeout runs out.
        self.inbox: Queue[Letter] = Queue()

    def receive(self, seconds: float) -> Letter | None:
        try:
            return self.inbox.get(timeout=seconds)
        except Empty:
            return None

    def interrupt(self, failure: Failure) -> None:
        """From any thread: make this rank fail at its next wait. Only its own thread may abort its device."""
        self.inbox.put(Letter(self.rank, NOTICE, FAILED, failure))


class ThreadPost(QueuePost):
    """The post of ranks in one process, which passes letters by reference."""

    inboxes: list[Queue[Letter]]

    def send(self, peers: Iterable[int], letter: Letter) -> None:
        for peer in peers:
            self.inboxes[peer].put(letter)


def thread_posts(names: list[str]) -> list[ThreadPost]:
    posts = [ThreadPost(rank, names) for rank in range(len(names))]
    for post in posts:
        post.inboxes = [other.inbox for other in posts]
    return posts
