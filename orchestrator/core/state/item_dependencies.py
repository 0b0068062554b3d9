"""Dependencies with `each`: what a sub-task's own predecessors mean for it, and what lies downstream of some.

A sub-task that waits for its predecessor says so in its status. So a million of them are one range, and the end of one
predecessor costs only its own followers.
"""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from operator import itemgetter

from msgspec.structs import replace

from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.task import Task
from orchestrator.core.state.upstream import Upstream
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import Reason

Selection = dict[Task, Numbers]

_OTHER_WAITS = (Reason.RETRY_DELAY, Reason.WAITING_FOR_READERS)  # these end by themselves, whatever the predecessors


def all_of(tasks: Iterable[Task]) -> Selection:
    return {task: task.numbers for task in tasks}


def upstream_of(task: Task, numbers: Numbers, fails_dependents: bool) -> dict[Upstream, Numbers]:
    """Groups sub-tasks by how their predecessors stand. An item that a parent lacks has nothing to wait for there."""
    found = [entry for link in task.leaders for entry in link.held_up(numbers, fails_dependents).items()]
    parts: dict[Upstream, Numbers] = {}
    for upstream, children in sorted([*found, (Upstream.SUCCEEDED, numbers)], key=itemgetter(0), reverse=True):
        if part := children & numbers:
            parts[upstream] = parts.get(upstream, Numbers()) | part
            numbers -= part
    return parts


def settlement(task: Task, upstream: Upstream) -> subtask_transitions.StatusChange:
    """Returns the change that fails, holds back or frees a sub-task whose predecessors stand as `upstream` says."""
    if upstream is Upstream.FAILED:
        return subtask_transitions.fail_for_dependency
    may_recover = upstream is not Upstream.TOLERATED and not task.failed_parents
    wait = Reason.WAITING_FOR_DEPENDENCY if upstream is Upstream.OPEN else Reason.WAITING_FOR_RESOURCES

    def settle(status: SubtaskStatus) -> SubtaskStatus:
        if status.reason is Reason.DEPENDENCY_FAILED and may_recover:
            status = subtask_transitions.requeue_failed(status)
        is_affected = subtask_transitions.is_waiting(status) and status.reason not in _OTHER_WAITS
        return replace(status, reason=wait) if is_affected else status

    return settle


def downstream(tasks: Mapping[str, Task], sources: Selection) -> Selection:
    """Returns all the sub-tasks that depend on these, directly or not."""
    found: Selection = {}
    graph = {name: task.spec.depends_on for name, task in tasks.items() if task.spec} if sources else {}
    for task in (tasks[name] for name in TopologicalSorter(graph).static_order()):
        if numbers := sources.get(task, Numbers()) | found.get(task, Numbers()):
            if task.children and task.subtasks.where(numbers, lambda status: not status.removed):
                found |= all_of(task.children)
            is_whole = len(numbers) == task.subtasks.size
            for link in task.followers:
                reached = link.child.numbers if is_whole else link.pairing.children_of(numbers)
                found[link.child] = found.get(link.child, Numbers()) | reached
    return found


def predecessors_in(task: Task, dependents: Selection) -> Numbers:
    """Returns those of a task's sub-tasks on which any of the dependents directly depends."""
    if any(dependents.get(child) for child in task.children):
        return task.numbers
    links = (link for link in task.followers if dependents.get(link.child))
    return Numbers.union(link.pairing.parents_of(dependents[link.child]) for link in links)


def direct_dependents(task: Task, numbers: Numbers) -> Selection:
    """Returns the sub-tasks that directly depend on some of a task's."""
    return all_of(task.children) | {link.child: link.pairing.children_of(numbers) for link in task.followers}
