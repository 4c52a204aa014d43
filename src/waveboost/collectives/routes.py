"""Choosing how the GPUs of a run reach each other: the quickest route that gets a known sum right."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from waveboost.backends import Backend
from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.peers import MAX_PEERS
from waveboost.backends.cuda.runtime import driver
from waveboost.collectives import nccl
from waveboost.collectives.base import Collective
from waveboost.collectives.devices import CopyCollective, DeviceCollective, RouteError, Watch
from waveboost.collectives.host import HostCollective
from waveboost.collectives.peer import PeerCollective, hardware_queues
from waveboost.errors import DeviceError
from waveboost.structs.arrays import Array
from waveboost.utils import log

_TRIAL_SECONDS = 60.0
"""NCCL takes many seconds to start on a large cluster."""
_TRIAL_ITEMS = 10_000


class Refusal(NamedTuple):
    """Why a route was passed over."""

    message: str
    was_tried: bool


class _Site(NamedTuple):
    """Where a rank runs."""

    machine: str
    card: str
    has_nccl: bool


class _Route(NamedTuple):
    """A way to reduce, and what rules it out without a trial."""

    setting: str
    name: str
    create: Callable[[HostCollective, CudaBackend], DeviceCollective]
    obstacle: str | None


class _Trial(Watch):
    """Waits under a short deadline, and fails without ending the run."""

    def __init__(self, host: HostCollective) -> None:
        self._host = host
        self._seconds = min(_TRIAL_SECONDS, host.timeout / 2)

    def poll_until(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._seconds
        self._host.poll_until(lambda: is_done() or time.monotonic() > deadline)
        if not is_done():
            raise RouteError(f"it did not answer within {self._seconds:g} seconds")

    def count_device_call(self) -> None:
        """Ranks may give up at different calls, and must still be in step afterwards."""

    def fail_on_link(self, trouble: str) -> NoReturn:
        raise RouteError(trouble)

    def fail_on_absence(self, rank: int) -> NoReturn:
        raise RouteError(f"no signal came from rank {rank}")


def connect(host: HostCollective, backend: Backend, setting: str = "auto") -> Collective:
    """`setting` is the parameter `collective`. The first rank logs why a quicker route was passed over."""
    if not isinstance(backend, CudaBackend):
        if setting not in ("auto", "host") and host.rank == 0:
            log.warning(f"collective={setting!r} has no effect, since the ranks train on CPUs.")
        return host
    collective, refusals = first_working_route(host, backend, setting)
    for refusal in refusals if host.rank == 0 else ():
        (log.warning if refusal.was_tried else log.info)(refusal.message)
    return collective


def first_working_route(
    host: HostCollective, backend: CudaBackend, setting: str
) -> tuple[Collective, list[Refusal]]:
    refusals: list[Refusal] = []
    for route in _routes(host, backend, setting):
        outcome = route.obstacle or _try_route(route, host, backend)
        if not isinstance(outcome, str):
            return outcome, refusals
        message = f"The ranks cannot reduce through {route.name}: {outcome.rstrip('.')}."
        refusals.append(Refusal(message, was_tried=route.obstacle is None))
    raise DeviceError(" ".join(refusal.message for refusal in refusals))


def _routes(host: HostCollective, backend: CudaBackend, setting: str) -> Iterator[_Route]:
    binding, card = nccl.load_nccl(), driver.card_of(backend.gpu)
    # NCCL tells machines apart in the same way, and refuses a communicator that has a card twice.
    machine = os.environ.get("NCCL_HOSTID") or socket.gethostname()
    own = machine, card.bus_id if card else str(backend.gpu), binding is not None
    sites = [_Site(*site) for site in host.share("a choice of links", own)]
    ranks_on_card = max(Counter(site[:2] for site in sites).values())
    shares_cards = ranks_on_card > 1
    in_process = host.transport.is_in_process
    peer = _first(
        (len({site.machine for site in sites}) > 1, "they are on several machines"),
        (host.size > MAX_PEERS, f"there are more than {MAX_PEERS}"),
        (in_process and ranks_on_card > hardware_queues(), "a card has more of them than hardware queues"),
        (
            shares_cards and not in_process and setting == "auto",
            "processes that share a card take turns on it",
        ),
    )
    without_nccl = _first(
        (not all(site.has_nccl for site in sites), "it is not installed"), (shares_cards, "they share a card")
    )
    routes = (
        _Route("peer", PeerCollective.route, partial(PeerCollective, ranks_on_card=ranks_on_card), peer),
        _Route("nccl", nccl.NcclCollective.route, partial(nccl.NcclCollective, nccl=binding), without_nccl),
        _Route("copy", CopyCollective.route, CopyCollective, None if in_process else "they are processes"),
        _Route("host", DeviceCollective.route, DeviceCollective, None),
    )
    return (route for route in routes if setting in ("auto", route.setting))


def _first(*conditions: tuple[bool, str]) -> str | None:
    return next((text for holds, text in conditions if holds), None)


def _try_route(route: _Route, host: HostCollective, backend: CudaBackend) -> DeviceCollective | str:
    """The route's collective, or what went wrong on the first rank where anything did."""
    sums = backend.empty((3, host.size * _TRIAL_ITEMS), np.int64)
    collective = route.create(host, backend)
    collective.watch = _Trial(host)
    try:
        for stage in collective.open, partial(_check_known_sums, collective, sums):
            for rank, trouble in enumerate(host.share(f"a trial of {route.name}", _trouble_in(stage))):
                if trouble is not None:
                    collective.close()
                    return f"on {host.transport.describe(rank)}, {trouble}"
        collective.trust()
    except BaseException as error:
        collective.abort(error)
        collective.close()
        raise
    return collective


def _trouble_in(stage: Callable[[], None]) -> str | None:
    try:
        stage()
    except RouteError as error:
        return str(error)
    return None


def _check_known_sums(collective: DeviceCollective, sums: Array) -> None:
    """Use every kind of reduction, which also makes NCCL open its links. The third reuses a peer buffer."""
    backend, size, rank = collective.backend, collective.size, collective.rank
    pattern = np.arange(1, sums.size + 1).reshape(sums.shape) * (2**32 + 1)
    backend.write(sums, pattern * (rank + 1))
    collective.reduce(sums[0])
    collective.reduce(sums[1], "max")
    collective.reduce_scatter(sums[2])
    expected = pattern * np.array([[size * (size + 1) // 2], [size], [size * (size + 1) // 2]])
    is_right = backend.download(sums) == expected
    if not (is_right[:2].all() and is_right[2].reshape(size, -1)[rank].all()):
        raise RouteError("a known sum came out wrong")
