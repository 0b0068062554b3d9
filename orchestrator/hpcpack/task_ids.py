"""HPC Pack's ids of tasks and sub-tasks: JOB.TASK and JOB.TASK.SUB. Both are counted from 1."""

from collections.abc import Iterable

from orchestrator.model.errors import NotFound
from orchestrator.model.records.jobs import StoredTask
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.targets import Target

OUTPUT_KEPT = 4000  # the bytes of a task's output that HPC Pack shows, which are its last


def instance_id(task: StoredTask, number: int | None) -> int:
    """Returns a sub-task's place in its task. A whole task, for which `number` is None, and a Basic task have 0."""
    return 0 if number is None or task.record.kind is TaskKind.BASIC else number


def task_id_text(job_id: int, task_id: int, instance: int | None = None) -> str:
    return f"{job_id}.{task_id}.{instance}" if instance else f"{job_id}.{task_id}"


def target_of(job_id: int, tasks: Iterable[StoredTask], task_id: int, instance: int | None = None) -> Target:
    """Finds a task or one of its sub-tasks among a job's tasks. A Basic task is its own sub-task 0 or 1."""
    task = next((task for task in tasks if task.record.id == task_id and task.record.in_spec), None)
    if task and (instance is None or (task.record.kind is TaskKind.BASIC and instance < 2)):
        return Target(str(job_id), task.record.name)
    if task and instance and any(first <= instance <= last for first, last, _ in task.ranges):
        return Target(str(job_id), task.record.name, task.numbering.index(instance))
    missing = f"{job_id}.{task_id}" + ("" if instance is None else f".{instance}")
    raise NotFound(f"there is no task {missing}", f"list the tasks of job {job_id}")
