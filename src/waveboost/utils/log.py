"""Where waveboost's messages go, and which of them are shown."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from waveboost.utils import progress


@dataclass
class _Output:
    """The functions that messages go to, and the verbosity."""

    info: Callable[[str], Any] = print
    warning: Callable[[str], Any] = print
    verbosity: int = 1


class Record(NamedTuple):
    """A warning that was given. With a category it is one of Python's, and otherwise one of the log."""

    message: str
    category: type[Warning] | None = None

    def repeat(self) -> None:
        if self.category is None:
            warning(self.message)
        else:
            warn_user(self.message, self.category)


_output = _Output()
_records: ContextVar[list[Record] | None] = ContextVar("recorded warnings", default=None)
_warning_count = ContextVar("warning count", default=0)


def register_logger(
    logger: Any, info_method_name: str = "info", warning_method_name: str = "warning"
) -> None:
    """Send messages to two methods of `logger` instead of standard output."""
    for name in (info_method_name, warning_method_name):
        if not callable(getattr(logger, name, None)):
            raise TypeError(f"The logger has no method named {name!r}.")
    _output.info = getattr(logger, info_method_name)
    _output.warning = getattr(logger, warning_method_name)


def set_verbosity(verbosity: int) -> None:
    """Show warnings from 0, and information from 1. The latest training run sets this."""
    _output.verbosity = verbosity


def verbosity() -> int:
    return _output.verbosity


def _write(method: Callable[[str], Any], message: str) -> None:
    with progress.hidden():
        method(message)


@contextmanager
def recorded_warnings() -> Iterator[list[Record]]:
    """The warnings that this thread gives in the block. They are still shown."""
    records: list[Record] = []
    token = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(token)


def warning_count() -> int:
    """How often this thread has had cause to warn, at any verbosity."""
    return _warning_count.get()


def _record(record: Record) -> None:
    if (records := _records.get()) is not None:
        records.append(record)


def info(message: str) -> None:
    if _output.verbosity > 0:
        _write(_output.info, f"[waveboost] [Info] {message}")


def warning(message: str) -> None:
    _warning_count.set(warning_count() + 1)
    if _output.verbosity >= 0:
        _record(Record(message))
        _write(_output.warning, f"[waveboost] [Warning] {message}")


def result(message: str) -> None:
    """Output that the user asked for by name, such as a callback's. It is shown at any verbosity."""
    _write(_output.info, message)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """A likely mistake in the user's program: a Python warning at their line, at any verbosity."""
    _warning_count.set(warning_count() + 1)
    _record(Record(message, category))
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("waveboost."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
