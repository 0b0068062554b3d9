"""The next few ready sub-tasks of a task whose request is an expression, each with what it asks for.

A sweep may have ten million sub-tasks, so only those that are next in line are rendered. None of this is stored.
`execution/rendered_requests.py` fills the lookahead, and a change of status takes a sub-task out of it.
"""

import heapq
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from orchestrator.model.number_sets import Span
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.preview_order import previewed_numbers
from orchestrator.model.records.subtasks import SubTasks
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.specs import TaskSpec
from orchestrator.placeholders.requests import CompiledRequest

LOOKAHEAD_SIZE = 256
MOST_UNSCHEDULABLE = 10_000


class Candidate(NamedTuple):
    """A ready sub-task that would fit on the open nodes, if they were empty."""

    turn: int  # lower ones start first
    number: int
    avoid: str
    needs: ResourceRequest


class Lookahead:
    """One task's next ready sub-tasks and their requests. An edit of the job replaces it."""

    def __init__(self, spec: TaskSpec, numbering: Numbering, subtasks: SubTasks) -> None:
        self._least = spec.needs
        self._compiled = CompiledRequest(spec)
        self._numbering = numbering
        self._subtasks = subtasks
        previewed = previewed_numbers(numbering, spec.sweep) if spec.has_preview_order else []
        self._preview_turns = {number: place - len(previewed) for place, number in enumerate(previewed)}
        self.grows_with_attempts = "attempt" in self._compiled.names
        self.indexed: list[ResourceRequest] = []  # the task's keys in its job's index of ready tasks
        self.judged_for: object = None  # the nodes and limits against which its sub-tasks were judged
        self.is_behind = False  # filling stopped at the limit for one decision, and must go on in the next
        self.clear()

    def clear(self) -> None:
        self._candidates: dict[int, Candidate] = {}
        self._unschedulable: dict[int, ResourceRequest] = {}  # these wait for a node that is not open
        self._in_order: list[Candidate] | None = None
        self._summary: list[ResourceRequest] | None = None
        self._unseen: list[Span] = [(1, self._subtasks.size)]  # a heap, which covers every other ready sub-task
        self._unseen_previews: Iterator[int] = iter(self._preview_turns)

    @property
    def is_empty(self) -> bool:
        return not (self._candidates or self._unschedulable)

    @property
    def is_full(self) -> bool:
        return len(self._candidates) >= LOOKAHEAD_SIZE or len(self._unschedulable) >= MOST_UNSCHEDULABLE

    @property
    def candidates(self) -> list[Candidate]:
        """The sub-tasks that may be placed, in the order in which they are to start."""
        if self._in_order is None:
            self._in_order = sorted(self._candidates.values(), key=attrgetter("turn"))
        return self._in_order

    @property
    def unschedulable(self) -> Iterator[ResourceRequest]:
        """The requests of the sub-tasks that wait for a node that is not open."""
        return iter(self._unschedulable.values())

    def summary(self) -> list[ResourceRequest]:
        """Returns the requests by which the queue sees the task: that of its next sub-task, and the smallest ones.

        The first is what a reservation waits for, and the others say whether anything at all could start.
        """
        if not self._candidates:
            return [next(iter(self._unschedulable.values()), self._least)]
        if self._summary is None:
            requests = [candidate.needs for candidate in self.candidates]
            self._summary = list(dict.fromkeys([requests[0], *_smallest(requests)]))
        return self._summary

    def render(self, number: int) -> ResourceRequest:
        """Returns what a sub-task's next attempt asks for. Raises UserError if that cannot be worked out."""
        attempt = self._subtasks[number].attempts + 1
        return self._compiled.render(self._numbering.index(number), self._numbering.item(number), attempt)

    def take_unseen(self) -> int | None:
        """Returns the next ready sub-task that has not been judged. The caller must add it here, or fail it."""
        for number in self._unseen_previews:
            if self._subtasks[number].ready and self._is_new(number):
                return number
        while self._unseen:
            first, last = heapq.heappop(self._unseen)
            while self._unseen and self._unseen[0][0] <= last + 1:
                last = max(last, heapq.heappop(self._unseen)[1])
            if found := next(filter(self._is_new, self._subtasks.ready_between(first, last)), None):
                if found < last:
                    heapq.heappush(self._unseen, (found + 1, last))
                return found
        return None

    def add(self, number: int, needs: ResourceRequest) -> None:
        turn = self._preview_turns.get(number, number)
        self._candidates[number] = Candidate(turn, number, self._subtasks[number].avoid, needs)
        self._in_order = self._summary = None

    def add_unschedulable(self, number: int, needs: ResourceRequest) -> None:
        self._unschedulable[number] = needs

    def note_changed(self, first: int, last: int) -> None:
        """Forgets these sub-tasks, whose statuses may have changed, and has them looked at again."""
        before = len(self._candidates)
        for known in (self._candidates, self._unschedulable):
            if last - first < len(known):
                for number in range(first, last + 1):
                    known.pop(number, None)
            else:
                for number in [number for number in known if first <= number <= last]:
                    del known[number]
        if len(self._candidates) < before:
            self._in_order = self._summary = None
        if first < last or self._subtasks[first].ready:
            heapq.heappush(self._unseen, (first, last))

    def _is_new(self, number: int) -> bool:
        return number not in self._candidates and number not in self._unschedulable


def _smallest(requests: list[ResourceRequest]) -> list[ResourceRequest]:
    """Returns the requests that have no other within them."""
    found: list[ResourceRequest] = []
    for needs in dict.fromkeys(requests):
        if not any(other.is_within(needs) for other in found):
            found = [*(other for other in found if not needs.is_within(other)), needs]
    return found
