"""Recognises PNG and JPEG images by their first bytes."""

from typing import NamedTuple

_PNG_START = b"\x89PNG\r\n\x1a\n"
_JPEG_START = b"\xff\xd8\xff"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class ImageHeader(NamedTuple):
    media_type: str
    width: int  # 0, like the height, if the bytes end before they say
    height: int


def image_header(start: bytes) -> ImageHeader | None:
    """Describes the image whose file starts with these bytes, or returns None if it is neither PNG nor JPEG."""
    if start.startswith(_PNG_START):
        return ImageHeader("image/png", int.from_bytes(start[16:20]), int.from_bytes(start[20:24]))
    if start.startswith(_JPEG_START):
        frame = _jpeg_frame(start)
        return ImageHeader("image/jpeg", int.from_bytes(frame[7:9]), int.from_bytes(frame[5:7]))
    return None


def _jpeg_frame(data: bytes) -> bytes:
    """Returns the first bytes of the segment that has the dimensions, or none if it is not in the data."""
    offset = 2
    while offset + 1 < len(data) and data[offset] == 0xFF:
        marker = data[offset + 1]
        if marker in _JPEG_FRAME_MARKERS:
            return data[offset : offset + 9]
        is_padding = marker == 0xFF
        offset += 1 if is_padding else 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return b""
