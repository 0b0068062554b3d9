"""The commands that have the nodes look at a job's files before they can be answered."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.controller import planning
from orchestrator.controller.files.service import FileChecks
from orchestrator.controller.loop import Loop
from orchestrator.core.engine.inputs import FilesAsked, FilesSeen
from orchestrator.model.errors import NotFound, UserError
from orchestrator.model.protocol.commands import TEMPORARY_NEEDED, AskNode, Check, FilesReport, Reply, Rerun
from orchestrator.model.protocol.messages import FilesChecked
from orchestrator.model.records.file_questions import Findings, NodeRef
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job


class FileCommands:
    def __init__(
        self, loop: Loop, checks: FileChecks, read: Callable[[Callable[[Reader], Reply]], Awaitable[Reply]]
    ) -> None:
        self._loop = loop
        self._checks = checks
        self._read = read

    async def check(self, command: Check, user: str) -> Reply:
        if not command.target.is_whole_job:
            raise UserError("this command takes a whole job", f"write {command.target.job}")
        findings = await self._check_files(command.target.job, user)
        if findings:
            report = await self._loop.submit(FilesSeen(findings, user))
            job = find_job(self._loop.store, str(findings.question.job_id))
        else:
            job = find_job(self._loop.store, command.target.job)
            report = FilesReport(outdated=job.counts.outdated, summary="no finished work has inputs or outputs")
        lines = [report.summary, *_caveats(report), _what_follows(job, report)]
        return Reply([job.id], [f"{job.name}: {line}" for line in lines if line], files=report)

    async def rerun_outdated(self, command: Rerun, user: str, give: Callable[[], Awaitable[Reply]]) -> Reply:
        findings = None
        with suppress(UserError):  # the command meets the same obstacle, or else releases its job from quarantine
            findings = await self._check_files(command.target.job, user)
        if findings is None:
            return await give()
        remakes = await self._remakes(command, user, findings)
        # Given together, they leave `onChange: Rerun` no chance to queue the work before the command can.
        seen = self._loop.submit(FilesSeen(findings, user))
        try:
            reply = await give()
        finally:
            report = await seen
        return replace(reply, messages=[*self._news(reply.job_ids[0], report), *reply.messages, *remakes])

    async def preview(self, command: Rerun, user: str) -> Reply:
        is_new_run = command.target.is_whole_job and not command.outdated
        findings = None if is_new_run else await self._check_files(command.target.job, user)
        reply = await self._dry_run(command, user, findings)
        return replace(reply, messages=[*(findings.problems if findings else ()), *reply.messages])

    async def with_checks(self, reply: Reply) -> Reply:
        """Waits for the checks that `run` has brought about, and adds to its reply what they found."""
        reports = await self._checks.reports_on(reply.job_ids)
        news = [line for job_id, report in reports.items() for line in self._news(job_id, report)]
        return replace(reply, messages=reply.messages + news)

    async def ask_node(self, request: AskNode) -> FilesChecked:
        definition = request.order.definition
        job = self._loop.store.record(definition.job_id)
        if job is None:
            raise NotFound(f"there is no job {definition.job_id}")
        as_owner = replace(definition, account=self._loop.machine.account_for(job.source.owner))
        return await self._checks.ask(
            NodeRef(request.node, request.is_remote), replace(request.order, definition=as_owner)
        )

    async def _dry_run(self, command: Rerun, user: str, findings: Findings | None) -> Reply:
        machine = replace(self._loop.machine, groups=dict(self._loop.machine.groups))
        return await self._read(lambda reader: planning.preview_rerun(reader, machine, command, user, findings))

    async def _remakes(self, command: Rerun, user: str, findings: Findings) -> list[str]:
        """Says how many sub-tasks will make temporary outputs again. The core queues those only after its reply."""
        if not any(verdict.lacks_temporary for task in findings.tasks for verdict in task.verdicts):
            return []
        try:
            reply = await self._dry_run(command, user, findings)
        except UserError:  # the command itself meets the same obstacle
            return []
        groups = reply.would_run or []
        remade = sum(group.count for group in groups if group.reason == TEMPORARY_NEEDED)
        if not remade:
            return []
        name = find_job(self._loop.store, str(findings.question.job_id)).name
        total = sum(group.count for group in groups)
        return [f"{name}: {remade:,} more will run first, to make temporary outputs that are needed; {total:,} in all"]

    async def _check_files(self, job: str, user: str) -> Findings | None:
        question = await self._loop.submit(FilesAsked(job, user))
        return await self._checks.check(question) if question else None

    def _news(self, job_id: int, report: FilesReport) -> list[str]:
        """Returns what is worth saying of a check that was not the point of the command."""
        lines = [report.summary] if report.differing or report.current_again else []
        lines += _caveats(report)
        return [f"{find_job(self._loop.store, str(job_id)).name}: {line}" for line in lines]


def _caveats(report: FilesReport) -> list[str]:
    if not report.without_fingerprints:
        return report.problems
    some = pluralize(report.without_fingerprints, "sub-task")
    return [*report.problems, f"{some} finished before an input was declared, so changes to it cannot be seen"]


def _what_follows(job: JobRecord, report: FilesReport) -> str:
    if job.counts.outdated:
        in_all = "" if job.counts.outdated == report.differing else f"{job.counts.outdated:,} outdated in all; "
        why = f"orchestrator get tasks {job.name} --outdated"
        return f"{in_all}to see why: {why}; to run it: {job.command_for_outdated}"
    if report.outdated:
        return "that work is queued again, as onChange is Rerun"
    if job.counts.queued:
        return f"{pluralize(job.counts.queued, 'sub-task')} still queued"
    return "" if report.problems else "nothing is outdated"
