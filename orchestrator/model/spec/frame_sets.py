"""Sets of frames, or of any whole numbers, in ascending order. They are kept as ranges, and never listed."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace


class Stretch(Struct, frozen=True, array_like=True):
    """`size` frames from `start`: one at each of the offsets, and the same again after every `period`.

    A range has the one offset 0, and its period is its step. Interleaved ranges, such as `1-99x2,1-99x3`, need more.
    """

    start: int
    size: int
    period: int = 1
    offsets: tuple[int, ...] = (0,)

    @staticmethod
    def of(frames: range) -> "Stretch":
        return Stretch(frames.start, len(frames), frames.step if len(frames) > 1 else 1)

    @property
    def is_range(self) -> bool:
        return len(self.offsets) == 1

    @property
    def last(self) -> int:
        return self.frame_at(self.size - 1)

    def frame_at(self, position: int) -> int:
        periods, place = divmod(position, len(self.offsets))
        return self.start + periods * self.period + self.offsets[place]

    def count_below(self, frame: int) -> int:
        periods, offset = divmod(max(frame - self.start, 0), self.period)
        return min(periods * len(self.offsets) + bisect_left(self.offsets, offset), self.size)

    def at_positions(self, positions: range) -> "Stretch":
        width = len(self.offsets)
        start = self.frame_at(positions.start)
        repeats_after = math.lcm(width, positions.step)  # positions
        period = repeats_after // width * self.period
        offsets = tuple(self.frame_at(position) - start for position in positions[: repeats_after // positions.step])
        return Stretch(start, len(positions), period, offsets) if len(positions) > 1 else Stretch(start, 1)

    def ranges(self) -> Iterator[range]:
        """Yields the frames in order, as one range if they make one, and otherwise one by one."""
        if self.is_range:
            yield range(self.start, self.last + 1, self.period)
        else:
            yield from (range(frame, frame + 1) for frame in map(self.frame_at, range(self.size)))


class FrameSet(Struct, frozen=True, dict=True):
    """Frames in ascending order, as stretches. A frame's *position* is how many frames come before it."""

    stretches: tuple[Stretch, ...]

    @staticmethod
    def of(stretches: Iterable[Stretch]) -> "FrameSet":
        """Returns the set of stretches that follow each other. Ranges that carry each other on become one."""
        kept: list[Stretch] = []
        for stretch in stretches:
            if kept and _carries_on(kept[-1], stretch):
                kept[-1] = replace(kept[-1], size=kept[-1].size + stretch.size)
            else:
                kept.append(stretch)
        return FrameSet(tuple(kept))

    @property
    def size(self) -> int:
        return self.first_positions[-1]

    @property
    def first(self) -> int:
        return self.stretches[0].start

    @property
    def last(self) -> int:
        return self.stretches[-1].last

    @property
    def as_range(self) -> range | None:
        """The frames as one range, if they make one."""
        stretch, *others = self.stretches
        return next(stretch.ranges()) if stretch.is_range and not others else None

    @property
    def common_step(self) -> int:
        """The longest step of a range from the first frame that has all the others."""
        starts = (stretch.start + offset - self.first for stretch in self.stretches for offset in stretch.offsets)
        periods = (stretch.period for stretch in self.stretches if stretch.size > len(stretch.offsets))
        return math.gcd(*starts, *periods) or 1

    @cached_property
    def first_positions(self) -> list[int]:
        """The position at which each stretch starts, and then the size of the set."""
        return list(accumulate((stretch.size for stretch in self.stretches), initial=0))

    def __iter__(self) -> Iterator[int]:
        return (frame for frames in self.ranges() for frame in frames)

    def __str__(self) -> str:
        """Returns the frame list, such as `1-5,8,10-20x2`."""
        joined = FrameSet.of(map(Stretch.of, self.ranges()))
        return ",".join(map(_range_text, joined.ranges()))

    def frame_at(self, position: int) -> int:
        at = bisect_right(self.first_positions, position) - 1
        return self.stretches[at].frame_at(position - self.first_positions[at])

    def count_below(self, frame: int) -> int:
        at = max(bisect_right(self.stretches, frame, key=attrgetter("start")) - 1, 0)
        return self.first_positions[at] + self.stretches[at].count_below(frame)

    def position_of(self, frame: int) -> int | None:
        position = self.count_below(frame)
        return position if position < self.size and self.frame_at(position) == frame else None

    def at_positions(self, positions: range) -> "FrameSet":
        return FrameSet.of(self._cut(positions))

    def ranges(self) -> Iterator[range]:
        return (frames for stretch in self.stretches for frames in stretch.ranges())

    def _cut(self, positions: range) -> Iterator[Stretch]:
        while positions:
            at = bisect_right(self.first_positions, positions.start) - 1
            before = self.first_positions[at]
            stop = min(positions.stop, self.first_positions[at + 1])
            within = range(positions.start - before, stop - before, positions.step)
            yield self.stretches[at].at_positions(within)
            positions = positions[len(within) :]


def _carries_on(earlier: Stretch, later: Stretch) -> bool:
    has_same_step = later.size == 1 or later.period == earlier.period
    return earlier.is_range and later.is_range and has_same_step and later.start == earlier.last + earlier.period


def _range_text(frames: range) -> str:
    if len(frames) == 1 or (len(frames) == 2 and frames.step > 1):
        return ",".join(map(str, frames))
    return f"{frames[0]}-{frames[-1]}" + (f"x{frames.step}" if frames.step > 1 else "")
