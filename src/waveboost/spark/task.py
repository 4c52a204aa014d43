"""One rank of a fit, as a task of a barrier stage."""

import os
import secrets
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import BarrierTaskContext, TaskContext

from waveboost.collectives.host import HostCollective
from waveboost.collectives.rendezvous import Rendezvous
from waveboost.collectives.transport import FailureKind
from waveboost.errors import ClusterError, DeviceError, InputError
from waveboost.ranks import cluster
from waveboost.spark.heartbeats import in_background, with_heartbeats
from waveboost.structs.addresses import Address, parse_address


@dataclass(frozen=True)
class Job:
    """What every task is told."""

    fit: Callable[[pa.Table], Any]
    schema: pa.Schema
    """Of the rows, since a task without any gets no batch."""
    timeout: float
    heartbeat_file: str | None


@dataclass(frozen=True)
class Report:
    """How a rank ended. An error that another attempt would only repeat is reported, and not raised."""

    result: Any = None
    failure: str | None = None
    error_type: type[Exception] = ClusterError
    traceback: str | None = None
    """Only from a rank whose own error ended the run."""


def run_task(job: Job, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Raises when a peer is lost. Spark then ends every task, a frozen one too, and starts them again."""
    context = BarrierTaskContext.get()
    return with_heartbeats(lambda: _run_rank(job, batches, context), job.heartbeat_file)


def _run_rank(job: Job, batches: Iterator[pa.RecordBatch], context: BarrierTaskContext) -> Report:
    with ExitStack() as connections:
        ambient = cluster.Cluster(_meet(context, job.timeout, connections), int(context.cpus()))
        received = list(batches)
        report = _train(job, pa.Table.from_batches(received, None if received else job.schema), ambient)
        if report.failure is not None:  # So that a peer that is also frozen is named.
            ambient.recover()
            ambient.host.barrier()
    return report


def _meet(context: BarrierTaskContext, timeout: float, connections: ExitStack) -> HostCollective:
    """Each attempt has a secret of its own, so that a task left over from another cannot join."""
    rank, tasks = context.partitionId(), context.getTaskInfos()
    own = Address(tasks[rank].address.rpartition(":")[0].strip("[]"), 0)

    def opened(secret: str) -> Rendezvous:
        return connections.enter_context(closing(Rendezvous(rank, len(tasks), secret.encode(), timeout)))

    if len(tasks) == 1:
        return opened("").meet(own)
    if rank == 0:
        rendezvous = opened(secret := secrets.token_hex(32))
        first = rendezvous.listen(own)
        _all_gather(context, f"{secret} {first}", timeout)
        return rendezvous.meet(first)
    secret, address = _all_gather(context, "", timeout).split()
    return opened(secret).meet(parse_address(address))


def _all_gather(context: BarrierTaskContext, message: str, timeout: float) -> str:
    """All the tasks' messages, joined. Spark by itself would wait a year for a frozen task.

    Tasks come here once, and before they read any row: to kill one that waits here can end its executor.
    """
    try:
        return "".join(in_background(lambda: context.allGather(message)).result(timeout))
    except TimeoutError:
        raise ClusterError(
            f"Not every task came to the start of the fit within time_out ({timeout / 60:g} minutes): "
            "one is frozen, or cut off."
        ) from None


def _train(job: Job, rows: pa.Table, ambient: cluster.Cluster) -> Report:
    try:
        with cluster.joined(ambient), cluster.abort_on_error():
            result = job.fit(rows)
            return Report(result if cluster.rank() == 0 else None)
    except Exception as error:
        failure = ambient.host.failure
        if failure is None or failure.kind is not FailureKind.ERROR:
            raise
        return Report(
            failure=failure.message,
            error_type=type(error) if isinstance(error, InputError | DeviceError) else ClusterError,
            traceback=None if isinstance(error, ClusterError) else traceback.format_exc(),
        )


def assigned_gpu() -> int | None:
    """The GPU that Spark has given this task, by the number that CUDA has for it here."""
    context = TaskContext.get()
    assert context is not None
    if "gpu" not in context.resources():
        return None
    address = context.resources()["gpu"].addresses[0]
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if address in visible:
        return visible.index(address)
    if not address.isdecimal():
        raise DeviceError(
            f"This task got the GPU {address!r}, which is no number and not in CUDA_VISIBLE_DEVICES. "
            "Fix: make spark.executor.resource.gpu.discoveryScript list the GPUs by number."
        )
    return int(address)
