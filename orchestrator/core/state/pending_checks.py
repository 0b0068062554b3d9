"""The checks of files for which jobs are waiting, and the saving of what checks have found.

A job's record stores only that a check is due, so a job that is loaded asks again.
"""

from orchestrator.core.state.outbox import Outbox
from orchestrator.core.state.task import Task
from orchestrator.model.records.file_questions import FilesQuestion
from orchestrator.model.records.result_files import ResultFilesRow
from orchestrator.model.states import CheckPurpose


class PendingChecks:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._awaited: dict[int, list[FilesQuestion]] = {}  # by job
        self._unsent: list[FilesQuestion] = []

    def is_awaited(self, job_id: int) -> bool:
        return job_id in self._awaited

    def ask(self, question: FilesQuestion) -> None:
        """Has a question put to the controller. Its job starts nothing until it is closed."""
        self._awaited.setdefault(question.job_id, []).append(question)
        self._unsent.append(question)

    def purposes_of(self, job_id: int) -> set[CheckPurpose]:
        """Returns the purposes of the questions whose answers a job is waiting for."""
        return {question.purpose for question in self._awaited.get(job_id, ())}

    def close(self, question: FilesQuestion) -> bool:
        """Ends the wait for a question. Returns False if no job was waiting for it, as when a user has asked it."""
        awaited = self._awaited.pop(question.job_id, [])
        if others := [one for one in awaited if one is not question]:
            self._awaited[question.job_id] = others
        return len(others) < len(awaited)

    def renew_records(self, task: Task, rows: list[ResultFilesRow]) -> None:
        """Saves what a check has noted of a task's results, except for the sub-tasks that have run again since."""
        current = [row for row in rows if task.subtasks[row.subtask].attempts == row.record.attempt]
        self._outbox.save_result_files(current)

    def take_unsent(self) -> list[FilesQuestion]:
        questions = self._unsent
        self._unsent = []
        return questions
