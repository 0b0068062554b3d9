"""Reads an attempt's output a piece at a time, from wherever it is kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from orchestrator.model import layout
from orchestrator.model.errors import LogGone
from orchestrator.model.protocol.log_ends import END_LENGTH
from orchestrator.model.protocol.messages import MAX_LOG_PIECE
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.secrets import has_secrets
from orchestrator.store.reader import Reader

# From an attempt, a stream, an offset and a length, to the stream's size and those bytes.
ReadPiece = Callable[[Attempt, str, int, int], tuple[int, bytes]]
_Stream = Literal["stdout", "stderr"]


def log_path(attempt: Attempt, stream: str) -> str:
    """Returns the task's own file for the stream, or a path within the state folder of the attempt's node."""
    return attempt.files.get(stream) or layout.log_file(attempt.logged_under or attempt.job_id, attempt.id, stream)


@dataclass(frozen=True)
class Log:
    read_piece: ReadPiece
    attempt: Attempt
    stream: str

    def size(self) -> int:
        """Returns the log's size, which is 0 if the stream is empty or went to something like /dev/null."""
        size, _ = self._read(0, 0)
        return size

    def read_from(self, offset: int) -> Iterator[bytes]:
        """Yields the log from the offset, as far as it went when reading began."""
        end, piece = self._read(offset, MAX_LOG_PIECE)
        while piece:
            yield piece
            offset += len(piece)
            if offset >= end:
                return
            _, piece = self._read(offset, min(end - offset, MAX_LOG_PIECE))

    def tail_offset(self, lines: int, within: int | None = None) -> int:
        """Returns where the last `lines` lines start, looking back at most `within` bytes."""
        size = self.size()
        if not size or not lines:
            return size
        floor = 0 if within is None else max(size - within, 0)
        end = size - 1  # a newline at the very end closes the last line
        step = END_LENGTH - 1  # mostly enough, and it may have been fetched already
        while end > floor:
            start = max(end - step, floor)
            step = MAX_LOG_PIECE
            _, piece = self._read(start, end - start)
            position = end - start
            while (position := piece.rfind(b"\n", 0, position)) >= 0:
                lines -= 1
                if not lines:
                    return start + position + 1
            end = start
        return floor

    def _read(self, offset: int, length: int) -> tuple[int, bytes]:
        return self.read_piece(self.attempt, self.stream, offset, length)


def quotable_streams(reader: Reader, attempt: Attempt, task_name: str) -> list[_Stream]:
    """Returns the streams that a report of a failure may quote, the most telling first.

    A task's own file may hold a secret that is not masked. If the revision has been purged, it may have had one.
    """
    streams: list[_Stream] = ["stderr", "stdout"]
    if attempt.files and attempt.job_revision:  # the first release had neither revisions nor secrets
        revised = reader.revised_manifest(attempt.job_id, attempt.job_revision, False)
        if revised is None or has_secrets(revised.document["spec"], task_name):
            return list(takewhile(lambda stream: stream not in attempt.files, streams))
    return streams


def last_lines(read_piece: ReadPiece, attempt: Attempt, streams: list[_Stream], lines: int) -> tuple[str, list[str]]:
    """Returns the name and last lines of the first stream that has any. Given none, it uses the masked last line."""
    for stream in streams:
        log = Log(read_piece, attempt, stream)
        try:
            text = b"".join(log.read_from(log.tail_offset(lines, within=4096))).decode(errors="replace")
        except LogGone:
            continue
        if text.strip():
            return stream, text.splitlines()[-lines:]
    return "stderr", [attempt.last_line] if attempt.last_line and not streams else []
