"""LightGBM's way to form a cluster: the parameters `machines` and the like, and `Booster.set_network`."""

import hashlib
import socket
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from waveboost.collectives.rendezvous import Rendezvous
from waveboost.errors import InputError, MissingInputError
from waveboost.parameters import Config, canonical_name, resolve
from waveboost.parameters.config import NETWORK_NAMES
from waveboost.parameters.machine_lists import MachineList, parse_machines
from waveboost.ranks import cluster
from waveboost.ranks.cluster import Cluster
from waveboost.ranks.launchers import shared_secret
from waveboost.structs.addresses import Address
from waveboost.utils import log

_ONE_MACHINE = Config()


@contextmanager
def joined(params: Mapping[str, Any] | None) -> Iterator[None]:
    """Surrounds a fit as `abort_on_error` does, and connects to any machines that the parameters list."""
    with cluster.abort_on_error(), connected(_network_config(params)):
        yield


@contextmanager
def connected(config: Config) -> Iterator[Cluster | None]:
    """Yields the fit's cluster. It nests, and `keep_connected` makes the connections outlast it."""
    ambient = cluster.current()
    if config.num_machines > 1 and ambient is None:
        ambient = _connect(config)
        release = keep_connected(ambient)
        try:
            with cluster.joined(ambient), cluster.abort_on_error():
                yield ambient
        finally:
            release()
        return
    if config.num_machines > 1 and ambient is not None:
        _warn_if_overruled(config, ambient)
    yield ambient


def keep_connected(member: Cluster | None) -> Callable[[], None]:
    """Returns the function that ends this use of a list of machines. The end of the last disconnects them.

    Dropping the cluster does too, but a traceback or a queued callback can put that off.
    """
    if member is None or (disconnect := member.disconnect) is None:
        return lambda: None
    member.users.add(token := object())

    def release() -> None:
        member.users.discard(token)
        if not member.users:
            disconnect()

    return release


def enter_network(params: Mapping[str, Any]) -> bool:
    """Make this thread a rank of the listed machines for good. Returns whether there are several."""
    config = _network_config(params)
    if config.num_machines == 1:
        return False
    if cluster.current() is not None:
        raise InputError("This thread is in a cluster already. Call free_network first, or leave its block.")
    cluster.set_current(_connect(config))
    keep_connected(cluster.current())  # Never released: only `leave_network` ends it.
    return True


def leave_network(own: Cluster | None) -> None:
    """Undo `enter_network`, and disconnect a booster's own cluster. That of a block lasts to its end."""
    ambient = cluster.current()
    for member in own, ambient:
        if member is not None and member.disconnect is not None:
            member.disconnect()
            if member is ambient:
                cluster.set_current(None)


def warn_of_copies(read_labels: Callable[[], np.ndarray | None]) -> None:
    """LightGBM can give every machine the whole table, whose rows would here count once for each."""
    if (ambient := cluster.current()) is None or ambient.disconnect is None:
        return
    labels = read_labels()
    is_varied = labels is not None and len(labels) > 0 and labels.min() < labels.max()
    digests = cluster.gather(hashlib.sha256(np.asarray(labels).tobytes()).digest() if is_varied else None)
    if is_varied and len(set(digests)) == 1:
        log.warn_user(
            f"All {len(digests)} machines have the same labels. If they have the same rows, each counts "
            f"{len(digests)} times: give every machine only its share, whatever the tree_learner."
        )


def _network_config(params: Mapping[str, Any] | None) -> Config:
    entries = params.items() if isinstance(params, Mapping) else ()
    given = {name: value for name, value in entries if canonical_name(name) in (*NETWORK_NAMES, "time_out")}
    return resolve(given) if given.keys() - {"time_out"} else _ONE_MACHINE


def _warn_if_overruled(config: Config, ambient: Cluster) -> None:
    has_other_list = ambient.disconnect is None and (config.machines or config.machine_list_filename)
    if has_other_list or config.num_machines != ambient.host.size:
        log.warn_user(
            "machines, machine_list_filename and num_machines have no effect, "
            f"since this fit is in a cluster of {ambient.host.size} already."
        )


def _connect(config: Config) -> Cluster:
    addresses, rank = _listed(config)
    secret = shared_secret()
    rank = _own_rank(addresses, config.local_listen_port) if rank is None else rank
    rendezvous = Rendezvous(rank, len(addresses), secret, 60 * config.time_out)
    try:
        rendezvous.listen(addresses[rank])
        ambient = Cluster(rendezvous.meet(addresses[0]))
    except BaseException:
        rendezvous.close()
        raise
    ambient.disconnect = weakref.finalize(ambient, rendezvous.close)
    return ambient


def _listed(config: Config) -> MachineList:
    count = config.num_machines
    if not config.machines and not config.machine_list_filename:
        raise InputError(
            f"num_machines={count} needs machines or machine_list_filename, or a block of waveboost.cluster."
        )
    addresses, rank = (
        parse_machines(config.machines) if config.machines else _read(config.machine_list_filename)
    )
    if len(addresses) < count:
        raise InputError(f"num_machines is {count}, but the list of machines has {len(addresses)}.")
    if len(addresses) > count:
        log.warn_user(
            f"num_machines is {count}, so only the first {count} of {len(addresses)} machines train."
        )
    if len(set(addresses[:count])) < count:
        raise InputError(f"The list of machines has {max(addresses, key=addresses.count)} more than once.")
    if rank is not None and not 0 <= rank < count:
        raise InputError(f"The list of machines says rank={rank}, but the ranks are 0 to {count - 1}.")
    return MachineList(addresses[:count], rank)


def _read(path: str) -> MachineList:
    try:
        lines = Path(path).read_text("utf-8-sig", errors="replace").splitlines()
        return parse_machines(filter(None, (line.partition("#")[0].strip() for line in lines)))
    except OSError as error:
        kind = MissingInputError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"Cannot read machine_list_filename={path!r}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} has the line {str(error)!r}, which is not a host and a port.") from None


def _own_rank(addresses: list[Address], port: int) -> int:
    ranks = [rank for rank, address in enumerate(addresses) if address.port == port and _is_own(address.host)]
    if len(ranks) != 1:
        raise InputError(
            f"{len(ranks) or 'None'} of the machines {', '.join(map(str, addresses))} are this one with "
            f"local_listen_port={port}. Set that to the port of this process's entry, or add an entry rank=N."
        )
    return ranks[0]


def _is_own(host: str) -> bool:
    """Only a machine's own addresses can be bound. Nothing is sent."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True
