"""Reads frame lists as render managers write them, such as `1001-1010,1020,1030-1050x2`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from orchestrator.model.errors import UserError
from orchestrator.model.spec.frame_sets import FrameSet, Stretch

MAX_FRAME = 10**15 - 1
MAX_ENTRIES = 10_000

_LONGEST_TEXT = 500_000
_MOST_OFFSETS = 1_000  # in all of a list's patterns; an edit compares each with each
_MOST_WORK = 100_000  # frames and pairs of ranges that are looked at one by one, where ranges interleave
_FRAME = "-?[0-9]{1,15}"
_ENTRY = re.compile(
    rf"(?P<start>{_FRAME})(?:(?P<dash> ?- ?)(?P<end>{_FRAME})(?: ?[:xX] ?(?P<step>[0-9]{{1,15}}))?)?(?:[ ,]+|$)"
)
_THOUSANDS = re.compile(r"(?<![0-9])[1-9][0-9]{0,2},000(?![0-9])")
_EXAMPLES = "write it like 1-100, 0-90:10 or 1001-1010,1020,1030-1050x2"


def checked_range(start: int, end: int, step: int) -> range:
    if step < 1:
        raise UserError("a range's step must be at least 1", f"write {start}-{end} for every index")
    if end < start:
        raise UserError(f"the range {start}-{end} runs backwards", f"write {end}-{start}")
    return range(start, end + 1, step)


def parse_entries(text: str) -> list[range]:
    """Returns the entries of a frame list as they are written. Commas or spaces come between them."""
    if len(text) > _LONGEST_TEXT:
        raise _too_many_entries()
    text = " ".join(text.split()).strip(" ,")
    if thousands := _THOUSANDS.search(text):
        raise UserError(f'"{thousands[0]}" would be read as two frames', "write numbers with no thousands separator")
    entries: list[range] = []
    position = 0
    while position < len(text) or not entries:
        match = _ENTRY.match(text, position)
        if not match:
            raise _not_an_entry(text, position)
        start = int(match["start"])
        # Alone, `1 -5` has always been a range. In a list, or after a negative frame, it may well be two frames.
        if match["dash"] == " -" and (match[0] != text or start < 0):
            end = match["end"]
            remedy = f"write {start}-{end} for the range, or {start},-{end} for the two frames"
            raise UserError(f'"{start} -{end}" could be a range or two frames', remedy)
        entries.append(checked_range(start, int(match["end"] or start), int(match["step"] or 1)))
        if len(entries) > MAX_ENTRIES:
            raise _too_many_entries()
        position = match.end()
    return entries


@lru_cache(maxsize=64)
def parse_frames(text: str) -> FrameSet:
    """Returns the frames of a frame list, each of them once and in ascending order."""
    return FrameSet.of(_Union().stretches(parse_entries(text)))


def looks_like_count(text: str) -> bool:
    """Says whether a frame list is one frame that may have been meant as a number of sub-tasks."""
    return re.fullmatch("[1-9][0-9]*", text) is not None and text != "1"


def _not_an_entry(text: str, position: int) -> UserError:
    entry, _, _ = text[position:].partition(",")
    where = "" if entry == text else " in the frame list"
    remedy = _EXAMPLES
    if re.search(r"[*/]|\.[A-Za-z]", entry):
        remedy = 'for files, write sweep: {glob: "data/*.fq"}; for a sheet, write sweep: {file: samples.csv}'
    elif re.search(r"[0-9]\.[0-9]", entry):
        remedy = "use whole frames, or {values: [...]}"
    return UserError(f'"{entry[:80]}"{where} is not a range', remedy)


def _too_many_entries() -> UserError:
    return UserError(f"the frame list has more than {MAX_ENTRIES:,} entries", "write neighbours as ranges")


class _Union:
    """Merges ranges that may overlap, with an effort that is bounded and does not depend on their lengths."""

    def __init__(self) -> None:
        self._work_left = _MOST_WORK
        self._offsets_left = _MOST_OFFSETS

    def stretches(self, entries: list[range]) -> Iterator[Stretch]:
        # Between two neighbouring ends of entries, the same entries apply throughout.
        changes: defaultdict[int, Counter[range]] = defaultdict(Counter)
        for entry in entries:
            step = entry.step if len(entry) > 1 else 1
            grid = range(entry.start % step, MAX_FRAME * 3, step)  # equal for entries with one step that line up
            changes[entry.start][grid] += 1
            changes[entry[-1] + 1][grid] -= 1
        in_force: Counter[range] = Counter()
        for start, stop in pairwise(sorted(changes)):
            in_force += changes[start]
            self._spend(len(in_force))
            cut = (range(start + (grid.start - start) % grid.step, stop, grid.step) for grid in in_force)
            yield from self._merged([frames for frames in cut if frames], stop)

    def _merged(self, ranges: list[range], stop: int) -> Iterator[Stretch]:
        """Merges ranges that all run through one interval, which ends before `stop`."""
        needed: list[range] = []
        for frames in sorted(ranges, key=lambda frames: frames.step):
            self._spend(len(needed))
            if not any(frames.step % finer.step == 0 and frames.start in finer for finer in needed):
                needed.append(frames)
        if len(needed) <= 1:
            yield from map(Stretch.of, needed)
            return
        start = min(frames.start for frames in needed)
        period = math.lcm(*(frames.step for frames in needed))
        first_period = [range(frames.start, min(start + period, stop), frames.step) for frames in needed]
        self._spend(sum(map(len, first_period)))
        offsets = tuple(sorted({frame - start for frames in first_period for frame in frames}))
        pattern = Stretch(start, stop - start, period, offsets)
        size = pattern.count_below(stop)
        if len({after - before for before, after in pairwise((*offsets, period))}) == 1:
            yield Stretch.of(range(start, stop, period // len(offsets)))
        elif size < 4 * len(offsets):  # it hardly repeats
            yield from (Stretch(pattern.frame_at(position), 1) for position in range(size))
        else:
            self._spend(0, offsets=len(offsets))
            yield Stretch(start, size, period, offsets)

    def _spend(self, work: int, offsets: int = 0) -> None:
        self._work_left -= work
        self._offsets_left -= offsets
        if min(self._work_left, self._offsets_left) < 0:
            message = "too many of the frame list's ranges overlap with different steps"
            raise UserError(message, "use fewer steps, or ranges that do not overlap")
