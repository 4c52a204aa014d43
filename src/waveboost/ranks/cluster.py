"""The cluster that this thread is a rank of. Outside one, these functions are trivial."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from waveboost.collectives.base import Value
from waveboost.collectives.host import HostCollective


@dataclass
class Cluster:
    """This rank's membership of a cluster, whatever started it."""

    host: HostCollective
    threads: int = 0
    """The CPU threads granted to this rank. Without a grant, the ranks of a machine share its cores."""
    is_busy: bool = False
    disconnect: Callable[[], object] | None = None
    """Only for a list of machines, whose connections no block closes."""
    users: set[object] = field(default_factory=set)
    """A token for each fit or block that needs those connections."""

    def recover(self) -> None:
        """Start afresh after a failed run. Every rank sees each failure once, so they stay in step."""
        if self.host.failure is not None:
            self.host.transport.restart()
            self.host = HostCollective(self.host.transport, self.host.timeout)


_current: ContextVar[Cluster | None] = ContextVar("waveboost_cluster", default=None)


def current() -> Cluster | None:
    return _current.get()


def set_current(cluster: Cluster | None) -> None:
    """`joined` without a block."""
    _current.set(cluster)


@contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    """Make every run that starts in the block one rank of `cluster`."""
    token = _current.set(cluster)
    try:
        yield
    except BaseException as error:
        cluster.host.abort(error)
        raise
    finally:
        _current.reset(token)


@contextmanager
def abort_on_error() -> Iterator[None]:
    """Surrounds a fit, so that the other ranks hear of any error in it. It nests."""
    cluster = current()
    if cluster is None or cluster.is_busy:
        yield
        return
    cluster.recover()
    cluster.is_busy = True
    try:
        with joined(cluster):
            yield
    finally:
        cluster.is_busy = False


def rank() -> int:
    cluster = current()
    return 0 if cluster is None else cluster.host.rank


def size() -> int:
    cluster = current()
    return 1 if cluster is None else cluster.host.size


def gather(value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    cluster = current()
    return [value] if cluster is None else cluster.host.gather(value)
