"""Choosing how the ranks of a run reach each other."""

import os
import socket

from waveboost.backends import Backend
from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime import driver
from waveboost.collectives import nccl
from waveboost.collectives.base import Collective
from waveboost.collectives.devices import CopyCollective, DeviceCollective
from waveboost.collectives.host import HostCollective
from waveboost.collectives.transport import ThreadTransport


def connect(host: HostCollective, backend: Backend) -> Collective:
    """GPUs use NCCL if each rank has it and its own card; else copies within a process, or the host."""
    if not isinstance(backend, CudaBackend):
        return host
    binding = nccl.load_nccl()
    cards = host.share("a choice of links", None if binding is None else _card_identity(backend.gpu))
    if None not in cards and len(set(cards)) == host.size:
        return nccl.NcclCollective(host, backend, binding)
    return (CopyCollective if isinstance(host.transport, ThreadTransport) else DeviceCollective)(
        host, backend
    )


def _card_identity(device: int) -> tuple[str, str]:
    """What NCCL tells cards apart by. It refuses a communicator that has one twice."""
    card = driver.card_of(device)
    return os.environ.get("NCCL_HOSTID") or socket.gethostname(), card.bus_id if card else str(device)
