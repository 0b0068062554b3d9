"""Notes which checks of its files a job needs before it starts anything more."""

from orchestrator.core.state.job_parts.base import JobPart, RecordHolder
from orchestrator.core.state.task import Task
from orchestrator.model.number_sets import Numbers
from orchestrator.model.spec.specs import JobSpec
from orchestrator.model.states import CheckPurpose

_NONE = frozenset[CheckPurpose]()


class JobFileChecks(JobPart):
    """A job's due checks. Only their purposes are stored, which is enough for a request to survive a restart."""

    __slots__ = ("guards_outputs", "has_temporaries", "retried", "unasked")

    def __init__(self, job: RecordHolder) -> None:
        super().__init__(job)
        self.unasked = _NONE  # requested after any question that is under way
        self.retried: dict[Task, Numbers] | None = None  # whose temporaries are to be checked; None for all
        self.has_temporaries = False
        self.guards_outputs = False  # some task depends on one that declares outputs

    def follow_spec(self, spec: JobSpec) -> None:
        makers = {task.name: task.program for task in spec.tasks if task.program.outputs}
        self.has_temporaries = any(program.has_temporaries for program in makers.values())
        self.guards_outputs = bool(makers) and any(makers.keys() & task.depends_on for task in spec.tasks)

    def request(self, purpose: CheckPurpose) -> None:
        self.unasked |= {purpose}
        if purpose is CheckPurpose.FOR_TEMPORARIES:
            self.retried = None
        self._set_due(purpose, True)
        self._job.request_review()

    def request_before_retry(self, task: Task, numbers: Numbers) -> None:
        """Requests a check of the temporary outputs that some sub-tasks read, as an attempt may have used them up."""
        is_due = CheckPurpose.FOR_TEMPORARIES in self._record.checks_due
        retried = self.retried if is_due else {}
        self.request(CheckPurpose.FOR_TEMPORARIES)
        if retried is not None:
            self.retried = retried | {task: retried.get(task, Numbers()) | numbers}

    def note_asked(self, purpose: CheckPurpose) -> None:
        self.unasked -= {purpose}

    def note_done(self, purpose: CheckPurpose) -> None:
        self._set_due(purpose, False)

    def _set_due(self, purpose: CheckPurpose, is_due: bool) -> None:
        others = tuple(one for one in self._record.checks_due if one is not purpose)
        self._record.checks_due = (*others, purpose) if is_due else others
        self._job.mark_unsaved()
