"""The looks at files for which jobs wait, and the saving of what looks have found.

The looks themselves are not stored: a job that is loaded asks again for what it needs.
"""

from orchestrator.core.state.outbox import Outbox
from orchestrator.core.state.task import Task
from orchestrator.model.records.file_questions import FilesQuestion
from orchestrator.model.records.result_files import ResultFilesRow


class FileLooks:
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

    def close(self, question: FilesQuestion) -> None:
        others = [one for one in self._awaited.pop(question.job_id, []) if one is not question]
        if others:
            self._awaited[question.job_id] = others

    def renew_records(self, task: Task, rows: list[ResultFilesRow]) -> None:
        """Saves what a check has noted of a task's results, except for the sub-tasks that have run again since."""
        current = [row for row in rows if task.subtasks[row.subtask].attempts == row.record.attempt]
        self._outbox.save_result_files(current)

    def take_unsent(self) -> list[FilesQuestion]:
        questions = self._unsent
        self._unsent = []
        return questions
