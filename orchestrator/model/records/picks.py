"""Some of a sweep's positions, however scattered, as a sequence of their own."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from orchestrator.model.number_sets import NO, YES, Flags, as_flags, blank, flagged_slices

_BLOCK = 4096  # positions; this is part of the stored format
# A flag added to twice the flag of its pick is one of these four codes.
_DROPPED = b"\x90\x91"
_KEPT = b"\x92\x93"
_TO_FLAGS = bytes.maketrans(_KEPT, NO + YES)


def packed_picks(flags: Flags) -> bytes:
    """Returns the flagged positions, in the form that is stored."""
    size = -(-len(flags) // _BLOCK) * _BLOCK
    return zlib.compress(int(flags.ljust(size, NO), 2).to_bytes(size // 8), 1)


class Picks:
    """The picked positions of a sweep. A position's *rank* is how many picked positions come before it."""

    def __init__(self, packed: bytes, size: int) -> None:
        data = zlib.decompress(packed)
        width = _BLOCK // 8
        self._size = size
        self._blocks = [int.from_bytes(data[at : at + width]) for at in range(0, len(data), width)]
        self._ranks = list(accumulate(map(int.bit_count, self._blocks), initial=0))  # at the start of each block
        self.count = self._ranks[-1]

    def position(self, rank: int) -> int:
        at = bisect_right(self._ranks, rank) - 1
        return at * _BLOCK + _offsets(self._blocks[at])[rank - self._ranks[at]]

    def rank(self, position: int) -> int | None:
        """Returns a position's place among the picked ones, or None if it is not picked."""
        at, offset = divmod(position, _BLOCK)
        up_to_it = self._blocks[at] >> (_BLOCK - 1 - offset)
        return self._ranks[at] + up_to_it.bit_count() - 1 if up_to_it & 1 else None

    def spans(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """Yields the first and last position of each unbroken span of picks between two ranks."""
        start = self.position(first)
        stop = self.position(last) + 1
        for at in range(start // _BLOCK, -(-stop // _BLOCK)):
            base = at * _BLOCK
            for low, high in flagged_slices(_digits(self._blocks[at]), max(start - base, 0), stop - base):
                yield base + low, base + min(high, _BLOCK) - 1

    def squeeze(self, flags: Flags) -> Flags:
        """Turns a flag for each position into one for each rank."""
        pieces: list[Flags] = []
        for at, block in enumerate(self._blocks):
            piece = flags[at * _BLOCK : (at + 1) * _BLOCK]
            count = self._ranks[at + 1] - self._ranks[at]
            if count and NO in piece and YES in piece:
                pieces.append(_squeezed(block, bytes(piece.ljust(_BLOCK, NO))))
            else:
                pieces.append(piece[:1] * count)
        return b"".join(pieces)

    def spread(self, flags: Flags) -> Flags:
        """Turns a flag for each rank into one for each position."""
        whole = blank(len(self._blocks) * _BLOCK)
        for at, block in enumerate(self._blocks):
            piece = flags[self._ranks[at] : self._ranks[at + 1]]
            if YES in piece:
                whole[at * _BLOCK : (at + 1) * _BLOCK] = _spread(block, bytes(piece)) if NO in piece else _digits(block)
        del whole[self._size :]
        return whole


# Picks and flags that come from ranges and matrices repeat themselves, so these caches mostly hit.


@lru_cache(maxsize=256)
def _digits(block: int) -> bytes:
    return as_flags(block, _BLOCK)


@lru_cache(maxsize=16)
def _offsets(block: int) -> list[int]:
    return [offset for start, stop in flagged_slices(_digits(block)) for offset in range(start, stop)]


@lru_cache(maxsize=256)
def _squeezed(block: int, flags: bytes) -> bytes:
    codes = 2 * int.from_bytes(_digits(block)) + int.from_bytes(flags)
    return codes.to_bytes(_BLOCK).translate(_TO_FLAGS, _DROPPED)


@lru_cache(maxsize=256)
def _spread(block: int, flags: bytes) -> bytes:
    return _digits(block).replace(YES, b"%c") % tuple(flags)
