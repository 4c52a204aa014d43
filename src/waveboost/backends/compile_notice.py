"""Telling the user why a first run is slow."""

import threading

from waveboost.utils import log

_announced: set[str] = set()
_lock = threading.Lock()


def announce_compiling(device: str) -> None:
    """Log that kernels are being compiled, once in a process for each kind of device."""
    with _lock:
        is_first = device not in _announced
        _announced.add(device)
    if is_first:
        log.info(f"Compiling kernels for the {device}. They are cached, so later runs start at once.")
