"""The work log: the attempts that this node has launched, and their results, for as long as history is kept.

It is a folder of segments to which records are appended. Each runner starts a new segment, so a record that a crash
cut short is always the last of its file. A segment is named `NUMBER-GRANT`, where no earlier segment has an attempt
with a higher id than GRANT.

A record is its body's length, a CRC-32 of that length, a CRC-32 of the body, and the body in MessagePack. The length
has a checksum of its own because a damaged length would otherwise look like a record that a crash cut short.
"""

import os
import re
import secrets
import struct
import time
from binascii import crc32
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec import DecodeError, msgpack

from orchestrator.host import descriptors, files
from orchestrator.model.protocol.messages import LogExcerpt, ReadWork, WorkRecord
from orchestrator.model.protocol.work_records import Position

_FOLDER = "work"
_NAME_FILE = "name"
_SEGMENT = re.compile(r"([0-9]+)-([0-9]+)")
_SEGMENT_SIZE = 4 * 2**20
_SEGMENT_AGE = 86400.0
_PAGE_SIZE = 2**16
_LENGTH_SIZE = 4
_HEADER = struct.Struct("!III")
_decoder: msgpack.Decoder[WorkRecord] = msgpack.Decoder(WorkRecord)


class _Segment(NamedTuple):
    number: int
    last_earlier_grant: int
    path: Path


class WorkLog:
    def __init__(self, runner_folder: Path, last_grant: Callable[[], int]) -> None:
        self.retention: float | None = None  # nothing is deleted until a controller has said for how long to keep it
        self._folder = runner_folder / _FOLDER
        self._last_grant = last_grant
        self._descriptor: int | None = None
        self._size = 0
        self._opened_at = 0.0
        self._is_name_synced = False

    def name(self) -> str:
        """Returns a text that changes when the log is lost, or an empty one if there can be no log at present."""
        path = self._folder / _NAME_FILE
        with suppress(OSError):
            if not (path.exists() and path.stat().st_size):  # a power cut may have left it empty
                self._close_segment()  # it has been deleted too
                self._folder.mkdir(mode=0o700, exist_ok=True)
                path.write_text(secrets.token_hex(8))
            return path.read_text(errors="replace")
        return ""

    def append(self, record: WorkRecord, must_sync: bool = False) -> str:
        """Writes a record down. Returns why it could not, or an empty string."""
        data = _encode_record(record)
        try:
            descriptor = self._open_segment()
            if os.write(descriptor, data) < len(data):
                raise OSError(0, "the disk is full")
            self._size += len(data)
            if must_sync:
                self._sync(descriptor)
        except OSError as error:
            self._close_segment()
            return f"cannot write in {self._folder}: {error.strerror}"
        return ""

    def read(self, order: ReadWork) -> LogExcerpt:
        """Returns the next records, starting with the first segment that can have an attempt that is asked for."""
        segments = self._segments()
        if not segments:
            return LogExcerpt([], order.position or Position(0, 0), is_last=True)
        first = segments[0]
        deleted_through = first.last_earlier_grant if first.number > 1 else 0
        before = [segment.number for segment in segments if segment.last_earlier_grant < order.first_id]
        position = order.position or Position(max(before, default=0), 0)
        is_damaged = False
        for segment in segments:
            if segment.number >= position.segment:
                offset = position.offset if segment.number == position.segment else 0
                try:
                    records, end = _read_page(segment.path, offset)
                except (OSError, DecodeError):
                    is_damaged = True
                    continue
                position = Position(segment.number, end)
                if records:
                    return LogExcerpt(records, position, False, deleted_through, is_damaged)
        return LogExcerpt([], position, True, deleted_through, is_damaged)

    def _open_segment(self) -> int:
        if self._descriptor is not None:
            is_current = self._size < _SEGMENT_SIZE and time.monotonic() < self._opened_at + _SEGMENT_AGE
            if is_current:
                return self._descriptor
            self._close_segment()
        self.name()
        segments = self._segments()
        number = segments[-1].number + 1 if segments else 1
        path = self._folder / f"{number}-{self._last_grant()}"
        self._descriptor = descriptors.create_private(str(path))
        self._size = 0
        self._opened_at = time.monotonic()
        self._is_name_synced = False
        self._delete_expired(segments)
        return self._descriptor

    def _close_segment(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _sync(self, descriptor: int) -> None:
        descriptors.sync_data(descriptor)
        if not self._is_name_synced:
            files.sync_folder(self._folder)
            self._is_name_synced = True

    def _delete_expired(self, segments: list[_Segment]) -> None:
        """Deletes the oldest segments, as far as nothing has been written to them within the retention."""
        if self.retention is None:
            return
        with suppress(OSError):
            for segment in segments:
                if segment.path.stat().st_mtime > time.time() - self.retention:
                    return
                segment.path.unlink()

    def _segments(self) -> list[_Segment]:
        with suppress(OSError):
            names = filter(None, map(_SEGMENT.fullmatch, os.listdir(self._folder)))
            return sorted(_Segment(int(name[1]), int(name[2]), self._folder / name[0]) for name in names)
        return []


def _read_page(path: Path, offset: int) -> tuple[list[WorkRecord], int]:
    """Returns some records from an offset, and where they end. Raises OSError, or DecodeError if none is readable."""
    records: list[WorkRecord] = []
    end = offset
    with open(path, "rb") as file:
        file.seek(offset)
        try:
            while end < offset + _PAGE_SIZE and (record := _read_record(file)):
                records.append(record)
                end = file.tell()
        except DecodeError:
            if not records:
                raise
    return records, end


def _encode_record(record: WorkRecord) -> bytes:
    body = msgpack.encode(record)
    return _HEADER.pack(len(body), crc32(len(body).to_bytes(_LENGTH_SIZE)), crc32(body)) + body


def _read_record(file: BinaryIO) -> WorkRecord | None:
    """Returns None at the end of a segment, where a crash may have left part of a record, or zeros."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or (not any(header) and not any(file.read())):
        return None
    length, length_checksum, body_checksum = _HEADER.unpack(header)
    if crc32(header[:_LENGTH_SIZE]) != length_checksum:
        raise DecodeError("a record's length is damaged")
    body = file.read(length)
    if len(body) < length:
        return None
    if crc32(body) != body_checksum:
        raise DecodeError("a record's body is damaged")
    return _decoder.decode(body)
