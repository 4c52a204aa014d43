"""A loop inside a CUDA graph, which the GPU repeats without the host: a conditional node. CuPy has none."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, byref, c_int, c_size_t, c_uint64, c_void_p

from waveboost.backends.cuda.runtime import driver, libraries

_CONDITIONAL_NODE, _WHILE = 13, 1
_RESET_AT_EACH_LAUNCH = _REPLACE_DEPENDENCIES = 1
_RELAXED_CAPTURE = 2


class _Node(Structure):
    """CUgraphNodeParams, with the conditional member of its union."""

    _fields_ = (
        ("kind", c_int),
        ("reserved", c_int * 3),
        ("condition", c_uint64),
        ("conditional_kind", c_int),
        ("body_count", c_int),
        ("bodies", POINTER(c_void_p)),
        ("context", c_void_p),
        ("padding", c_uint64 * 26),
    )


def is_available() -> bool:
    """The driver runs the loop, and NVRTC compiles its condition. Either may be the older."""
    nvrtc_version = libraries.find_libraries().nvrtc_version or (0, 0)
    return driver.is_at_least((12, 4)) and nvrtc_version >= (12, 3)


@contextmanager
def recording(outer_stream: int, inner_stream: int) -> Iterator[int]:
    """Adds a loop to what `outer_stream` is recording, whose body is what goes to `inner_stream` meanwhile.

    Yields the handle of its condition, which is true at first.
    """
    outer, inner = c_void_p(outer_stream), c_void_p(inner_stream)
    condition, body = _add_loop(outer)
    driver.call("cuStreamBeginCaptureToGraph", inner, body, None, None, c_size_t(0), _RELAXED_CAPTURE)
    try:
        yield condition
    finally:
        driver.call("cuStreamEndCapture", inner, byref(body))


def _add_loop(stream: c_void_p) -> tuple[int, c_void_p]:
    """Its condition, and its empty body."""
    graph, context, last_nodes, edges, added = (c_void_p() for _ in range(5))
    count, condition = c_size_t(), c_uint64()
    found = byref(graph), byref(last_nodes), byref(edges), byref(count)
    driver.call("cuStreamGetCaptureInfo_v3", stream, byref(c_int()), None, *found)
    driver.call("cuCtxGetCurrent", byref(context))
    driver.call("cuGraphConditionalHandleCreate", byref(condition), graph, context, 1, _RESET_AT_EACH_LAUNCH)
    node = _Node(_CONDITIONAL_NODE, (), condition, _WHILE, 1, None, context)
    driver.call("cuGraphAddNode_v2", byref(added), graph, last_nodes, edges, count, byref(node))
    following = byref(added), None, c_size_t(1), _REPLACE_DEPENDENCIES
    driver.call("cuStreamUpdateCaptureDependencies_v2", stream, *following)
    return condition.value, c_void_p(node.bodies[0])
