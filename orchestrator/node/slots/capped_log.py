"""A log that keeps only the start and the end of a stream, for the Cluster's maxLogSize, or has secrets masked.

Readers follow a log by offset, so the file only ever grows. The start is written as it comes. The end is held in
memory, and is added when the attempt ends. Until then the latest output is shown over the last bytes of the start,
for `logs --tail` and in case the slot is killed.
"""

import math
import os
import time
from contextlib import suppress

from orchestrator.host import descriptors
from orchestrator.model.values import format_size
from orchestrator.node.slots.masking import Masker

_NO_LIMIT = 2**62
_LONGEST_END = 4 * 2**20
_LONGEST_PREVIEW = 2**15
_PREVIEW_INTERVAL = 1.0
_PREVIEW_NOTE = b"\n[orchestrator: some output is not shown here while the attempt runs; the latest follows]\n"
_ROOM_FOR_NOTES = 256
_PIPE_PIECE = 2**16
_MOST_PIECES_IN_A_PIPE = 17  # a task may enlarge its pipe to 1 MiB


class CappedLog:
    """Copies from a pipe to a log. It takes all that the task writes, even if the log cannot be written."""

    def __init__(self, log: int, limit: int | None, masker: Masker | None = None) -> None:
        limit = _NO_LIMIT if limit is None else limit
        self.source, self.sink = descriptors.output_pipe()
        self.preview_at = math.inf
        self._log = log
        self._limit = limit
        self._masker = masker
        self._start_size = limit - min(limit // 2, _LONGEST_END)
        self._end_size = limit - self._start_size
        self._received = self._size = 0
        self._covered = b""  # the last bytes of the start, while the latest output is shown in their place
        self._end = bytearray()

    def drain(self) -> None:
        """Takes what is in the pipe. A task that never stops writing does not keep the caller here."""
        with suppress(BlockingIOError):
            for _ in range(_MOST_PIECES_IN_A_PIPE):
                data = descriptors.read_now(self.source, _PIPE_PIECE)
                self._take(self._masker.feed(data) if self._masker else data)  # before a cut can split a secret

    def show_latest(self) -> None:
        """Shows the latest output in place of the last bytes of the start."""
        self.preview_at = math.inf
        size = min(self._start_size // 2, _LONGEST_PREVIEW)
        if (room := size - len(_PREVIEW_NOTE)) > 0:
            with suppress(OSError):
                self._covered = self._covered or descriptors.read_at(self._log, size, self._start_size - size)
                self._write(_PREVIEW_NOTE + (self._covered + self._end[-room:])[-room:], self._start_size - size)

    def finish(self) -> None:
        """Completes the log, once the attempt's processes are gone."""
        try:
            self.drain()
            if self._masker:
                self._take(self._masker.finish())
            self._write(self._covered, self._start_size - len(self._covered))
            if self._received > self._start_size + self._end_size:
                end = _from_a_line_start(self._end[len(self._end) - self._kept_of_end() :])
                left_out = self._received - self._start_size - len(end)
                self._append(f"[orchestrator: {left_out:,} bytes were left out here]\n".encode() + end)
            else:
                self._append(self._end)
        finally:
            os.close(self.source)
            os.close(self.sink)

    def _take(self, data: bytes) -> None:
        before = self._received
        self._received += len(data)
        if before < self._start_size:
            start = data[: self._start_size - before]
            if (written := self._append(start)) < len(start):  # the disk is full, so the start ends here
                self._start_size = before + written
                start = start[:written]
            data = data[len(start) :]
        if data:
            self._end += data
            del self._end[: max(len(self._end) - self._end_size, 0)]
            self.preview_at = min(self.preview_at, time.monotonic() + _PREVIEW_INTERVAL)
        if before <= self._start_size + self._end_size < self._received:
            is_at_limit = self._start_size + self._end_size == self._limit
            cause = f"the maxLogSize of {format_size(self._limit)}" if is_at_limit else "the end of its disk's space"
            note = f"this log reached {cause}"
            self._append(f"\n[orchestrator: {note}; its end is added when the attempt ends]\n".encode())

    def _kept_of_end(self) -> int:
        """Returns how much of the end to keep. The notes count towards the limit, unless they would take most of it."""
        return self._end_size - _ROOM_FOR_NOTES if self._end_size >= 2 * _ROOM_FOR_NOTES else self._end_size

    def _append(self, data: bytes | bytearray) -> int:
        written = self._write(data, self._size)
        self._size += written
        return written

    def _write(self, data: bytes | bytearray, offset: int) -> int:
        """Writes to the log, and returns how many bytes the disk took."""
        with suppress(OSError):
            return descriptors.write_at(self._log, data, offset)
        return 0


def _from_a_line_start(end: bytearray) -> bytearray:
    """Drops the broken line at the front, if it is short."""
    return end[end.find(b"\n", 0, min(len(end) // 2, 1024)) + 1 :]
