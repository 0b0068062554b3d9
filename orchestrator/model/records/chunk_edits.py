"""What an edit of a frame list does to its chunks: where they now start, and which of them have other frames."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from orchestrator.model.number_sets import NO, YES, Flags, Numbers, as_flags, blank
from orchestrator.model.records.jobs import TaskRecord
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.overlaps import covered
from orchestrator.model.spec.frame_sets import FrameSet
from orchestrator.model.spec.specs import JobSpec, TaskSpec
from orchestrator.model.spec.sweeps import FrameSweep, chunk_size_of

_MOST_RESTARTS = 100
_MOST_COMPARISONS = 20_000


class KnownTask(Protocol):
    """A task that a job has or had, in the store or in memory."""

    @property
    def record(self) -> TaskRecord: ...

    @property
    def numbering(self) -> Numbering: ...


def with_kept_chunks(spec: JobSpec, known: Iterable[KnownTask]) -> JobSpec:
    """Returns a spec whose chunks start where they did before, so that frames added at the head shift none of them.

    Tasks that `each` links are given the same chunks.
    """
    chunked = [task for task in spec.tasks if chunk_size_of(task.sweep)]
    if not chunked:
        return spec
    earlier_sweeps = {task.record.name: sweep for task in known if (sweep := task.numbering.chunked_sweep)}
    sweeps: dict[str, FrameSweep] = {}
    for task in chunked:
        earlier = earlier_sweeps.get(task.name)
        if task.name not in sweeps and earlier and earlier.chunk == chunk_size_of(task.sweep):
            assert isinstance(task.sweep, FrameSweep)
            sweeps |= dict.fromkeys(_linked(task, chunked), cut_like(task.sweep, earlier))
    return replace(spec, tasks=[replace(task, sweep=sweeps.get(task.name, task.sweep)) for task in spec.tasks])


def _linked(task: TaskSpec, tasks: list[TaskSpec]) -> set[str]:
    """Returns the names of a task and of those that `each` links to it, however indirectly."""
    links = [{one.name, *one.follows} for one in tasks if one.follows]
    names = {task.name}
    while reached := [link for link in links if link & names and not link <= names]:
        names.update(*reached)
    return names


def cut_like(sweep: FrameSweep, earlier: FrameSweep) -> FrameSweep:
    """Returns a sweep in which a chunk starts at each frame at which an earlier one did, unless that takes too many."""
    if sweep.frames == earlier.frames:
        return earlier
    starts = covered(FrameSweep(sweep.frames), [earlier])
    restarts: list[int] = []
    position = 0
    while len(restarts) <= _MOST_RESTARTS:
        out_of_step = starts[position:]
        out_of_step[:: sweep.chunk] = NO * len(range(0, len(out_of_step), sweep.chunk))
        distance = out_of_step.find(YES)
        if distance < 0:
            return replace(sweep, restarts=tuple(restarts))
        position += distance
        restarts.append(position)
    return replace(sweep, restarts=())


class ChangedChunks(NamedTuple):
    """Sub-tasks that have other frames than they were last given."""

    changed: Numbers
    with_new_frames: Numbers  # some of those


def changed_chunks(before: Numbering, after: Numbering, numbers: Numbers) -> ChangedChunks:
    """Finds those of some sub-tasks to which an edit gives other frames. In doubt, a chunk has a new frame."""
    sweep = after.chunk_history[-1]
    matching = after.matching(sweep)
    unjudged = bytearray(matching.positions(numbers.flags(after.size)))
    comparison = _Comparison(sweep, bytes(unjudged))
    # One that had been removed is judged by the last sweep that had it.
    for earlier in reversed(before.chunk_history or after.chunk_history[:-1]):
        had = int(covered(sweep, [earlier]), 2)
        left = int(unjudged, 2)
        comparison.compare(earlier, as_flags(left & had, sweep.size))
        unjudged[:] = as_flags(left & ~had, sweep.size)
    with_new_frames = Numbers.flagged(matching.numbers(comparison.may_have_new_frames))
    return ChangedChunks(Numbers.flagged(matching.numbers(comparison.has_fewer)) | with_new_frames, with_new_frames)


class _Comparison:
    """Compares a sweep's chunks with earlier ones by halving, so that long stretches of equal chunks cost little."""

    def __init__(self, sweep: FrameSweep, positions: Flags) -> None:
        self._sweep = sweep
        self._comparisons_left = _MOST_COMPARISONS
        self.may_have_new_frames = bytearray(positions)
        self.has_fewer = blank(sweep.size)

    def compare(self, earlier: FrameSweep, positions: Flags) -> None:
        """Judges the chunks at the flagged positions. One of the earlier sweep's must start where each does."""
        everything = range(self._sweep.size)
        if max(self._sweep.chunk, earlier.chunk) <= 1:  # each is just its first frame
            self._clear(everything, positions)
            return
        pending = [everything]
        while pending and self._comparisons_left:
            span = pending.pop()
            first = positions.find(YES, span.start, span.stop)
            if first < 0:
                continue
            self._comparisons_left -= 1
            last = positions.rfind(YES, span.start, span.stop)
            now = range(first, last + 1)
            then = range(self._position_in(earlier, first), self._position_in(earlier, last) + 1)
            frames = self._sweep.frames_of(now)
            earlier_frames = earlier.frames_of(then)
            if frames == earlier_frames and self._sweep.indexes.at_positions(now) == earlier.indexes.at_positions(then):
                self._clear(now, positions)
            elif first < last:
                pending += [now[len(now) // 2 :], now[: len(now) // 2]]
            elif _is_within(frames, earlier_frames):
                self._clear(now, positions)
                self.has_fewer[first : first + 1] = YES if frames.size < earlier_frames.size else NO

    def _position_in(self, earlier: FrameSweep, position: int) -> int:
        return earlier.indexes.count_below(self._sweep.item_at(position))

    def _clear(self, span: range, positions: Flags) -> None:
        """Records that the flagged chunks of a span have no new frame."""
        part = slice(span.start, span.stop)
        left = int(self.may_have_new_frames[part], 2) & ~int(positions[part], 2)
        self.may_have_new_frames[part] = as_flags(left, len(span))


def _is_within(frames: FrameSet, others: FrameSet) -> bool:
    return frames.size <= others.size and NO not in covered(FrameSweep(frames), [FrameSweep(others)])
