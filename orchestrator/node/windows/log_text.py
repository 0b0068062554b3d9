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


class _Checkpoint(NamedTuple):
    """What is needed to convert a log from the start of one of its blocks."""

    offset: int  # in the converted text
    decoder_state: tuple[bytes, int] | None = None
    has_pending_return: bool = False  # the text before it ended in a carriage return, which was held back
    checksum: int = 0  # of the block before it, by which a file that has been written anew is noticed


class LogTexts:
    def __init__(self, state_dir: str) -> None:
        self._state_dir = state_dir
        self._checkpoints: dict[tuple[str, str], list[_Checkpoint]] = {}  # by path and encoding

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
        checkpoints = self._known_checkpoints(path, encoding)
        while True:
            last_text, after = _convert(path, encoding, len(checkpoints) - 1, checkpoints[-1])
            if after is None:
                break
            checkpoints.append(after)
        size = checkpoints[-1].offset + len(last_text)
        end = min(offset + length, size)
        pieces = []
        first_block = bisect.bisect_right(checkpoints, offset, key=lambda checkpoint: checkpoint.offset) - 1
        for block in range(first_block, len(checkpoints)):
            start = checkpoints[block].offset
            if start >= end:
                break
            text = last_text
            if block < len(checkpoints) - 1:
                text, _ = _convert(path, encoding, block, checkpoints[block])
            pieces.append(text[max(offset - start, 0) : end - start])
        return size, b"".join(pieces)

    def _known_checkpoints(self, path: str, encoding: str) -> list[_Checkpoint]:
        checkpoints = self._checkpoints.get((path, encoding), [])
        # The first block and the last whole one stand for all.
        samples = [block for block in {1, len(checkpoints) - 1} if 0 < block < len(checkpoints)]
        if not checkpoints or not all(_fits(path, block, checkpoints) for block in samples):
            if len(self._checkpoints) >= _LOGS_KEPT:
                self._checkpoints.clear()
            checkpoints = self._checkpoints[path, encoding] = [_Checkpoint(0)]
        return checkpoints


def _fits(path: str, block: int, checkpoints: list[_Checkpoint]) -> bool:
    _, data = files.read_piece(path, (block - 1) * _BLOCK, _BLOCK)
    return zlib.crc32(data) == checkpoints[block].checksum


def _convert(path: str, encoding: str, block: int, checkpoint: _Checkpoint) -> tuple[bytes, _Checkpoint | None]:
    """Returns the text of one block and, if the block is whole, the checkpoint of the next."""
    _, data = files.read_piece(path, block * _BLOCK, _BLOCK)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if checkpoint.decoder_state:
        decoder.setstate(checkpoint.decoder_state)
    text = ("\r" if checkpoint.has_pending_return else "") + decoder.decode(data)
    if not block:
        text = text.removeprefix("\ufeff")
    converted = text.replace("\r\n", "\n").removesuffix("\r").encode(errors="replace")
    if len(data) < _BLOCK:
        return converted, None
    next_offset = checkpoint.offset + len(converted)
    return converted, _Checkpoint(next_offset, decoder.getstate(), text.endswith("\r"), zlib.crc32(data))
