"""Choosing among the GPUs of a machine, without opening any."""

from functools import cache

from waveboost.backends.cuda.runtime import driver
from waveboost.parameters import Config


def least_busy_gpu() -> int:
    """It is 0 where there is none, since opening that gives the diagnosis."""
    from waveboost.backends.cuda.runtime import discovery

    count = discovery.gpu_count()
    return least_busy_first(list(range(count)))[0] if count > 1 else 0


@cache
def settled_gpu() -> int:
    """The least busy GPU when first asked. A fresh answer would flee our own load, and open every card."""
    return least_busy_gpu()


def preferred_gpu(config: Config, home: int | None) -> int | None:
    """`home`, unless the parameters name only other GPUs. None if nothing speaks for any."""
    named = config.gpu_device_id_list or ((config.gpu_device_id,) if config.gpu_device_id >= 0 else ())
    return named[0] if named and home not in named else home


def least_busy_first(gpus: list[int]) -> list[int]:
    """By load, then by memory in use. Steps are coarse, so that idle cards keep their order."""
    try:
        import pynvml
    except ImportError:
        return gpus

    def business(gpu: int) -> tuple[int, int]:
        card = driver.card_of(gpu)
        if card is None:
            return 0, 0
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(card.bus_id)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        return pynvml.nvmlDeviceGetUtilizationRates(handle).gpu // 25, 10 * memory.used // memory.total

    try:
        pynvml.nvmlInit()
        try:
            return sorted(gpus, key=business)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # Containers and MIG slices may not report their load.
        return gpus
