"""Sets of sub-task numbers as the bits of an integer, so that work on millions of them is done in C."""

from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

Span = tuple[int, int]  # first and last sub-task number, inclusive

# One byte for each member of a sequence. They are the digits 0 and 1, which `int` and `format` turn into bits and back.
Flags = bytes | bytearray
NO = b"0"
YES = b"1"

_FLIP = bytes.maketrans(NO + YES, YES + NO)
_SHORT = 2**14  # bits that cost little to shift


class Numbers(Struct, frozen=True, eq=False, gc=False):
    """The numbers `first + n`, for each bit n that is set. Iterating gives them as spans, lowest first."""

    first: int = 1
    bits: int = 0

    @staticmethod
    def between(first: int, last: int) -> "Numbers":
        return Numbers(first, ones(last - first + 1))

    @staticmethod
    def flagged(flags: Flags, first: int = 1) -> "Numbers":
        start = flags.find(YES)
        stop = flags.rfind(YES) + 1
        if start < 0:
            return Numbers()
        if flags.find(NO, start, stop) < 0:
            return Numbers(first + start, ones(stop - start))
        return Numbers(first + start, int(flags[start:stop][::-1], 2))

    @staticmethod
    def among(numbers: Collection[int]) -> "Numbers":
        first = min(numbers, default=1)
        flags = blank(max(numbers, default=0) - first + 1)
        yes = ord(YES)
        for number in numbers:
            flags[number - first] = yes
        return Numbers.flagged(flags, first)

    @staticmethod
    def union(parts: Iterable["Numbers"]) -> "Numbers":
        """Returns all the numbers of some sets. It joins neighbours in pairs, so as not to copy the whole for each."""
        level = sorted(parts, key=attrgetter("first"))
        while len(level) > 1:
            odd_one = level[-1:] if len(level) % 2 else []
            level = [level[at] | level[at + 1] for at in range(0, len(level) - 1, 2)] + odd_one
        return level[0] if level else Numbers()

    @property
    def last(self) -> int:
        return self.first + self.bits.bit_length() - 1

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __bool__(self) -> bool:
        return self.bits != 0

    def __contains__(self, number: int) -> bool:
        return number >= self.first and bool(self.bits >> (number - self.first) & 1)

    def __iter__(self) -> Iterator[Span]:
        slices = flagged_slices(self._digits())
        return ((self.first + start, self.first + stop - 1) for start, stop in slices)

    def __or__(self, other: "Numbers") -> "Numbers":
        if not self.bits or not other.bits:
            return self if self.bits else other
        first = min(self.first, other.first)
        return Numbers(first, self._bits_from(first) | other._bits_from(first))

    def __and__(self, other: "Numbers") -> "Numbers":
        first = max(self.first, other.first)
        return Numbers(first, self._bits_from(first) & other._bits_from(first))

    def __sub__(self, other: "Numbers") -> "Numbers":
        common = self & other
        return Numbers(self.first, self.bits ^ common._bits_from(self.first))

    def each(self) -> Iterator[int]:
        return (number for first, last in self for number in range(first, last + 1))

    def flags(self, size: int) -> bytes:
        """Returns one flag for each of the numbers from 1 to `size`."""
        return (NO * (self.first - 1) + self._digits()).ljust(size, NO)[:size]

    def cutter(self) -> Callable[[int, int], int]:
        """Returns a function that gives the bits from one number to another, at a cost set only by their count."""
        if self.bits.bit_length() <= _SHORT:
            return lambda low, high: self.bits >> (low - self.first) & ones(high - low + 1)
        packed = pack(self.bits)

        def cut(low: int, high: int) -> int:
            start, shift = divmod(low - self.first, 8)
            return unpack(packed[start : (high - self.first) // 8 + 1]) >> shift & ones(high - low + 1)

        return cut

    def _bits_from(self, first: int) -> int:
        return self.bits << (self.first - first) if first < self.first else self.bits >> (first - self.first)

    def _digits(self) -> bytes:
        return format(self.bits, "b").encode()[::-1]


Part = Span | Numbers  # of a task


def as_numbers(part: Part) -> Numbers:
    return part if isinstance(part, Numbers) else Numbers.between(*part)


def ones(count: int) -> int:
    return (1 << max(count, 0)) - 1


def pack(bits: int) -> bytes:
    return bits.to_bytes(-(-bits.bit_length() // 8), "little")


def unpack(packed: bytes) -> int:
    return int.from_bytes(packed, "little")


def as_flags(bits: int, size: int) -> bytes:
    """Returns `size` flags with the highest bit first. It is the inverse of `int(flags, 2)`."""
    return format(bits, f"0{size}b").encode()


def blank(size: int) -> bytearray:
    return bytearray(NO) * size


def flipped(flags: Flags) -> Flags:
    return flags.translate(_FLIP)


def flagged_slices(flags: Flags, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
    """Yields the start and the stop of each unbroken slice of flags that are set."""
    stop = len(flags) if stop is None else stop
    while (start := flags.find(YES, start, stop)) >= 0:
        end = flags.find(NO, start, stop)
        end = stop if end < 0 else end
        yield start, end
        start = end
