"""What each task asked for beside what it used, with a better request where the two are far apart."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from orchestrator.model.records.jobs import Attempt
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.values import format_size, pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.attempt_batches import attempts_in_batches
from orchestrator.views.tasks import TaskView

_MOST_TASKS = 50
_MOST_SUBTASKS = 1000  # of all those tasks together, and as many failed ones again

_MIB = 2**20
_HEADROOM = 1.2
_SMALLEST_PEAK = 64 * _MIB  # below this, a short attempt's figure may be that of the process that started it
_WORTH_SAVING = 256 * _MIB
_WORTH_STATING = 1024 * _MIB
_SHORTEST_FOR_CORES = 10.0  # seconds; starting up takes too much of a shorter attempt


class TaskUsage(Answer):
    task: str
    measured: int  # the sub-tasks whose latest attempts these figures come from
    cores: int
    used_cores: float
    memory: int | None
    peak_memory: int
    suggested_cores: int | None
    suggested_memory: int | None
    advice: list[str]


class _Measured(NamedTuple):
    """What one attempt asked for and used on its first node."""

    attempt: Attempt
    memory: int  # 0 if it stated none
    peak_memory: int
    used_cores: float
    duration: float

    @property
    def is_out_of_memory(self) -> bool:
        return self.attempt.reason is Reason.OUT_OF_MEMORY


class _Suggestion(NamedTuple):
    amount: int
    sentence: str


def task_usage(reader: Reader, tasks: Iterable[TaskView]) -> list[TaskUsage]:
    """Returns the usage of the first tasks that have ended sub-tasks. A long sweep is judged by its first ones."""
    ended = (task.only(ENDED) for task in tasks if task.is_work)
    chosen = list(islice((task for task in ended if task.counts().total()), _MOST_TASKS))
    measured = ((task, _measure(reader, task, _MOST_SUBTASKS // len(chosen))) for task in chosen)
    return [_usage_of(task, found) for task, found in measured if found]


def _measure(reader: Reader, task: TaskView, most: int) -> list[_Measured]:
    found = []
    for state in (State.FAILED, State.FINISHED):
        for batch in attempts_in_batches(reader, task.only([state]).first(most)):
            for *_, last in filter(None, batch):
                if last.peak_memory is None or last.cpu_time is None or not (last.started_at and last.ended_at):
                    continue
                duration = max(last.ended_at - last.started_at, 0.001)
                stated = last.size.memory if last.stated_memory is None else last.stated_memory
                found.append(_Measured(last, stated, last.peak_memory, last.cpu_time / duration, duration))
    return found


def _usage_of(task: TaskView, found: list[_Measured]) -> TaskUsage:
    """Sums up a task by the sub-tasks that used the greatest part of their requests."""
    fullest = max(found, key=lambda one: (one.is_out_of_memory, one.peak_memory / (one.memory or 1)))
    long_ones = [one for one in found if one.duration >= _SHORTEST_FOR_CORES]
    busiest = max(long_ones or found, key=lambda one: one.used_cores / one.attempt.size.cores)
    # Sub-tasks that failed may have stopped early, and so cannot show that less would do.
    may_lower = all(one.attempt.state is State.FINISHED for one in found)
    memory = _better_memory(fullest, may_lower)
    cores = _better_cores(busiest, may_lower)
    advice = []
    is_uniform = len({(one.memory, one.attempt.size.cores) for one in found}) == 1
    for suggestion, example in ((memory, fullest), (cores, busiest)):
        if suggestion:
            subject = task.name if is_uniform else task.label(example.attempt.subtask)
            advice.append(f"{subject} {suggestion.sentence}")
    return TaskUsage(
        task=task.name,
        measured=len(found),
        cores=busiest.attempt.size.cores,
        used_cores=round(busiest.used_cores, 2),
        memory=fullest.memory or None,
        peak_memory=fullest.peak_memory,
        suggested_cores=cores.amount if cores else None,
        suggested_memory=memory.amount if memory else None,
        advice=advice,
    )


def _better_memory(one: _Measured, may_lower: bool) -> _Suggestion | None:
    asked = format_size(one.memory)
    peak = format_size(one.peak_memory)
    if one.is_out_of_memory:
        amount = _round_size(one.peak_memory * 2)
        sentence = f"asked for {asked} and was killed at {peak}, so its real peak is not known"
        return _Suggestion(amount, f"{sentence}; try memory: {format_size(amount)}")
    if one.attempt.other_parts:  # only the processes on its first node were measured
        return None
    amount = _round_size(max(one.peak_memory * _HEADROOM, _SMALLEST_PEAK))
    if not one.memory and one.peak_memory >= _WORTH_STATING:
        finding = f"asked for no memory and used {peak}"
    elif one.memory and one.peak_memory > max(one.memory, _SMALLEST_PEAK):
        finding = f"asked for {asked} but used {peak}"
    # The first release, whose attempts have no revision, recorded the peak of only the largest process.
    elif may_lower and one.attempt.job_revision and one.memory >= max(2 * amount, amount + _WORTH_SAVING):
        finding = f"asked for {asked} but used only {peak}"
    else:
        return None
    return _Suggestion(amount, f"{finding}; try memory: {format_size(amount)}")


def _better_cores(one: _Measured, may_lower: bool) -> _Suggestion | None:
    # An attempt with a whole node did not choose the number of its cores.
    if one.duration < _SHORTEST_FOR_CORES or one.attempt.other_parts or one.attempt.stated_memory is not None:
        return None
    asked = one.attempt.size.cores
    amount = max(math.ceil(one.used_cores - 0.1), 1)
    if one.used_cores >= 1.5 * asked or (may_lower and 2 * amount <= asked):
        sentence = f"asked for {pluralize(asked, 'core')} but kept {one.used_cores:.1f} busy; try cores: {amount}"
        return _Suggestion(amount, sentence)
    return None


def _round_size(size: float) -> int:
    """Rounds a size up to one that is short to write, such as 384Mi or 1.5Gi."""
    step = 2 ** max(int(size).bit_length() - 3, 24)
    if size > 1024 * _MIB:
        step = max(step, 512 * _MIB)
    return int(math.ceil(size / step) * step)
