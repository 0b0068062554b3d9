"""Answers the command line and the dashboard, for whichever user and from whichever node."""

import asyncio
import itertools
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.controller.api import node_rights, plans
from orchestrator.controller.api.encoding import decode_request, encode_refusal, not_understood
from orchestrator.controller.api.file_commands import FileCommands
from orchestrator.controller.api.invitation_commands import InvitationCommands
from orchestrator.controller.api.log_reads import LogReads
from orchestrator.controller.api.named_tokens import NamedTokens
from orchestrator.controller.api.reads import UsersReader, read_with_rights
from orchestrator.controller.api.requester import Requester
from orchestrator.controller.backups import Backups
from orchestrator.controller.checkouts import CheckoutFollower
from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.files import service
from orchestrator.controller.filters.calls import Filters
from orchestrator.controller.folder.watcher import Watcher
from orchestrator.controller.loop import HealthError, Loop
from orchestrator.controller.nodes.connection import RunnerConnection
from orchestrator.controller.nodes.network import NetworkService
from orchestrator.controller.nodes.runner_link import RunnerLinks
from orchestrator.controller.notifying.service import Notifier
from orchestrator.controller.provisioning.service import ProvisioningService
from orchestrator.core.engine.inputs import CommandGiven, CommandRefused, ExplanationAsked, RemovalsConfirmed
from orchestrator.host import installation
from orchestrator.manifest.requests import check_command
from orchestrator.model import versions
from orchestrator.model.errors import UserError
from orchestrator.model.faults import InternalError, internal_error
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.records.file_questions import NodeRef
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.specs import Document
from orchestrator.model.targets import as_job_id
from orchestrator.store.damage import is_damage
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job

T = TypeVar("T")

_MAY_NEED_ADMISSION = commands.SubmitDraft | commands.AddTask | commands.Requeue | commands.Rerun | commands.Modify
_NODES_REPORT_WITHIN = 20.0
_REPORT_POLL_INTERVAL = 0.05
_EDITS = commands.RunJobs | commands.Modify | commands.AddTask


class Requests:
    def __init__(
        self,
        state_dir: Path,
        loop: Loop,
        links: RunnerLinks,
        filters: Filters,
        watcher: Watcher | None,
        checkouts: CheckoutFollower,
    ) -> None:
        self._state_dir = state_dir
        self._loop = loop
        self._links = links
        self._filters = filters
        self._watcher = watcher
        self._checkouts = checkouts
        self.network: NetworkService | None = None
        self.provisioning: ProvisioningService | None = None
        self.link_for: Callable[[str, float], str] | None = None  # from a user and its token's lifetime
        self._started_at = time.time()
        self._version = installation.version() if watcher else versions.NUMBER  # `run` must start quickly
        self._tickets = itertools.count()
        self.file_checks = service.FileChecks(loop, self._read, self._connection_to)
        self.logs = LogReads(loop, self._read, self._runner_with_logs)
        self.notifier = Notifier(loop, self.logs)
        self.backups = Backups(state_dir, loop, self.notifier.report_trouble)
        self.tokens = NamedTokens(state_dir)
        self.invitations = InvitationCommands(state_dir)
        self._file_commands = FileCommands(loop, self.file_checks, self._read)

    async def handle(self, body: bytes, user: str) -> tuple[int, bytes]:
        """Answers a request from the socket, with an HTTP status and a JSON body."""
        return await self._handle(body, lambda request: self.answer(request, user))

    async def handle_from_node(self, node: str, body: bytes, user: str) -> tuple[int, bytes]:
        """Answers a request that a node passes on, within the rights that the node's jobs give it."""
        return await self._handle(body, partial(self._answer_node, node, user))

    async def _answer_node(self, node: str, user: str, request: commands.Request) -> object:
        requester = node_rights.requester_on(node, user, self._loop)
        match confined := await self._read(partial(node_rights.confine, request, node, requester)):
            case commands.Status():
                return self.status()
            case commands.Query(name=name, arguments=arguments):
                return await self._read(lambda reader: read_with_rights(requester, reader, name, arguments))
        return await self.answer(confined, user)

    async def _handle(self, body: bytes, respond: Callable[[commands.Request], Awaitable[object]]) -> tuple[int, bytes]:
        try:
            answer = await respond(decode_request(body))
        except UserError as error:
            return encode_refusal(error, body)
        except (msgspec.DecodeError, sqlite3.ProgrammingError, RecursionError) as error:
            return encode_refusal(not_understood(error), body)
        except Exception as error:
            return encode_refusal(self.explain_fault(error), body)
        return 200, msgspec.json.encode(answer)

    def explain_fault(self, error: Exception) -> UserError:
        """Logs an unexpected exception that a request met, and returns what to tell whoever made it."""
        storage = self._loop.storage
        if is_damage(error) and storage.note(error) and storage.fatal:
            return storage.fatal
        log_fault(error, "the request is refused")
        return internal_error(error)

    async def requester(self, user: str) -> Requester:
        """Finds out a user's rights. A slow directory service delays only the caller."""
        return Requester(user, await self._loop.is_admin(user))

    async def read_as(self, user: str, query: Callable[[Reader], T]) -> T:
        """Runs the query in a thread, on a reader that leaves out what is not that user's to see."""
        if await self._loop.is_admin(user):
            return await self._read(query)
        return await self._read(lambda reader: query(UsersReader(user, reader)))

    async def explain(self, job: str, user: str) -> Explanation:
        await self.requester(user)  # so that the core sees the user's present groups
        await self._loop.memberships.require(user)
        return await self._loop.submit(ExplanationAsked(job, user))

    async def answer(self, request: commands.Request, user: str) -> object:
        """Answers a request of any kind, within the user's rights. Raises UserError."""
        requester = await self.requester(user)
        is_admin = requester.is_admin
        match request:
            case commands.AskNode() | commands.Plan() | commands.TestChannel() | commands.Sync(confirm=True):
                requester.require_admin()
        match request:
            case commands.Status():
                link = self.link_for(user, request.token_lifetime) if self.link_for and request.token_lifetime else None
                return msgspec.structs.replace(self.status(link or None, is_admin), user=user)
            case commands.Diagnose():
                from orchestrator.controller.api.diagnosis import diagnose  # `run` starts faster without it

                return await diagnose(self._loop, self._read, self._runner_of, requester)
            case commands.CreateToken() | commands.ListTokens() | commands.RevokeToken():
                return self.tokens.answer(request, requester)
            case commands.Query():
                return await self._read(
                    lambda reader: read_with_rights(requester, reader, request.name, request.arguments)
                )
            case commands.GetLog():
                return await self.logs.piece(request, user)
            case commands.GetLogEnds():
                return await self.logs.ends(request, user)
            case commands.Explain():
                return await self.explain(request.job, user)
            case commands.Invite() | commands.ListInvitations() | commands.RevokeInvitation():
                return await self.invitations.answer(request, requester, self.network)
            case commands.Sync():
                return await self._sync(request, user)
            case commands.TestChannel():
                if self._watcher:
                    await self._watcher.sync(False, None)  # the channel may have been edited a moment ago
                return await self.notifier.test(request, user)
            case commands.AskNode():
                return await self._file_commands.ask_node(request)
            case commands.Plan():
                return await plans.plan(request.folder, self._state_dir, self._file_commands.ask_node)
            case commands.Check():
                await self._prepare_for(commands.Rerun(request.target), user)
                return await self._file_commands.check(request, user)
            case commands.Recover() if is_admin:
                await self._let_nodes_report()
            case commands.RunJobs():
                await self._let_nodes_report()  # or whether `run` finds its work done would depend on timing
        if is_admin and request.is_checked:
            return await self._command(request, user)
        return await self._command(await self._check(request, requester), user)

    async def _let_nodes_report(self) -> None:
        """Waits a while for the work logs that are on their way, or their work would be taken to be in doubt."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_NODES_REPORT_WITHIN):
                while self._loop.core and self._loop.core.expects_work_logs:
                    await asyncio.sleep(_REPORT_POLL_INTERVAL)

    async def _check(self, command: commands.JobCommand, requester: Requester) -> commands.JobCommand:
        """Checks a command. If it is an edit and is refused, the core is told, so that it leaves an event."""
        try:
            return await self._read(partial(_checked, command, requester))
        except UserError as error:
            if isinstance(command, _EDITS) and not isinstance(error, InternalError):
                with suppress(UserError):
                    await self._loop.memberships.require(requester.user)
                    await self._loop.submit(CommandRefused(command, requester.user, error.message))
            raise

    def health_error(self) -> HealthError | None:
        """Returns the most serious trouble of the controller, its runners and its network, if there is any."""
        if self._loop.health_error:
            return self._loop.health_error
        if self._links.health_error:
            return HealthError("RunnerDown", self._links.health_error)
        if self.network and self.network.health_error:
            return HealthError("NetworkDown", self.network.health_error)
        return None

    def status(self, link: str | None = None, is_admin: bool = False) -> commands.ControllerStatus:
        found = self.health_error()
        return commands.ControllerStatus(
            pid=os.getpid(),
            folder=self._watcher.root if self._watcher else None,
            started_at=self._started_at,
            health_error=found.message if found else "",
            address=self.network.address if self.network else None,
            dashboard=link,
            channels=self.notifier.statuses(is_admin),
            backup=self.backups.status(is_admin),
            version=self._version,
            state_dir=str(self._state_dir),
            host=self._loop.machine.name,
            time=time.time(),
        )

    async def _read(self, query: Callable[[Reader], T]) -> T:
        """Runs a query in a thread, within one read transaction on a connection of its own."""

        def in_thread() -> T:
            reader = Reader(open_for_reading(self._state_dir))
            try:
                with reader.read_transaction():
                    return query(reader)
            finally:
                reader.close()

        try:
            return await asyncio.to_thread(in_thread)
        except (UserError, sqlite3.ProgrammingError, RecursionError):
            raise
        except Exception as error:
            raise self.explain_fault(error) from error

    async def _prepare_for(self, command: commands.JobCommand, user: str) -> None:
        if self._watcher:
            await self._watcher.first_pass()  # the folder may hold the policy that applies to it
        await self._look_up_users(command, user)

    async def _command(self, command: commands.JobCommand, user: str) -> commands.Reply:
        await self._prepare_for(command, user)
        reply = await self._send_with_file_checks(command, user)
        if isinstance(command, _EDITS):
            await self._checkouts.catch_up()  # a revision gets its commit a moment after it is made
        return reply

    async def _send_with_file_checks(self, command: commands.JobCommand, user: str) -> commands.Reply:
        """Gives a command to the core, and has the nodes look at the job's files if the command calls for that."""
        give = partial(self._send_to_core, command, user)
        match command:
            case commands.Rerun(dry_run=True):
                return await self._file_commands.preview(command, user)
            case commands.Rerun(outdated=True):
                return await self._file_commands.rerun_outdated(command, user, give)
            case commands.RunJobs():
                return await self._file_commands.with_checks(await give())
        return await give()

    async def _send_to_core(self, command: commands.JobCommand, user: str) -> commands.Reply:
        """Gives a command to the core, and gives it again each time that it has had to wait for a submission filter."""
        ticket = f"command {next(self._tickets)}"
        while (reply := await self._loop.submit(CommandGiven(command, user, ticket))) is None:
            while self._loop.core and self._loop.core.awaits_filter(ticket):
                await self._filters.next_answer()
        return reply

    async def _look_up_users(self, command: commands.JobCommand, user: str) -> None:
        """Looks up the groups of all whom the core could ask about while it carries out a command."""
        if isinstance(command, commands.RunJobs | commands.Submit):
            documents = [submitted.document for submitted in command.manifests]
            references = [document["metadata"].get("name", "") for document in documents]
        elif isinstance(command, _MAY_NEED_ADMISSION):
            documents = []
            references = [command.target.job]
        else:
            await self._loop.memberships.require(user)  # stopping work must not wait for the directory
            return
        names = {user}
        if self._loop.memberships.are_groups_named:
            names |= await self._read(partial(_users_of_jobs, references))
        await self._loop.memberships.prepare(names, documents)

    async def _sync(self, request: commands.Sync, user: str) -> commands.Reply:
        if self._watcher is None:
            raise UserError("the controller is an `orchestrator run`, and watches no folder", "use: orchestrator serve")
        confirms_all = request.confirm and request.removals is None
        steps = await self._watcher.sync(confirms_all, None if await self._loop.is_admin(user) else user)
        if request.removals is not None:  # the pass has brought the holds up to date
            steps = await self._loop.submit(RemovalsConfirmed(request.removals, user))
        await self._checkouts.catch_up()
        requester = await self.requester(user)  # the pass may have changed who is an administrator
        if not requester.is_admin:
            records = ((step, self._loop.store.newest_run(step.name)) for step in steps if step.kind == "Job")
            steps = [step for step, record in records if record and requester.may_access(record)]
        return commands.Reply(messages=[f"{step.action} {step.kind} {step.name}: {step.message}" for step in steps])

    def _runner_of(self, node: str) -> RunnerConnection | None:
        return self._remote_connection(node) or self._links.runner_connection(node)

    def _runner_with_logs(self, attempt: Attempt) -> RunnerConnection | None:
        if not attempt.is_remote:
            return self._links.any_runner_connection()
        return self._remote_connection(attempt.node)

    def _remote_connection(self, node: str) -> RunnerConnection | None:
        provisioned = self.provisioning.runner_connection(node) if self.provisioning else None
        return provisioned or (self.network.hub.runner_connection(node) if self.network else None)

    def _connection_to(self, node: NodeRef) -> RunnerConnection | None:
        """Finds the runner that sees a node's files. Raises UserError if none is expected to connect."""
        core = self._loop.core
        if not node.is_remote and (core is None or core.local_nodes):
            return self._links.any_runner_connection()
        if node.is_remote and (self.network or (self.provisioning and core and core.deployer_of(node.name))):
            connection = self._remote_connection(node.name)
            if connection or core is None or node.name in core.expected_nodes:
                return connection
        raise service.unreachable(node)


def _users_of_jobs(references: list[str], reader: Reader) -> set[str]:
    """Returns who owns or submitted each of these jobs. A reference to no job is passed over."""
    names = set()
    for reference in references:
        job_id = as_job_id(reference)
        record = reader.newest_run(reference) if job_id is None else reader.record(job_id)
        if record:
            names.add(record.source.owner)
            names.add(record.source.submitter or record.source.owner)
    return names


def _checked(command: commands.JobCommand, requester: Requester, reader: Reader) -> commands.JobCommand:
    def fetch_job(reference: str) -> tuple[Document, bool]:
        record = find_job(reader, reference)
        requester.require_access(record, "change")
        return reader.versions(record.id).effective, record.is_configuring

    return check_command(command, fetch_job)
