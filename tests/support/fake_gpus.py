"""A pretend NVIDIA driver and CUDA packages, for the tests of diagnosis."""

from dataclasses import replace

from waveboost.backends.cuda.runtime import discovery, driver, libraries
from waveboost.backends.cuda.runtime.libraries import Libraries
from waveboost.utils import log

H100, V100, K80 = ("NVIDIA H100", 90), ("Tesla V100", 70), ("Tesla K80", 37)
CUDA_13 = Libraries(("cupy-cuda13x",), "14.2.0", 13, (13, 0), (75, 80, 90, 100, 120))
CUDA_12 = Libraries(("cupy-cuda12x",), "14.2.0", 12, (12, 4), (50, 60, 70, 75, 80, 90))
NO_NVRTC = replace(CUDA_13, nvrtc_version=None, architectures=(), load_error="libnvrtc.so.13 not found")


class DriverLibrary:
    """Answers the calls that waveboost makes to libcuda."""

    def __init__(self, cards=(H100,), cuda=13000, status=0):
        self.cards, self.cuda, self.status, self.starts = cards, cuda, status, 0

    def cuInit(self, flags):
        self.starts += 1
        return self.status

    def cuDriverGetVersion(self, version):
        version._obj.value = self.cuda

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self.cards)
        return 0

    def cuDeviceGet(self, device, number):
        device._obj.value = number

    def cuDeviceGetName(self, name, size, device):
        name.value = self.cards[device.value][0].encode()

    def cuDeviceGetPCIBusId(self, bus_id, size, device):
        bus_id.value = f"0000:f{device.value}:00.0".encode()

    def cuDeviceGetAttribute(self, value, attribute, device):
        value._obj.value = divmod(self.cards[device.value][1], 10)[attribute - 75]

    def cuDeviceTotalMem_v2(self, memory, device):
        memory._obj.value = 80 * 2**30


def install(patch, folder, library, installed=CUDA_13, plugged_in=True):
    """Pretend, until the `pytest.MonkeyPatch` is undone. With no `library` there is no driver."""

    def load_library():
        if library is None:
            raise OSError("libcuda.so.1: cannot open shared object file")
        return library

    slot = folder / "pci" / "slot"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text("0x10de\n" if plugged_in else "0x8086\n")
    (slot / "class").write_text("0x030200\n")
    patch.setattr(driver, "PCI_DEVICES", slot.parent)
    patch.setattr(driver, "_load_library", load_library)
    patch.setattr(driver, "_answers", {})
    patch.setattr(libraries, "find_libraries", lambda: installed)
    patch.setattr(log, "_output", log._Output())
    for name in ("_fault", "_warn_once"):
        patch.setattr(discovery, name, discovery.cache(getattr(discovery, name).__wrapped__))
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
