"""Reads a message in Dask's wire format without Dask's decoder, which would run the pickles in it."""

import struct
from collections.abc import Awaitable, Callable

from msgspec import DecodeError, msgpack

_NUMBER = struct.Struct("Q")
_TWO_NUMBERS = struct.Struct("QQ")
_LARGEST = 2**29 + 2**20  # the largest request that a node's socket takes, in its packet
_PIECE = 2**20
_NOT_PLAIN = "a node sends only plain data"


async def read_plain_message(read_exactly: Callable[[int], Awaitable[bytes]]) -> object:
    """Returns the next message as plain data. Raises ValueError for any other, after which the stream is of no use.

    A message is its size, its number of frames, each frame's size, and the frames. The first frame is MessagePack,
    and any others hold serialized objects.
    """
    (total,) = _NUMBER.unpack(await read_exactly(_NUMBER.size))
    frames, size = _TWO_NUMBERS.unpack(await read_exactly(_TWO_NUMBERS.size))
    if frames != 1 or total != size + _TWO_NUMBERS.size or size > _LARGEST:
        raise ValueError(_NOT_PLAIN)
    pieces = [await read_exactly(min(_PIECE, size - start)) for start in range(0, size, _PIECE)]
    try:
        return msgpack.decode(b"".join(pieces))
    except (DecodeError, ValueError, TypeError, RecursionError):
        raise ValueError(_NOT_PLAIN) from None
