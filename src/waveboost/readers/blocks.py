"""The rows of a CSV or TSV file as columns of text, a block of bytes at a time."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from waveboost.errors import InputError
from waveboost.readers.delimited import DelimitedFile
from waveboost.readers.numerals import byte_range
from waveboost.readers.watch import WatchedFile
from waveboost.structs.streams import Batch, Selection, TableStream, taken, within
from waveboost.utils import log
from waveboost.utils.progress import ProgressBar
from waveboost.utils.threads import submit, thread_count

Result = TypeVar("Result")

BLOCK_BYTES = 4 << 20
COLUMN_BYTES = 16 << 10
"""A wide file's blocks have this much for each column, since each column of a block costs some Python."""
_LONGEST_ROW = 16 << 20
_MOST_THREADS = 8
_LONE_RETURN = re.compile(rb"\r[^\n]")


class _Block(NamedTuple):
    """What the first pass learns of some whole rows."""

    size: int
    rows: int
    """Less the blank ones and the header."""
    has_blanks: bool
    has_gaps: bool
    """Whether a blank row comes before another."""
    is_regular: bool
    """Whether each of its lines is one of those rows."""


class DelimitedRows(TableStream):
    """The trimmed cells below the header, less blank rows. The first whole pass checks and counts them."""

    def __init__(self, table: DelimitedFile, threads: int) -> None:
        self._table, self._file, self.threads = table, WatchedFile(table.path), threads
        self.column_names = [str(position) for position in range(len(table.first.cells))]
        self.types = [pa.string()] * len(self.column_names)
        self._block_bytes = max(BLOCK_BYTES, min(COLUMN_BYTES * len(self.types), 16 * BLOCK_BYTES))
        self._blocks: list[_Block] | None = None
        self._head: Batch | None = None
        """The first rows, which in most files are all."""
        # A quote opens a cell only at its start. The groups are atomic, since before Python 3.11.5 a
        # possessive repeat of any other group loses its place when the group fails.
        edge = re.escape(table.separator.encode()) + rb"\r\n"
        self._closed = re.compile(rb'(?>[^"]++|(?<=[^%b])"|"(?>[^"]++|"")*+")*+' % edge)

    @property
    def num_rows(self) -> int:
        return sum(block.rows for block in self._all_blocks())

    @property
    def has_gaps(self) -> bool:
        """Whether blank rows were left out between others."""
        blocks = self._all_blocks()
        last = max(at for at, block in enumerate(blocks) if block.rows)
        return blocks[last].has_gaps or any(block.has_blanks for block in blocks[:last])

    def head(self) -> Batch:
        """All columns of the first rows, if there are any."""
        if self._head is None:
            everything, blocks = range(len(self.types)), []
            self._head = self.joined(everything, [])
            for number, content in enumerate(self._cut()):
                if len(self._head[0]):
                    return self._head
                self._head, block = self._parse(content, number, everything)
                blocks.append(block)
            self._blocks = blocks
        return self._head

    def read(self, columns: Sequence[int], rows: Selection | None = None) -> Iterator[Batch]:
        if self._blocks is None and rows is None:
            return self._read_first(columns)
        if len((head := self.head())[0]) == self.num_rows:
            own = within(rows, 0, self.num_rows)
            return iter([taken([head[at] for at in columns], own)] if len(own) else [])
        return in_order(self._tasks(columns, rows), self.threads)

    def _all_blocks(self) -> list[_Block]:
        if self._blocks is None:
            deque(self._read_first([0]), maxlen=0)
        assert self._blocks is not None
        return self._blocks

    def _read_first(self, columns: Sequence[int]) -> Iterator[Batch]:
        blocks: list[_Block] = []
        tasks = (partial(self._parse, content, at, columns) for at, content in enumerate(self._cut()))
        with self._file.opened() as stream:
            total = stream.size() if stream.seekable() else None
        with ProgressBar(total, log.verbosity(), "checking byte") as bar:
            for batch, block in in_order(tasks, self.threads):
                blocks.append(block)
                bar.advance(steps=block.size)
                if block.rows:
                    yield batch
        self._blocks = blocks

    def _cut(self) -> Iterator[bytes]:
        """Blocks of whole rows."""
        with self._file.opened() as stream:
            rest, is_first = b"", True
            while more := stream.read(self._block_bytes):
                content = rest + more
                end = self._end_of_rows(content, is_first) if len(more) == self._block_bytes else len(content)
                if len(rest := content[end:]) > _LONGEST_ROW:
                    self._table.check_lines(strict=True)
                    raise InputError(f"{self._table.path} has a row of over {_LONGEST_ROW >> 20} MiB.")
                if end:
                    is_first = False
                    yield content[:end]
            if rest:
                yield rest

    def _end_of_rows(self, content: bytes, is_first: bool) -> int:
        """After the last line break that no quotes enclose, or 0."""
        if is_first and len(content.splitlines()) <= self._table.first.line + 1:
            return 0
        end = len(content) - 1  # A return at the very end may be half of a line break.
        while end := content.rfind(b"\n", 0, end) + 1 or content.rfind(b"\r", 0, end - 1) + 1:
            if content.find(b'"', 0, end) < 0:
                break
            # The byte order mark would hide that a quote is the first thing in its cell.
            rows = content[:end].removeprefix(codecs.BOM_UTF8)
            closed = self._closed.match(rows)
            assert closed is not None
            if closed.end() == len(rows):
                break
            end = max(1, end - len(rows) + closed.end())
        return end

    def _parse(self, content: bytes, number: int, columns: Sequence[int]) -> tuple[Batch, _Block]:
        table, blank_lines = self._table, []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            blank_lines.append(row)
            return "error" if row.text.strip(f" \t{table.separator}") else "skip"

        everything = range(len(self.types))
        cells = self._cells(content, everything, 0 if number else table.first.line - 1, skip_if_blank)
        # An unclosed quote swallows the lines after it.
        if b'"' in content and any(map(_has_line_breaks, cells)) and not table.has_sound_quotes(content):
            table.check_lines(strict=True)
        filled, header = _filled_rows(cells), table.has_header and not number
        count = int(np.count_nonzero(filled))
        has_blanks = count < len(filled)
        is_regular = number > 0 and not (has_blanks or blank_lines) and _count_lines(content) == count
        batch = [(cells[at].filter(filled) if has_blanks else cells[at])[header:] for at in columns]
        has_gaps = not filled[:count].all()
        return batch, _Block(len(content), max(count - header, 0), has_blanks, has_gaps, is_regular)

    def _tasks(self, columns: Sequence[int], rows: Selection | None) -> Iterator[Callable[[], Batch]]:
        start = unread = 0
        with self._file.opened() as stream:
            for number, block in enumerate(self._all_blocks()):
                own, start = within(rows, start, start + block.rows), start + block.rows
                if not len(own):
                    unread += block.size
                    continue
                _skip(stream, unread)
                unread = 0
                yield partial(self._parse_again, stream.read(block.size), number, columns, own)

    def _parse_again(self, content: bytes, number: int, columns: Sequence[int], rows: Selection) -> Batch:
        block = self._all_blocks()[number]
        if not block.is_regular:
            return taken(self._parse(content, number, columns)[0], rows)
        if 4 * len(rows) > block.rows:
            return taken(self._cells(content, columns), rows)
        bounds = np.append(0, _line_ends(content) + 1)
        spans = zip(bounds[:-1][rows].tolist(), bounds[1:][rows].tolist(), strict=True)
        return self._cells(b"".join([content[start:stop] for start, stop in spans]), columns)

    def _cells(
        self,
        content: bytes,
        columns: Sequence[int],
        title_lines: int = 0,
        on_invalid_row: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
    ) -> Batch:
        names = [self.column_names[at] for at in columns]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    column_names=self.column_names,
                    skip_rows=title_lines,
                    block_size=len(content) + 1,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._table.separator,
                    newlines_in_values=b'"' in content,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=not content.isascii(),
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=names,
                ),
            )
        except pa.ArrowInvalid as error:
            self._table.check_lines(strict=False)
            raise InputError(f"{self._table.path} cannot be read: {error}") from None
        return [_trimmed(column) for column in table.columns]


def in_order(tasks: Iterable[Callable[[], Result]], num_threads: int) -> Iterator[Result]:
    """The results of tasks that threads run a few ahead."""
    threads = min(thread_count(num_threads), _MOST_THREADS)
    if threads == 1:
        yield from (task() for task in tasks)
        return
    running: deque[Future[Result]] = deque()
    for task in tasks:
        running.append(submit("waveboost-reader", threads, task))
        if len(running) > threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _skip(stream: pa.NativeFile, size: int) -> None:
    if stream.seekable():
        stream.seek(size, 1)
        return
    for done in range(0, size, BLOCK_BYTES):
        stream.read(min(BLOCK_BYTES, size - done))


def _count_lines(content: bytes) -> int | None:
    """None unless each ends with a line feed."""
    is_odd = not content.endswith(b"\n") or (b"\r" in content and _LONE_RETURN.search(content))
    return None if is_odd else int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))


def _line_ends(content: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    lowest, highest = byte_range(cells)
    return cells if lowest > ord(" ") and highest <= ord("~") else pc.utf8_trim_whitespace(cells)


def _has_line_breaks(cells: pa.ChunkedArray) -> bool:
    return byte_range(cells)[0] <= ord("\r") and bool(
        pc.any(pc.match_substring_regex(cells, "[\r\n]")).as_py()
    )


def _filled_rows(columns: Batch) -> np.ndarray:
    filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        filled |= pc.binary_length(cells).to_numpy() > 0
        if filled.all():
            break
    return filled
