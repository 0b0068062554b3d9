"""Reads an attempt's output from disk, a piece at a time."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from orchestrator.model import layout
from orchestrator.model.records import Attempt

_CHUNK = 2**16


def log_path(state_dir: Path, attempt: Attempt, stream: str) -> Path:
    """The task's own file, if it named one for this stream."""
    return state_dir / attempt.files.get(stream, layout.log_file(attempt.job_id, attempt.id, stream))


def size_of(path: Path) -> int:
    """0 for a stream that stayed empty, or went to something like /dev/null."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def read_from(path: Path, offset: int) -> Iterator[bytes]:
    if (left := size_of(path) - offset) > 0:
        with path.open("rb") as file:
            file.seek(offset)
            while left > 0 and (chunk := file.read(min(left, _CHUNK))):
                left -= len(chunk)
                yield chunk


def tail_offset(path: Path, lines: int, within: int | None = None) -> int:
    """Where the last `lines` lines start, looking back at most `within` bytes."""
    size = size_of(path)
    if not size or not lines:
        return size
    floor = 0 if within is None else max(size - within, 0)
    end = size - 1  # a newline at the very end closes the last line
    with path.open("rb") as file:
        while end > floor:
            start = max(end - _CHUNK, floor)
            chunk, position = os.pread(file.fileno(), end - start, start), end - start
            while (position := chunk.rfind(b"\n", 0, position)) >= 0:
                lines -= 1
                if not lines:
                    return start + position + 1
            end = start
    return floor


def last_lines(state_dir: Path, attempt: Attempt, lines: int) -> list[str]:
    """The end of standard error or, if that is empty, of standard output."""
    for stream in ("stderr", "stdout"):
        path = log_path(state_dir, attempt, stream)
        text = b"".join(read_from(path, tail_offset(path, lines, within=4096))).decode(errors="replace")
        if text.strip():
            return text.splitlines()[-lines:]
    return []
