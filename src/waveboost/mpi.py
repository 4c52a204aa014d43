"""Training under `mpirun` or `srun`: each rank calls `train` on its own rows inside `cluster()`."""

import atexit
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from waveboost.collectives.host import HostCollective, pause_after
from waveboost.collectives.transport import Fault
from waveboost.errors import ClusterError, InputError
from waveboost.ranks.cluster import Cluster, joined

try:
    from mpi4py import MPI

    from waveboost.collectives.mpi import Identity, MpiPost
except ImportError as error:
    raise ImportError('waveboost.mpi needs mpi4py. Fix: pip install "waveboost[mpi]"') from error

__all__ = ["cluster"]


@dataclass
class _Leftovers:
    posts: list[MpiPost] = field(default_factory=list)
    """Those of failed runs. MPI may still write to their buffers, and their communicators hold letters."""
    peer_is_lost: bool = False


_leftovers = _Leftovers()


@contextmanager
def cluster(comm: MPI.Comm | None = None, time_out: float = 120.0) -> Iterator[MPI.Comm]:
    """Make every fit in the block one run over the ranks of `comm`, by default all. Yields the communicator.

    The table is the ranks' rows in the order of the ranks, and every rank gets the whole model. `time_out`
    is the minutes to wait for the other ranks to enter the block and to leave it.
    """
    if not time_out > 0:
        raise InputError(f"time_out must be a positive number of minutes, not {time_out!r}.")
    comm = MPI.COMM_WORLD if comm is None else comm
    patience = 60 * time_out
    post = MpiPost(_duplicate(comm, patience))
    ambient = Cluster(HostCollective(post, patience))
    try:
        with joined(ambient):
            post.introduce(ambient.host.share("the entry to the cluster", Identity.own()))
            _leftovers.peer_is_lost &= comm.Get_size() < MPI.COMM_WORLD.Get_size()
            yield comm
            if not _has_lost_a_rank(ambient):
                ambient.recover()
                ambient.host.patience = patience
                ambient.host.share("the exit from the cluster", None)
    finally:
        _leftovers.peer_is_lost |= _has_lost_a_rank(ambient)
        if ambient.host.failure or post.attempt:
            _leftovers.posts.append(post)
        else:
            post.communicator.Free()


def _has_lost_a_rank(ambient: Cluster) -> bool:
    return ambient.host.failure is not None and ambient.host.failure.fault != Fault.ERROR


def _duplicate(comm: MPI.Comm, patience: float) -> MPI.Comm:
    """A communicator of our own, so that our letters and the program's never meet."""
    duplicate, request = comm.Idup()
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if waited > patience:
            _leftovers.peer_is_lost = True
            raise ClusterError(
                f"Not every rank entered the cluster within time_out ({patience / 60:g} minutes)."
            )
        time.sleep(pause_after(waited))
    return duplicate


@atexit.register
def _end_job_after_failure() -> None:
    """MPI's own exit waits for every rank, even a frozen or dead one, or one that waits for this rank."""
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if (crashed or _leftovers.peer_is_lost) and not MPI.Is_finalized() and MPI.COMM_WORLD.Get_size() > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(1)  # The launcher drops output that it has not yet passed on, and the others have theirs.
        MPI.COMM_WORLD.Abort(1)
