"""The transport of ranks on different machines: one TCP or TLS connection between each two."""

import asyncio
import hmac
import pickle
import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from waveboost.collectives.host import describe_error
from waveboost.collectives.transport import Failure, FailureKind, Message, QueueTransport

_GREETING = struct.Struct("!I32s")
_LENGTH = struct.Struct("!Q")
_GOODBYE = b""
_GREETING_SECONDS = 30.0
_GOODBYE_SECONDS = 1.0
_READ_AHEAD_BYTES = 1 << 24
_BROKEN = (OSError, EOFError)


@dataclass(frozen=True)
class Security:
    """How the connections of a run are authenticated and encrypted."""

    secret: bytes
    """Known to this run's ranks alone. It never crosses their connections."""
    listening: ssl.SSLContext | None = None
    dialling: ssl.SSLContext | None = None


class MeshTransport(QueueTransport):
    """A full mesh of connections: each rank listens once, and dials the ranks below it.

    The coroutines run on `loop`. Nothing is unpickled from a connection until its other end has proved that
    it knows the secret.
    """

    def __init__(
        self,
        rank: int,
        names: list[str],
        security: Security,
        loop: asyncio.AbstractEventLoop,
        keep_alive: Callable[[socket.socket], None],
    ) -> None:
        super().__init__(rank, names)
        self._security = security
        self._loop = loop
        self._keep_alive = keep_alive
        self._server: asyncio.Server | None = None
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._unsent: defaultdict[int, list[bytes]] = defaultdict(list)
        self._readers: list[asyncio.Task] = []
        self._greeters: list[asyncio.Task] = []

    async def listen(self, host: str) -> int:
        """Bind a free port on this one address, and return it."""
        self._server = await asyncio.start_server(
            lambda reader, writer: self._greet(self._admit(reader, writer)),
            host,
            0,
            ssl=self._security.listening,
            limit=_READ_AHEAD_BYTES,
            backlog=max(100, len(self.names)),
        )
        return int(self._server.sockets[0].getsockname()[1])

    def dial(self, peer: int, host: str, port: int) -> None:
        """On the loop: start connecting to a lower rank."""
        self._greet(self._dial(peer, host, port))

    def _greet(self, greeting: Coroutine[Any, Any, None]) -> None:
        self._greeters = [
            *(task for task in self._greeters if not task.done()),
            self._loop.create_task(greeting),
        ]

    def _greeting(self, sender: int, receiver: int) -> bytes:
        proof = hmac.digest(self._security.secret, f"{sender} to {receiver}".encode(), "sha256")
        return _GREETING.pack(sender, proof)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(*_BROKEN):
                greeting = await asyncio.wait_for(reader.readexactly(_GREETING.size), _GREETING_SECONDS)
                peer, _ = _GREETING.unpack(greeting)
                expected = self.rank < peer < len(self.names) and peer not in self._writers
                if expected and hmac.compare_digest(greeting, self._greeting(peer, self.rank)):
                    writer.write(self._greeting(self.rank, peer))
                    self._open(peer, reader, writer)
        finally:
            self._drop_unless_open(writer)

    async def _dial(self, peer: int, host: str, port: int) -> None:
        try:
            tls = self._security.dialling
            reader, writer = await asyncio.open_connection(host, port, ssl=tls, limit=_READ_AHEAD_BYTES)
            try:
                writer.write(self._greeting(self.rank, peer))
                answer = await reader.readexactly(_GREETING.size)
                if not hmac.compare_digest(answer, self._greeting(peer, self.rank)):
                    raise ConnectionError("what answers is not a rank of this run")
                self._open(peer, reader, writer)
            finally:
                self._drop_unless_open(writer)
        except _BROKEN as error:
            link = f"from {self.describe(self.rank)} to {self.describe(peer)} on port {port}"
            self.interrupt(Failure(FailureKind.DIED, f"No connection opens {link}: {describe_error(error)}"))

    def _drop_unless_open(self, writer: asyncio.StreamWriter) -> None:
        if writer not in self._writers.values():
            writer.transport.abort()

    def _open(self, peer: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._keep_alive(writer.get_extra_info("socket"))
        self._writers[peer] = writer
        self._readers.append(self._loop.create_task(self._read(peer, reader)))
        for data in self._unsent.pop(peer, ()):
            self._write([peer], data)

    async def _read(self, peer: int, reader: asyncio.StreamReader) -> None:
        try:
            while length := _LENGTH.unpack(await reader.readexactly(_LENGTH.size))[0]:
                self.inbox.put(pickle.loads(await reader.readexactly(length)))
        except _BROKEN:
            self.interrupt(
                Failure(FailureKind.DIED, f"Lost {self.describe(peer)}: it died, or its link is cut.")
            )
        except Exception as error:
            text = f"A message from {self.describe(peer)} cannot be read: {describe_error(error)}."
            self.interrupt(Failure(FailureKind.ERROR, f"{text} Its packages may have other versions."))

    def send(self, peers: Iterable[int], message: Message) -> None:
        self._loop.call_soon_threadsafe(self._write, peers, pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def _write(self, peers: Iterable[int], data: bytes) -> None:
        frame = _LENGTH.pack(len(data)) + data
        for peer in peers:
            if peer not in self._writers:
                self._unsent[peer].append(data)
            elif not self._writers[peer].is_closing():
                self._writers[peer].write(frame)

    async def close(self) -> None:
        """Say goodbye and wait for the peers' own, since a connection that just ends means a death."""
        if self._server is not None:
            self._server.close()
        for task in self._greeters:
            task.cancel()
        self._write(list(self._writers), _GOODBYE)
        if self._readers:
            await asyncio.wait(self._readers, timeout=_GOODBYE_SECONDS)
        for task in self._readers:
            task.cancel()
        for writer in self._writers.values():
            writer.close()
            self._loop.call_later(_GREETING_SECONDS, writer.transport.abort)
