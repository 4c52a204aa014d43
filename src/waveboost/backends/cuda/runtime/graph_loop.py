"""A loop inside a CUDA graph, which the GPU repeats without the host: a conditional node. CuPy has none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from waveboost.backends.cuda.runtime import driver, libraries
from waveboost.backends.cuda.runtime.bindings import bindings, checked, load_bindings


def is_available() -> bool:
    """The driver runs the loop, and NVRTC compiles its condition. Either may be the older."""
    nvrtc_version = libraries.find_libraries().nvrtc_version or (0, 0)
    return driver.is_at_least((12, 4)) and nvrtc_version >= (12, 3) and load_bindings() is not None


@contextmanager
def recording(outer_stream: int, inner_stream: int) -> Iterator[int]:
    """Add a loop to what `outer_stream` is recording, whose body is what goes to `inner_stream` meanwhile.

    Yields the handle of its condition, which is true at first.
    """
    cuda = bindings()
    condition, body = _add_loop(outer_stream)
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(cuda.cuStreamBeginCaptureToGraph(inner_stream, body, None, None, 0, relaxed))
    try:
        yield condition
    finally:
        checked(cuda.cuStreamEndCapture(inner_stream))


def _with_edges(name: str, cuda_12_suffix: str) -> Callable[..., tuple[Any, ...]]:
    """The form of a function that knows the edges of early launches. CUDA 13 gave it the plain name."""
    return getattr(bindings(), name + cuda_12_suffix * (bindings().CUDA_VERSION < 13000))


def _add_loop(stream: int) -> tuple[int, int]:
    """The handles of its condition and of its empty body."""
    cuda = bindings()
    _, _, graph, last_nodes, edges, count = checked(_with_edges("cuStreamGetCaptureInfo", "_v3")(stream))
    [context] = checked(cuda.cuCtxGetCurrent())
    [condition] = checked(
        cuda.cuGraphConditionalHandleCreate(graph, context, 1, cuda.CU_GRAPH_COND_ASSIGN_DEFAULT)
    )
    loop = cuda.CUgraphNodeParams()
    loop.type = cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    loop.conditional.type = cuda.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    loop.conditional.handle, loop.conditional.size, loop.conditional.ctx = condition, 1, context
    [node] = checked(_with_edges("cuGraphAddNode", "_v2")(graph, last_nodes, edges, count, loop))
    only = cuda.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    checked(_with_edges("cuStreamUpdateCaptureDependencies", "_v2")(stream, [node], None, 1, int(only)))
    return int(condition), int(loop.conditional.phGraph_out[0])
