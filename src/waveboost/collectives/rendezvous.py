"""Forming a mesh from one known address: every rank dials the first, and learns where the others are."""

import asyncio
import ipaddress
import os
import socket
import threading
import time
from collections.abc import Coroutine
from typing import NamedTuple, NoReturn

from waveboost.collectives.base import Value
from waveboost.collectives.handshake import Refused
from waveboost.collectives.host import HostCollective, describe_error
from waveboost.collectives.mesh import BROKEN, MeshTransport, Security
from waveboost.collectives.transport import FAILED, NOTICE, Failure, FailureKind, Message
from waveboost.errors import ClusterError
from waveboost.structs.addresses import Address
from waveboost.utils import log

_MEMBERS = "members"
_POLL_SECONDS = 0.05
_LONGEST_PAUSE = 1.0
_DIAL_SECONDS = 30.0
_WARNING_SECONDS = 30.0
_SECONDS_AFTER_REFUSAL = 30.0
"""How long the right process may still come: a stray one must not end a run, nor a wrong secret stall it."""


class _Member(NamedTuple):
    """A rank that has arrived."""

    name: str
    address: Address


class Rendezvous:
    """One rank's connections, served by a thread of their own. Call `meet` once, and `close` in any case.

    `timeout` is the seconds to wait for all ranks to arrive.
    """

    def __init__(self, rank: int, size: int, secret: bytes, timeout: float) -> None:
        self._rank, self._size, self._timeout = rank, size, timeout
        self._start = time.monotonic()
        self._has_warned = False
        self._members: dict[int, _Member] = {}
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._mesh = MeshTransport(rank, ["arriving"] * size, Security(secret), self._loop, _keep_alive)
        self._mesh.names[rank] = f"process {os.getpid()} on {socket.gethostname()}"
        self._thread = threading.Thread(target=self._serve, name="waveboost-cluster", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        async def until_closed() -> None:
            await self._closing.wait()
            await self._mesh.close()
            await self._mesh.wait_closed()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    def _call(self, work: Coroutine[object, object, Value]) -> Value:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # The garbage collector may run on it.
            self._thread.join()

    def listen(self, address: Address) -> Address:
        """Take this rank's address before `meet` chooses one. Port 0 stands for a free port."""
        try:
            port = self._call(self._mesh.listen(interface_for(address.host), address.port))
        except OSError as error:
            raise ClusterError(
                f"Rank {self._rank} cannot listen at {address}: {error.strerror}. "
                "The address must be this machine's, with a port that nothing else uses."
            ) from None
        self._members[self._rank] = _Member(self._mesh.names[self._rank], Address(address.host, port))
        return Address(address.host, port)

    def meet(self, first: Address) -> HostCollective:
        """Wait until this rank is connected to all the others, of which rank 0 listens at `first`."""
        if self._size > 1:
            self._arrive(first)
            self._gather_members(first)
        for peer in range(1, self._rank):
            self._loop.call_soon_threadsafe(self._mesh.dial, peer, *self._members[peer].address)
        host = HostCollective(self._mesh, self._timeout)
        host.share("the entry to the cluster", None)
        self._call(self._mesh.stop_listening())
        return host

    def _arrive(self, first: Address) -> None:
        own_host = first.host if self._rank == 0 else self._dial_first(first)
        if self._rank not in self._members:
            self.listen(Address(own_host, 0 if self._rank else first.port))
        if self._rank:
            self._mesh.send([0], Message(self._rank, NOTICE, _MEMBERS, self._members))

    def _dial_first(self, first: Address) -> str:
        """Dial until rank 0 has started. Returns the host at which the others can reach this rank."""
        while True:
            seconds = min(max(self._timeout - self._waited(), _LONGEST_PAUSE), _DIAL_SECONDS)
            try:
                own = self._call(asyncio.wait_for(self._mesh.connect(0, *first), seconds))
                return first.host if ipaddress.ip_address(own).is_loopback else own
            except Refused as error:
                raise ClusterError(f"Rank 0 at {first} refused rank {self._rank}: {error}.") from None
            except BROKEN as error:
                self._check_patience(f"rank 0 at {first}", f"Dialling it gives {describe_error(error)}.")
                # It is part of a cycle, which would keep our callers' frames, and so a dropped booster.
                error.__traceback__ = None
            time.sleep(min(_POLL_SECONDS + self._waited() / 8, _LONGEST_PAUSE))

    def _gather_members(self, first: Address) -> None:
        """Rank 0 passes on every arrival, so that whichever rank gives up first can say who is absent."""
        early = []
        while absent := [rank for rank in range(self._size) if rank not in self._members]:
            message = self._mesh.receive(_POLL_SECONDS)
            if message is None:
                self._check_absent(absent, first)
            elif message.tag == FAILED:
                self._fail(message.payload.message)
            elif message.tag == _MEMBERS:
                self._add_members(message.payload)
            else:
                early.append(message)  # From a rank that has heard of the last arrival sooner.
        for message in early:
            self._mesh.inbox.put(message)

    def _add_members(self, members: dict[int, _Member]) -> None:
        self._members |= members
        for rank, member in members.items():
            self._mesh.names[rank] = member.name
        if self._rank == 0:
            if len(self._members) == self._size:  # Before any rank goes on, and dials for a later cluster.
                self._call(self._mesh.stop_listening())
            self._tell_members(_MEMBERS, self._members)

    def _tell_members(self, tag: str, payload: object) -> None:
        others = [rank for rank in self._members if rank != self._rank]
        self._mesh.send(others, Message(self._rank, NOTICE, tag, payload))

    def _check_absent(self, absent: list[int], first: Address) -> None:
        who = (
            f"rank{'s' * (len(absent) > 1)} {', '.join(map(str, absent))} of {self._size} to join at {first}"
        )
        refusals = list(self._mesh.refusals.values())
        cause = " ".join(refusal.message for refusal in refusals)
        if any(time.monotonic() > refusal.time + _SECONDS_AFTER_REFUSAL for refusal in refusals):
            self._fail(f"Gave up waiting for {who}. {cause}")
        self._check_patience(
            who, cause or "All the ranks must run at once, with the same address and secret."
        )

    def _waited(self) -> float:
        return time.monotonic() - self._start

    def _check_patience(self, awaited: str, cause: str) -> None:
        if self._waited() > self._timeout:
            self._fail(f"Waited time_out ({self._timeout / 60:g} minutes) for {awaited}. {cause}")
        if self._waited() > _WARNING_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(f"Rank {self._rank} still waits for {awaited}. {cause}")

    def _fail(self, cause: str) -> NoReturn:
        self._tell_members(FAILED, Failure(FailureKind.DIED, cause))
        raise ClusterError(cause) from None


def interface_for(host: str) -> str:
    """The address to bind, so that other ranks reach this one at `host`."""
    number = str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    # Debian gives a machine's own name a loopback address, where other machines know it by a real one.
    is_own_name = host not in (number, "localhost") and ipaddress.ip_address(number).is_loopback
    return "0.0.0.0" if is_own_name else number


def _keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
