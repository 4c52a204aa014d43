"""A pretend CuPy and driver that keep CUDA's rules about contexts, and record which ones get opened."""

import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from waveboost.backends.cuda.runtime import context, driver, early_launch, graph_loop

_FIRST_HANDLE = 100


class Thread(threading.local):
    def __init__(self):
        self.context, self.default_gpu, self.allocator, self.streams = 0, 0, None, []


class Machine:
    def __init__(self):
        self.thread, self.opened, self.calls = Thread(), set(), []

    def retain(self, gpu):
        self.opened.add(gpu)
        return 0, _FIRST_HANDLE + gpu

    def get_context(self):
        return self.thread.context

    def set_context(self, handle):
        self.thread.context = handle

    def get_device(self):
        return self.thread.context - _FIRST_HANDLE if self.thread.context else self.thread.default_gpu

    def set_device(self, gpu):
        self.thread.default_gpu, self.thread.context = gpu, self.retain(gpu)[1]

    def call(self, name):
        """Any other call to the runtime, which opens the default GPU in a thread that has no context."""
        if not self.thread.context:
            self.set_device(self.thread.default_gpu)
        self.calls.append((name, self.get_device()))

    @contextmanager
    def switched_to(self, gpu):
        """As CuPy does it, in `with Device(gpu)` and inside many of its functions."""
        earlier = self.get_device()
        self.set_device(gpu)
        try:
            yield
        finally:
            self.set_device(earlier)

    @contextmanager
    def using_allocator(self, allocator):
        earlier, self.thread.allocator = self.thread.allocator, allocator
        yield
        self.thread.allocator = earlier


class Resource:
    machine = None

    def __init__(self, *arguments, **options):
        self.machine.call(f"create {type(self).__name__}")
        self.gpu = self.machine.get_device()

    def __del__(self):
        self.machine.call(f"free {type(self).__name__}")


class Memory(Resource):
    def __init__(self, size, flags=0):
        super().__init__()
        self.bytes = np.zeros(size, np.uint8)
        self.ptr = self.bytes.ctypes.data


class Graph(Resource):
    def upload(self, stream):
        self.machine.call("upload")

    def launch(self, stream):
        self.machine.call("launch")


class Event(Resource):
    def record(self, stream):
        self.machine.call("record")


class Stream(Resource):
    def __enter__(self):
        assert self.machine.get_device() == self.gpu
        self.machine.thread.streams.append(self)

    def __exit__(self, *exception):
        assert self.machine.get_device() == self.gpu and self.machine.thread.streams.pop() is self

    def begin_capture(self, mode):
        self.machine.call("capture")

    def end_capture(self):
        return self.machine.cuda.Graph()


class Device:
    machine = None
    attributes = dict.fromkeys(
        [
            "MultiProcessorCount",
            "MaxSharedMemoryPerMultiprocessor",
            "MaxSharedMemoryPerBlockOptin",
            "L2CacheSize",
        ],
        1,
    )

    def __init__(self, gpu):
        self.id = gpu

    def __enter__(self):
        self.switch = self.machine.switched_to(self.id)
        self.switch.__enter__()
        return self

    def __exit__(self, *exception):
        self.switch.__exit__(*exception)


def _cuda_module(machine):
    kinds = {kind.__name__: kind for kind in (Memory, Graph, Event, Stream, Device)} | {
        "PinnedMemory": Memory
    }
    return SimpleNamespace(
        **{name: type(name, (kind,), {"machine": machine}) for name, kind in kinds.items()},
        UnownedMemory=lambda address, size, owner, gpu: owner,
        MemoryPointer=lambda memory, offset: memory,
        using_allocator=machine.using_allocator,
        get_current_stream=lambda: SimpleNamespace(synchronize=lambda: machine.call("synchronize")),
        driver=SimpleNamespace(
            ctxGetCurrent=machine.get_context, ctxSetCurrent=machine.set_context, check_status=lambda _: None
        ),
        runtime=SimpleNamespace(
            getDevice=machine.get_device,
            setDevice=machine.set_device,
            hostAllocPortable=1,
            hostAlloc=lambda size, flags: machine.call("hostAlloc"),
            streamCaptureModeRelaxed=2,
        ),
    )


@contextmanager
def installed(patch):
    """Yields the machine. `patch` is a `pytest.MonkeyPatch`."""
    machine = Machine()
    machine.cuda = _cuda_module(machine)
    machine.cupy = SimpleNamespace(cuda=machine.cuda)
    patch.setitem(sys.modules, "cupy", machine.cupy)
    patch.setattr(driver, "retain_primary_context", machine.retain)
    patch.setattr(driver, "card_of", lambda gpu: driver.Card("NVIDIA H100", 90, 80 * 2**30, f"bus{gpu}"))
    patch.setattr(early_launch, "is_available", lambda architecture: False)
    patch.setattr(graph_loop, "is_available", lambda: False)
    context.primary_context.cache_clear()
    try:
        yield machine
    finally:
        context.primary_context.cache_clear()
