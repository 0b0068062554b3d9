"""`doctor --nodes`: runs a small job on each node, the way that any job runs."""

import secrets
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from orchestrator.cli import client
from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.cli.options import open_reader
from orchestrator.host.time_limits import LimitedCall
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Cancel, Submit, SubmittedManifest
from orchestrator.model.protocol.inspections import Diagnosis
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.trial_jobs import trial_job
from orchestrator.model.states import ENDED, NodeState, Reason, State
from orchestrator.model.targets import parse_target
from orchestrator.model.values import format_duration
from orchestrator.store.reader import Reader

_POLL_INTERVAL = 0.1
_MARGIN = 5.0  # for submitting and canceling


def try_nodes(
    state_dir: Path, folder: str, nodes: list[NodeRecord], diagnosis: Diagnosis, timeout: float
) -> list[Finding]:
    answering = {name for name, report in diagnosis.nodes.items() if not report.is_silent}
    ready = [
        node.name
        for node in nodes
        if node.name in answering and node.state is NodeState.ONLINE and not node.health_error
    ]
    findings = [Check("task", node.name).skipped("it takes no work now") for node in nodes if node.name not in ready]
    if not ready:
        return findings
    trials = _Trials(state_dir, timeout)
    try:
        return LimitedCall(partial(trials.run, folder, ready), timeout + _MARGIN).result() + findings
    except TimeoutError:
        return [Check("task").fault("the controller stopped answering", "see its log"), *findings]
    except UserError as error:
        return [Check("task").fault(error.message, error.remedy), *findings]
    finally:
        with suppress(TimeoutError, UserError):  # a trial that is left is purged once it has run
            LimitedCall(trials.cancel_the_rest, _MARGIN).result()


class _Trials:
    def __init__(self, state_dir: Path, timeout: float) -> None:
        self._state_dir = state_dir
        self._timeout = timeout
        self._unended: dict[int, str] = {}  # each job's node

    def run(self, folder: str, nodes: list[str]) -> list[Finding]:
        give_up_at = time.monotonic() + self._timeout
        mark = secrets.token_hex(4)
        manifests = [
            SubmittedManifest(trial_job(node, f"{mark}-{number}"), folder) for number, node in enumerate(nodes)
        ]
        self._unended = dict(zip(client.send(self._state_dir, Submit(manifests)).job_ids, nodes, strict=True))
        findings = {}
        with closing(open_reader(self._state_dir)) as reader:
            while self._unended:
                time.sleep(_POLL_INTERVAL)
                is_late = time.monotonic() > give_up_at
                for record in reader.records(list(self._unended)):
                    if record.state in ENDED:
                        node = self._unended.pop(record.id)
                        findings[node] = _outcome(Check("task", node), record, reader)
                    elif is_late:
                        node = self._unended[record.id]
                        findings[node] = self._lateness(Check("task", node), record)
                if is_late:
                    break
        return [findings.get(node) or Check("task", node).skipped("its outcome was purged unread") for node in nodes]

    def cancel_the_rest(self) -> None:
        for job_id in list(self._unended):
            with suppress(UserError):  # it may have ended meanwhile
                client.send(self._state_dir, Cancel(parse_target(str(job_id)), "force"))

    def _lateness(self, check: Check, record: JobRecord) -> Finding:
        within = f"within {format_duration(self._timeout)}"
        if record.state is State.RUNNING:
            return check.fault(f"a task did not end {within}", "check the node's load, and its mounts")
        remedy = "try again when the node is free, or with a longer --timeout"
        return check.warning(f"no task started {within}: its job {record.message}", remedy)


def _outcome(check: Check, record: JobRecord, reader: Reader) -> Finding:
    if record.state is State.FINISHED:
        return check.ok(f"ran a task as {record.source.owner}")
    if record.is_refused:
        return check.warning(f"policy refused the job: {record.message}", "try the node with a job that it allows")
    attempts = [
        one for task in reader.tasks(record.id) for one in reader.ended_attempts(record.id, task.record.id, 1, 1)
    ]
    why = attempts[-1].message if attempts and record.reason is Reason.TASK_FAILED else record.message
    return check.fault(f"a task failed: {why}", "mend that on the node, since other jobs are likely to fail there too")
