"""Looks at files for a running controller: for the core when a job waits for that, and for users' commands."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.files.checker import BATCHES_AT_ONCE, ReadBatches, find_out
from orchestrator.controller.loop import Loop
from orchestrator.controller.nodes.connection import RunnerConnection
from orchestrator.core.engine import Decisions
from orchestrator.core.engine.inputs import FilesSeen
from orchestrator.model.errors import UserError, describe_exception
from orchestrator.model.protocol.commands import FilesReport
from orchestrator.model.protocol.messages import FILES_REVISION, CheckFiles, FilesChecked
from orchestrator.model.records.file_questions import FilesQuestion, Findings, NodeRef

_CONNECTS_WITHIN = 10.0  # a runner that is starting, or a node that has yet to notice a restart of the controller
_POLL_INTERVAL = 0.02
_ANSWERS_WITHIN = 900.0  # a slot reports a file system that hangs long before, so this is for a slot that does not


class FileChecks:
    """`connection_to` finds a node's runner. It raises UserError if there is no use in waiting for one."""

    def __init__(self, loop: Loop, read: ReadBatches, connection_to: Callable[[NodeRef], RunnerConnection | None]):
        self._loop = loop
        self._read = read
        self._connection_to = connection_to
        self._tasks: set[asyncio.Task[FilesReport]] = set()
        self._checks_under_way: dict[int, asyncio.Task[FilesReport]] = {}  # by job: those that `run` has asked for
        self._job_turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._node_turns: defaultdict[NodeRef, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(BATCHES_AT_ONCE)
        )

    def carry_out(self, decisions: Decisions) -> None:
        """Starts on the questions that the core has asked by itself."""
        for question in decisions.file_questions:
            task = asyncio.create_task(self._answer_core(question))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.remove)
            if question.purpose.is_full:
                self._checks_under_way[question.job_id] = task

    async def reports_on(self, job_ids: list[int]) -> dict[int, FilesReport]:
        """Waits for the checks that a command has just made the core ask for."""
        tasks = {job_id: task for job_id in job_ids if (task := self._checks_under_way.get(job_id))}
        return {job_id: await asyncio.shield(task) for job_id, task in tasks.items()}

    async def check(self, question: FilesQuestion) -> Findings:
        """Answers a question. Checks of one job take turns, so that an earlier answer never follows a later one."""
        if not question.purpose.is_full:
            return await find_out(question, self._read, self.ask)
        async with self._job_turns.setdefault(question.job_id, asyncio.Lock()):
            return await find_out(question, self._read, self.ask)

    async def ask(self, node: NodeRef, order: CheckFiles) -> FilesChecked:
        """Puts one order to a node. Raises UserError if it gets no answer."""
        connection = await self._greeted_connection(node)
        if (connection.revision or 0) < FILES_REVISION:
            raise UserError(f"the runner of node {node.name} is from an earlier release")
        with suppress(TimeoutError, UserError):
            async with self._node_turns[node], asyncio.timeout(_ANSWERS_WITHIN):
                return await connection.check_files(order)
        raise unreachable(node)

    async def _greeted_connection(self, node: NodeRef) -> RunnerConnection:
        give_up_at = time.monotonic() + _CONNECTS_WITHIN
        while (connection := self._connection_to(node)) is None or connection.revision is None:
            if time.monotonic() > give_up_at:
                raise unreachable(node)
            await asyncio.sleep(_POLL_INTERVAL)
        return connection

    async def _answer_core(self, question: FilesQuestion) -> FilesReport:
        try:
            findings = await self.check(question)
        except Exception as error:
            log_fault(error, "the job goes on with its files unchecked")
            findings = Findings(question, problems=[f"its files could not be checked: {describe_exception(error)}"])
        try:
            return await self._loop.submit(FilesSeen(findings))
        except UserError as error:  # the core that asked has gone, and its successor does not wait
            return FilesReport(problems=[f"what was found about its files could not be saved: {error.message}"])
        finally:
            if self._checks_under_way.get(question.job_id) is asyncio.current_task():
                del self._checks_under_way[question.job_id]


def unreachable(node: NodeRef) -> UserError:
    return UserError(f"the node {node.name} is unreachable")
