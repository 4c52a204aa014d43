"""What the NVIDIA driver says about this machine. Needs neither CuPy nor a CUDA context."""

import ctypes
import os
import sys
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_MAJOR_CAPABILITY, _MINOR_CAPABILITY = 75, 76
_DEVICE_OF_POINTER = 9


class Status(IntEnum):
    """The results of `cuInit` that have a fix of their own."""

    READY = 0
    NOT_INITIALIZED = 3
    STUB_LIBRARY = 34
    NO_DEVICE = 100
    SYSTEM_NOT_READY = 802
    DRIVER_MISMATCH = 803


@dataclass(frozen=True)
class Card:
    """One GPU, as the driver describes it."""

    name: str
    architecture: int
    """The compute capability without its point: 90 for an H100."""
    memory_bytes: int
    bus_id: str


@dataclass(frozen=True)
class Driver:
    """The installed NVIDIA driver, and the GPUs that it shows."""

    cuda_version: tuple[int, int]
    """The newest CUDA release that it was built for."""
    status: int
    cards: tuple[Card, ...] = ()
    """In CUDA's order, without those that CUDA_VISIBLE_DEVICES hides."""


_answers: dict[int, Driver | None] = {}


def find_driver() -> Driver | None:
    """The driver, if one is installed. The first call starts it, after which a forked child cannot."""
    process = os.getpid()
    if process not in _answers:
        inherited = next((driver for driver in _answers.values() if driver and driver.cards), None)
        _answers[process] = Driver(inherited.cuda_version, Status.NOT_INITIALIZED) if inherited else _ask()
    return _answers[process]


def _load_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def is_at_least(cuda_version: tuple[int, int]) -> bool:
    driver = find_driver()
    return driver is not None and driver.cuda_version >= cuda_version


def _ask() -> Driver | None:
    try:
        library = _load_library()
    except OSError:
        return None
    status = library.cuInit(0)
    if status == Status.STUB_LIBRARY:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    status = status or library.cuDeviceGetCount(ctypes.byref(count))
    cards = tuple(_card(library, number) for number in range(count.value))
    return Driver((version.value // 1000, version.value % 1000 // 10), status, cards)


def _card(library: ctypes.CDLL, number: int) -> Card:
    device, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, bus_id = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    library.cuDeviceGet(ctypes.byref(device), number)
    library.cuDeviceGetName(name, len(name), device)
    library.cuDeviceGetPCIBusId(bus_id, len(bus_id), device)
    library.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_CAPABILITY, device)
    library.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR_CAPABILITY, device)
    library.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    return Card(name.value.decode(), 10 * major.value + minor.value, memory.value, bus_id.value.decode())


def retain_primary_context(number: int) -> tuple[int, int]:
    """Open a GPU's shared context for the life of the process. Returns the status and the handle."""
    library, device, context = _load_library(), ctypes.c_int(), ctypes.c_void_p()
    status = library.cuInit(0) or library.cuDeviceGet(ctypes.byref(device), number)
    status = status or library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    return status, context.value or 0


def gpu_of_address(address: int) -> int | None:
    """The GPU whose memory this is, if the driver knows."""
    number, pointer = ctypes.c_int(), ctypes.c_uint64(address)
    status = _load_library().cuPointerGetAttribute(ctypes.byref(number), _DEVICE_OF_POINTER, pointer)
    return None if status or number.value < 0 else number.value


def card_is_plugged_in() -> bool:
    """Whether the PCI bus has an NVIDIA GPU, with or without a driver. Only Linux can tell."""
    try:
        return any(
            (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in PCI_DEVICES.iterdir()
        )
    except OSError:
        return False


def card_of(device: int) -> Card | None:
    found = find_driver()
    return found.cards[device] if found and device < len(found.cards) else None
