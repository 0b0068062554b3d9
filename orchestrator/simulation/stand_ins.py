"""What a core needs around it when there is no machine and no store."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.core.engine import Core, Now
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.commands import RunJobs, Submit, SubmittedManifest
from orchestrator.model.records.jobs import Attempt, JobRecord, StoredJob
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.model.records.submissions import Submission
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.spec.containers import RUNTIMES
from orchestrator.model.spec.resources import Machine
from orchestrator.model.spec.specs import API_VERSION, Document
from orchestrator.model.states import Reason


class _NoHistory:
    def job(self, job_id: int) -> StoredJob | None:
        return None

    def record(self, job_id: int) -> JobRecord | None:
        return None

    def digest(self, job_id: int) -> str:
        return ""

    def is_declared_as(self, job_id: int, digest: str) -> bool:
        return False

    def newest_run(self, name: str) -> JobRecord | None:
        return None

    def run_for(self, name: str, scheduled_time: float | None, run: str | None) -> JobRecord | None:
        return None

    def failures_like(self, job_id: int, task_id: int, subtask: int) -> list[int]:
        return []

    def attempt(self, job_id: int, task_id: int, subtask: int, number: int) -> Attempt | None:
        return None

    def latest_successes(self, job_id: int, task_id: int) -> dict[int, int]:
        return {}

    def result_files(self, job_id: int, task_id: int, first: int, last: int) -> dict[int, ResultFiles]:
        return {}

    def latest_runs(self, name: str, limit: int) -> list[JobRecord]:
        return []

    def durations(self, job_id: int, task: str, most: int) -> dict[int, float]:
        return {}

    def submission(self, key: str) -> Submission | None:
        return None

    def children(self, parent: str) -> list[str]:
        return []


def manifest(kind: str, name: str, spec: Document) -> Document:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


class RunningAttempt(NamedTuple):
    id: int
    job_id: int
    began: float


class PaperRunner:
    """A runner that takes no time. It never says that an attempt has started, so it can give back any at once.

    It stands in for `node.decisions`, whose turns would count in a benchmark. `test_paper_runner.py` compares the two.
    """

    def __init__(self) -> None:
        self._held: set[int] = set()

    def obey(self, orders: list[messages.Order]) -> list[messages.Report]:
        """Takes orders, and returns the reports that answer them."""
        reports: list[messages.Report] = []
        for order in orders:
            if isinstance(order, messages.Grant):
                self._held.add(order.id)
            elif isinstance(order, messages.Stop | messages.Recall) and order.id in self._held:
                self._held.remove(order.id)
                reports.append(messages.Returned(order.id))
            elif isinstance(order, messages.Leave) and order.wants_answer:
                reports.append(messages.Left(order.allocation_id))
        return reports

    def succeed(self, attempt: RunningAttempt, now: float) -> list[messages.Report]:
        """Ends an attempt, and returns the reports that say so."""
        self._held.remove(attempt.id)
        return [messages.Ended(attempt.id, messages.Ending.SUCCEEDED, attempt.began, now, 0, Reason.SUCCEEDED)]


class PaperCluster:
    """A core with a `PaperRunner` on each node, for measuring scheduling alone."""

    def __init__(self, settings: list[Document], start: float) -> None:
        self.now = Now(start, start)
        self.core = Core(Snapshot(), _NoHistory(), self.now, "", Machine("controller", 1, 1, 2**40, [], is_node=False))
        self.core.skip_estimates()
        self.core.command(self.now, RunJobs([SubmittedManifest(document, "/") for document in settings]), "root")
        self.core.decide(self.now)
        self._runners = {name: PaperRunner() for name in self.core.local_nodes}
        for name in self._runners:
            hello = messages.Hello(
                protocol=messages.PROTOCOL,
                pid=0,
                spool="paper",
                last_grant=0,
                held=[],
                allocations=[],
                backlog=messages.Reports(0, []),
                logged_jobs=[],
                revision=messages.RUNNER_REVISION,
                container_runtimes=list(RUNTIMES),
            )
            self.core.node_reported(self.now, name, hello)
        self.decide()

    def move_to(self, time: float) -> None:
        self.now = Now(time, time)

    def submit(self, job: Document, owner: str) -> int:
        """Submits a job, and returns its id."""
        reply = self.core.command(self.now, Submit([SubmittedManifest(job, "/")]), owner)
        assert reply
        return reply.job_ids[0]

    def succeed(self, attempts: Iterable[RunningAttempt]) -> None:
        """Ends attempts, and has their cores given back before any pass."""
        for attempt in attempts:
            node = self.core.attempts[attempt.id].node
            self._report(node, self._runners[node].succeed(attempt, self.now.wall))
        self.decide(with_pass=False)

    def decide(self, with_pass: bool = True) -> list[RunningAttempt]:
        """Has the core decide, and the runners answer its orders. Returns the attempts that start."""
        started = []
        for node, orders in self.core.decide(self.now, with_pass).orders.items():
            for order in orders:
                if isinstance(order, messages.Grant):
                    started.append(RunningAttempt(order.id, self.core.attempts[order.id].job_id, self.now.wall))
            self._report(node, self._runners[node].obey(orders))
        return started

    def settle(self) -> None:
        """Has the core decide until nothing more follows."""
        while self.decide() or self.core.has_jobs_to_review:
            pass

    def _report(self, node: str, reports: list[messages.Report]) -> None:
        if reports:
            self.core.node_reported(self.now, node, messages.Reports(0, reports))
