"""Shows a log as UTF-8 with plain newlines, whatever its encoding. The file itself stays as the task wrote it.

Readers ask for pieces by offset, and those offsets count the converted bytes. So the place of each block's start in
the converted text is remembered, and a file is converted from its start only once.
"""

import bisect
import codecs
import os
import zlib
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.host import files
from orchestrator.model.protocol.log_ends import END_LENGTH, LogEnd
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece, ReadLog

_BLOCK = 2**18
_LOGS_KEPT = 64


class _Mark(NamedTuple):
    """The start of a block."""

    offset: int  # in the converted text
    decoder_state: tuple[bytes, int] | None = None
    owes_return: bool = False  # the text before it ended in a carriage return, which has been held back
    checksum: int = 0  # of the block before it, by which a file that has been written anew is noticed


class LogTexts:
    def __init__(self, state_dir: str) -> None:
        self._state_dir = state_dir
        self._marks: dict[tuple[str, str], list[_Mark]] = {}  # by path and encoding

    def converted(self, order: ReadLog, raw: LogPiece, encoding: str) -> LogPiece:
        """Returns the answer to an order in converted text, given the answer in the file's own bytes."""
        try:
            if order.ends_of:
                pairs = zip(order.ends_of, raw.ends, strict=False)
                ends = [self._end(path, encoding, order.length) if end and end.size else end for path, end in pairs]
                return replace(raw, ends=ends)
            if not raw.size:
                return raw
            return LogPiece(order.id, *self.read(order.path, encoding, order.offset, min(order.length, MAX_LOG_PIECE)))
        except OSError as error:
            return LogPiece(order.id, fault=f"{error.filename}: {error.strerror}")

    def _end(self, path: str, encoding: str, length: int) -> LogEnd:
        size, _ = self.read(path, encoding, 0, 0)
        start = max(size - min(length, END_LENGTH), 0)
        _, data = self.read(path, encoding, start, size - start)
        return LogEnd(start + len(data), data)

    def read(self, path: str, encoding: str, offset: int, length: int) -> tuple[int, bytes]:
        """Returns the size of a log's converted text, and some of that. Raises OSError."""
        path = os.path.join(self._state_dir, path)
        marks = self._known_marks(path, encoding)
        while True:
            last_text, after = _convert(path, encoding, len(marks) - 1, marks[-1])
            if after is None:
                break
            marks.append(after)
        size = marks[-1].offset + len(last_text)
        end = min(offset + length, size)
        pieces = []
        for block in range(bisect.bisect_right(marks, offset, key=lambda mark: mark.offset) - 1, len(marks)):
            start = marks[block].offset
            if start >= end:
                break
            text = last_text if block == len(marks) - 1 else _convert(path, encoding, block, marks[block])[0]
            pieces.append(text[max(offset - start, 0) : end - start])
        return size, b"".join(pieces)

    def _known_marks(self, path: str, encoding: str) -> list[_Mark]:
        marks = self._marks.get((path, encoding), [])
        # The first block and the last whole one stand for all.
        if not marks or not all(_fits(path, block, marks) for block in {1, len(marks) - 1} if 0 < block < len(marks)):
            if len(self._marks) >= _LOGS_KEPT:
                self._marks.clear()
            marks = self._marks[path, encoding] = [_Mark(0)]
        return marks


def _fits(path: str, block: int, marks: list[_Mark]) -> bool:
    _, data = files.read_piece(path, (block - 1) * _BLOCK, _BLOCK)
    return zlib.crc32(data) == marks[block].checksum


def _convert(path: str, encoding: str, block: int, mark: _Mark) -> tuple[bytes, _Mark | None]:
    """Returns the text of one block and, if the block is whole, the mark of the next."""
    _, data = files.read_piece(path, block * _BLOCK, _BLOCK)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if mark.decoder_state:
        decoder.setstate(mark.decoder_state)
    text = "\r" * mark.owes_return + decoder.decode(data)
    if not block:
        text = text.removeprefix("\ufeff")
    converted = text.replace("\r\n", "\n").removesuffix("\r").encode(errors="replace")
    if len(data) < _BLOCK:
        return converted, None
    return converted, _Mark(mark.offset + len(converted), decoder.getstate(), text.endswith("\r"), zlib.crc32(data))
