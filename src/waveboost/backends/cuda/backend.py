"""One GPU: its memory, its stream and its kernels, all through CuPy."""

import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from waveboost.backends.cuda.runtime import compiler, driver, early_launch, graph_loop
from waveboost.backends.cuda.runtime.allocation import (
    Allocator,
    DriverAllocator,
    GpuMemoryError,
    is_out_of_memory,
    keep_pinned_block,
)
from waveboost.backends.cuda.runtime.context import PrimaryContext, bound_to_gpu, current_gpu, primary_context
from waveboost.backends.cuda.runtime.handles import Event, KernelArgument
from waveboost.backends.cuda.runtime.memory_pool import BlockEnd, Owned, PinnedBytes
from waveboost.backends.cuda.runtime.paging import GpuMemory
from waveboost.backends.cuda.runtime.turns import MOST_ROWS, TURNS
from waveboost.backends.interface.backend import Backend
from waveboost.backends.interface.binning import BinningOperations
from waveboost.backends.interface.curves import CurveOperations
from waveboost.backends.interface.edges import EdgeOperations
from waveboost.backends.interface.explanation import ExplanationOperations
from waveboost.backends.interface.gradients import GradientOperations
from waveboost.backends.interface.groups import GroupOperations
from waveboost.backends.interface.growth import GrowthOperations, Steps
from waveboost.backends.interface.linear import LinearOperations
from waveboost.backends.interface.links import LinkOperations
from waveboost.backends.interface.metrics import MetricOperations
from waveboost.backends.interface.prediction import PredictionOperations
from waveboost.backends.interface.ranking import RankingOperations
from waveboost.backends.interface.sampling import SamplingOperations
from waveboost.backends.interface.scoring import ScoringOperations
from waveboost.backends.interface.selection import SelectionOperations
from waveboost.backends.interface.staging import StagingOperations
from waveboost.backends.interface.survival import SurvivalOperations
from waveboost.backends.interface.targets import TargetOperations
from waveboost.backends.interface.vectors import VectorOperations
from waveboost.backends.memory_errors import out_of_memory_error
from waveboost.structs.arrays import Array, Shape, as_cupy

_DEFAULT_SHARED_BYTES = 48 * 1024
_PERSISTING_CACHE_LIMIT = 6
"""`cudaLimitPersistingL2CacheSize`, which CuPy does not name."""

# Kernels stay loaded for the life of the process, by (device, file).
_loaded: dict[tuple[int, str], dict[str, Any]] = {}
_loading = threading.Lock()


def _forget_locals(error: BaseException) -> None:
    """Clear our frames in a traceback, which would keep their arrays alive as long as a notebook keeps it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("waveboost."):
            with suppress(RuntimeError):  # It is still running.
                frame.clear()


def _forget_frames(error: BaseException) -> None:
    """Cut a traceback, since even a cleared frame keeps what its function closes over."""
    entry = error.__traceback__
    while entry is not None:
        entry.tb_next, entry = None, entry.tb_next


class _Entries(threading.local):
    """What each of a thread's open `with backend` blocks must undo."""

    def __init__(self) -> None:
        self.stack: list[tuple[int, Any, Any, bool]] = []


class CudaBackend(Backend):
    """One GPU, with a stream and a memory pool of its own. Its operations only queue work."""

    name = "cuda"
    gpu: int
    is_recording = False
    """A recording cannot be replayed within another."""
    threads = 0
    """The most host threads that may copy to it, as the parameter `num_threads`."""
    allocator: Allocator = DriverAllocator()
    _context: PrimaryContext
    _takes_turns = False

    def __init__(self, device: int) -> None:
        import cupy

        self.xp = cupy
        self.gpu = device
        self._context = primary_context(device)
        self._stream_type = bound_to_gpu(cupy.cuda.Stream, device)
        self._event_type = bound_to_gpu(cupy.cuda.Event, device)
        with current_gpu(device):
            self._read_limits()
            self.stream = self._stream_type(non_blocking=True)
        self._launches_early = early_launch.is_available(self.architecture)
        self.can_repeat = graph_loop.is_available()
        self.memory = GpuMemory(self.allocator, device, self._context)
        self.memory_name = f"memory on GPU {device}"
        self.waiter: Callable[[Event], None] = TURNS.wait_for
        """Waits for an event. A collective puts in one that also watches the other ranks."""
        self._entries = _Entries()

    def _read_limits(self) -> None:
        card, attributes = driver.card_of(self.gpu), self.xp.cuda.Device(self.gpu).attributes
        assert card is not None
        # CuPy's `compute_capability` selects the GPU, which would stay the thread's default.
        self.architecture = card.architecture
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes_per_multiprocessor: int = attributes["MaxSharedMemoryPerMultiprocessor"]
        self.cache_bytes: int = attributes["L2CacheSize"]
        self.shared_bytes: int = max(attributes["MaxSharedMemoryPerBlockOptin"], _DEFAULT_SHARED_BYTES)

    def __enter__(self) -> Self:
        began_turn = self._takes_turns and TURNS.take()
        try:
            self._entries.stack.append((*self._make_current(), began_turn))
        except BaseException:
            if began_turn:
                TURNS.end_use()
            raise
        return self

    def _make_current(self) -> tuple[int, Any, Any]:
        # By hand, since one thread may enter every GPU's back end in every round.
        stream, allocator = self.stream, self.xp.cuda.using_allocator(self._pointer)
        earlier = self._context.make_current()
        try:
            stream.__enter__()
        except BaseException:
            self._context.restore(earlier)
            raise
        allocator.__enter__()
        return earlier, stream, allocator

    def __exit__(self, *exception: object) -> None:
        earlier, stream, allocator, began_turn = self._entries.stack.pop()
        allocator.__exit__(None, None, None)
        stream.__exit__(None, None, None)  # CuPy puts back the stream of whichever GPU is current.
        self._context.restore(earlier)
        if began_turn:
            TURNS.end_use()
        if exception[1] is not None:
            self._leave_with(exception[1])

    def _leave_with(self, error: object) -> None:
        if not isinstance(error, BaseException):
            return
        _forget_locals(error)
        if isinstance(error, GpuMemoryError) or is_out_of_memory(error):
            _forget_frames(error)
            raise out_of_memory_error(self, str(error)) from None

    def _pointer(self, size: int) -> Any:
        cuda = self.xp.cuda
        if size == 0:
            return cuda.MemoryPointer(cuda.Memory(0), 0)
        if (gpu := cuda.runtime.getDevice()) != self.gpu:  # The user's table may be on another GPU.
            owned = Owned(cuda.Memory(size), primary_context(gpu))
            return cuda.MemoryPointer(cuda.UnownedMemory(owned.resource.ptr, size, owned, gpu), 0)
        lease = self.memory.lease(size)
        return cuda.MemoryPointer(cuda.UnownedMemory(lease.block.ptr, size, lease, self.gpu), 0)

    def load(self, *files: str) -> None:
        """Make the kernels of these `.cu` files ready, compiling side by side those that need it."""
        if all((self.gpu, file) in _loaded for file in files):
            return
        with _loading:
            missing = [file for file in files if (self.gpu, file) not in _loaded]
            with futures.ThreadPoolExecutor() as pool:
                cubins = list(pool.map(lambda file: compiler.cached_cubin(file, self.architecture), missing))
            for file, cubin in zip(missing, cubins, strict=True):
                module = self.xp.cuda.Module()
                module.load(cubin)
                kernels = {name: module.get_function(name) for name in compiler.kernel_names(file)}
                for kernel in kernels.values():
                    self._allow_all_shared_memory(kernel)
                _loaded[self.gpu, file] = kernels

    def _allow_all_shared_memory(self, kernel: Any) -> None:
        api = self.xp.cuda.driver
        if self.shared_bytes > _DEFAULT_SHARED_BYTES:
            static = api.funcGetAttribute(api.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.ptr)
            limit = api.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            api.funcSetAttribute(kernel.ptr, limit, self.shared_bytes - static)

    def launch(
        self,
        file: str,
        name: str,
        grid: Shape,
        threads: int,
        *arguments: KernelArgument,
        shared: int = 0,
        early: bool = False,
    ) -> None:
        """Queue a kernel.

        An `early` kernel may start before the one ahead of it ends, and must call `await_inputs`.
        """
        if (self.gpu, file) not in _loaded:
            self.load(file)
        blocks = grid if isinstance(grid, tuple) else (grid,)
        kernel = _loaded[self.gpu, file][name]
        if early and self._launches_early:
            early_launch.launch(kernel.ptr, blocks, threads, arguments, shared, self.stream.ptr)
            return
        # CuPy asks a record array to describe its fields, which outlasts the launch. Bytes have none.
        plain = tuple([one.view(f"V{one.itemsize}") if type(one) is np.ndarray else one for one in arguments])
        kernel(blocks, (threads,), plain, shared_mem=shared, stream=self.stream)

    def blocks(self, items: int, per_block: int, per_multiprocessor: int = 8) -> int:
        """A grid for a kernel that strides over its items: enough to fill the card, and never empty."""
        return max(1, min(-(-items // per_block), per_multiprocessor * self.multiprocessors))

    def address(self, array: Array | None) -> int:
        """The pointer to put in a struct."""
        return 0 if array is None else int(as_cupy(array).data.ptr)

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.xp.empty(shape, dtype)

    def resident(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An `empty` array that is sure to lie on the card, as the targets of many atomics must."""
        with self.memory.without_paging():
            return self.empty(shape, dtype)

    def pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        """Host memory that copies reach at full speed, and without holding up the host."""
        keep_pinned_block(self.gpu)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = self.xp.cuda.PinnedMemory(max(size, 1), self.xp.cuda.runtime.hostAllocPortable)
        return np.asarray(PinnedBytes(memory, size, self._context)).view(dtype).reshape(shape)

    def clear(self, array: Array) -> None:
        if array.nbytes:
            as_cupy(array).data.memset_async(0, array.nbytes, self.stream)

    def write(self, target: Array, host: np.ndarray) -> None:
        """Pageable memory may change once this returns; pinned memory only after a later event."""
        host = np.ascontiguousarray(host)
        assert host.nbytes == target.nbytes
        if host.nbytes:
            self._transfer(self.address(target), host.ctypes.data, host.nbytes)

    def copy(self, target: Array, source: Array) -> None:
        assert source.nbytes == target.nbytes
        if source.nbytes:
            as_cupy(target).data.copy_from_device_async(source.data, source.nbytes, self.stream)

    def read(self, host: np.ndarray, source: Array) -> None:
        """Queue a copy into pinned memory."""
        assert host.nbytes == source.nbytes and host.flags.c_contiguous and source.flags.c_contiguous
        if host.nbytes:
            self._transfer(host.ctypes.data, self.address(source), host.nbytes)

    def _transfer(self, target: int, source: int, size: int) -> None:
        # CuPy's own copies to and from the host refuse to be recorded, even with pinned memory.
        runtime = self.xp.cuda.runtime
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.stream.ptr)

    def download(self, array: Array) -> np.ndarray:
        host = np.empty(array.shape, array.dtype)
        self.wait()  # A copy to pageable memory blocks, and could not watch the other ranks.
        self.read(host, array)
        self.stream.synchronize()
        return host

    def event(self) -> Event:
        """A mark after the work queued so far, for `waiter`."""
        event = self._event_type(disable_timing=True)
        event.record(self.stream)
        return event

    def block_end(self) -> BlockEnd:
        """A mark after a block of rounds, for which the frees on this GPU are put off."""
        end = BlockEnd(self.event())
        self.memory.card.free_queue.watch(end)
        return end

    def follow(self, event: Event) -> None:
        """Put the work queued from now on after another stream's event."""
        self.stream.wait_event(event)

    def wait(self) -> None:
        self.waiter(self.event())

    def record(self, steps: Steps) -> Steps:
        # Relaxed, since the garbage collector may free another fit's memory in the middle.
        self.stream.begin_capture(self.xp.cuda.runtime.streamCaptureModeRelaxed)
        try:
            self.is_recording = True
            steps()
        finally:
            self.is_recording = False
            graph = Owned(self.stream.end_capture(), self._context)
        stream = self.stream
        graph.resource.upload(stream)  # Or the first launch would, and might wait for the GPU to do so.
        return lambda: graph.resource.launch(stream)

    def repeat(self, body: Callable[[np.uint64], None]) -> None:
        """Add a loop to the recording under way. A kernel of `body` sets the condition that it is given."""
        outer, inner = self.stream, self._stream_type(non_blocking=True)
        with graph_loop.recording(outer.ptr, inner.ptr) as condition:
            self.stream = inner
            try:
                body(np.uint64(condition))
            finally:
                self.stream = outer

    def free_bytes(self) -> int:
        return self.memory.free_bytes()

    def allow_paging(self, mebibytes: float) -> None:
        self.can_page, self.memory_limit = True, mebibytes if mebibytes > 0 else None
        limit = None if self.memory_limit is None else int(min(mebibytes, 2**40) * 2**20)
        self.memory = GpuMemory(self.allocator, self.gpu, self._context, pages=True, limit=limit)

    def expect_table(self, rows: int) -> None:
        self._takes_turns = rows <= MOST_ROWS

    def waits_for_turns(self) -> bool:
        return self._takes_turns and TURNS.is_contended

    @property
    def is_card_busy(self) -> bool:
        """Whether any fit of this process has rounds queued on the GPU."""
        return self.memory.card.free_queue.is_busy()

    def reserve(self, size: int) -> None:
        self.memory.reserve(size)

    def paged_bytes(self, given: Iterable[Array]) -> int:
        return self.memory.host_bytes(map(self.address, given))

    def reserved_cache_bytes(self) -> int:
        """How much of the L2 cache the process has set aside for persisting data."""
        try:
            return int(self.xp.cuda.runtime.deviceGetLimit(_PERSISTING_CACHE_LIMIT))
        except RuntimeError:  # The card has no such limit.
            return 0

    def release(self) -> None:
        self.memory.release()

    @property
    def staging(self) -> StagingOperations:
        from waveboost.backends.cuda.staging import CudaStaging

        return CudaStaging(self)

    @property
    def edges(self) -> EdgeOperations:
        from waveboost.backends.cuda.edges import CudaEdges

        return CudaEdges(self)

    @property
    def binning(self) -> BinningOperations:
        from waveboost.backends.cuda.binning import CudaBinning

        return CudaBinning(self)

    @property
    def targets(self) -> TargetOperations:
        from waveboost.backends.cuda.targets import CudaTargets

        return CudaTargets(self)

    @property
    def gradients(self) -> GradientOperations:
        from waveboost.backends.cuda.gradients import CudaGradients

        return CudaGradients(self)

    @property
    def metrics(self) -> MetricOperations:
        from waveboost.backends.cuda.metrics import CudaMetrics

        return CudaMetrics(self)

    @property
    def curves(self) -> CurveOperations:
        from waveboost.backends.cuda.curves import CudaCurves

        return CudaCurves(self)

    @property
    def ranking(self) -> RankingOperations:
        from waveboost.backends.cuda.ranking import CudaRanking

        return CudaRanking(self)

    @property
    def groups(self) -> GroupOperations:
        from waveboost.backends.cuda.groups import CudaGroups

        return CudaGroups(self)

    @property
    def survival(self) -> SurvivalOperations:
        from waveboost.backends.cuda.survival import CudaSurvival

        return CudaSurvival(self)

    @property
    def sampling(self) -> SamplingOperations:
        from waveboost.backends.cuda.sampling import CudaSampling

        return CudaSampling(self)

    @property
    def selection(self) -> SelectionOperations:
        from waveboost.backends.cuda.selection import CudaSelection

        return CudaSelection(self)

    @property
    def scoring(self) -> ScoringOperations:
        from waveboost.backends.cuda.scoring import CudaScoring

        return CudaScoring(self)

    @property
    def growth(self) -> GrowthOperations:
        from waveboost.backends.cuda.growth import CudaGrowth

        return CudaGrowth(self)

    @property
    def linear(self) -> LinearOperations:
        from waveboost.backends.cuda.linear import CudaLinear

        return CudaLinear(self)

    @property
    def vectors(self) -> VectorOperations:
        from waveboost.backends.cuda.vectors import CudaVectors

        return CudaVectors(self)

    @property
    def prediction(self) -> PredictionOperations:
        from waveboost.backends.cuda.prediction import CudaPrediction

        return CudaPrediction(self)

    @property
    def explanation(self) -> ExplanationOperations:
        from waveboost.backends.cuda.explanation import CudaExplanation

        return CudaExplanation(self)

    @property
    def links(self) -> LinkOperations:
        from waveboost.backends.cuda.links import CudaLinks

        return CudaLinks(self)


class CudaOperations:
    """The base class of this back end's families of operations."""

    def __init__(self, backend: CudaBackend) -> None:
        self.backend = backend
