"""Carries out the core's filter calls beside the loop, and hands it the answers."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.filters.slots import FilterSlots
from orchestrator.controller.loop import Loop
from orchestrator.controller.threads import in_own_thread
from orchestrator.core.engine import Decisions
from orchestrator.core.engine.inputs import FilterAnswered
from orchestrator.host import trust, users
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.faults import internal_error
from orchestrator.model.protocol.filter_calls import REWROTE, FilterCall, FilterResult
from orchestrator.model.protocol.messages import Ended
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason
from orchestrator.model.values import format_duration
from orchestrator.node.executor import Launch, Postponed

if TYPE_CHECKING:
    from orchestrator.controller.filters.formats import JobFile

AT_ONCE = 16  # of each kind, so that neither can hold up the other
_OUTPUT_KEPT = 1000


class Filters:
    def __init__(self, state_dir: Path, loop: Loop) -> None:
        self._loop = loop
        self._folder = state_dir / layout.FILTERS
        self._environment = users.task_environment() | {"ORCHESTRATOR_STATE": str(state_dir)}
        self._slots = FilterSlots()
        self._turns = {is_submission: asyncio.Semaphore(AT_ONCE) for is_submission in (True, False)}
        self._running: dict[int, asyncio.Task[None]] = {}
        self._answered = asyncio.Event()
        shutil.rmtree(self._folder, ignore_errors=True)

    def carry_out(self, decisions: Decisions) -> None:
        for call_id in decisions.canceled_calls:
            if task := self._running.pop(call_id, None):
                task.cancel()
        for call in decisions.filter_calls:
            self._running[call.id] = asyncio.create_task(self._answer(call))

    def cancel_all(self) -> None:
        while self._running:
            _, task = self._running.popitem()
            task.cancel()
        self._wake_waiters()

    async def next_answer(self) -> None:
        await self._answered.wait()

    async def close(self) -> None:
        tasks = list(self._running.values())
        self.cancel_all()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._slots.close()

    def _wake_waiters(self) -> None:
        self._answered.set()
        self._answered = asyncio.Event()

    async def _answer(self, call: FilterCall) -> None:
        async with self._turns[call.arguments is None]:
            try:
                result = await self._run(call)
                if result.rewritten:  # it may name another owner
                    await self._loop.memberships.prepare([], [result.rewritten])
            except (OSError, sqlite3.Error) as error:
                result = FilterResult(call.id, None, fault=f"could not run: {getattr(error, 'strerror', error)}")
            except Exception as error:
                log_fault(error, "the filter counts as having given no answer")
                result = FilterResult(call.id, None, fault=f"could not run, after an {internal_error(error).message}")
        with suppress(UserError):
            await self._loop.submit(FilterAnswered(result))
        self._running.pop(call.id, None)
        self._wake_waiters()

    async def _run(self, call: FilterCall) -> FilterResult:
        from orchestrator.controller.filters.formats import JobFile  # it loads all that knows HPC Pack's XML

        if why := await in_own_thread(lambda: trust.why_unusable(call.filter.program, self._loop.is_admin_blocking)):
            return FilterResult(call.id, None, fault=f"is unusable, as {why}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
            job_file = await asyncio.to_thread(JobFile, call, folder, self._folder.parent)
            output_file = Path(folder, "output")
            report = await self._slots.run(self._launch(call, job_file.path, output_file))
            result = _result(call, report, output_file)
            if call.arguments is None and result.exit_code == REWROTE:
                return await asyncio.to_thread(_with_rewrite, result, job_file)
            return result

    def _launch(self, call: FilterCall, job_file: Path, output_file: Path) -> Launch:
        about = {"ORCHESTRATOR_JOB": call.job["metadata"]["name"], "ORCHESTRATOR_JOB_ID": str(call.status["id"])}
        return Launch(
            id=call.id,
            argv=[call.filter.program, str(job_file), *(call.arguments or ())],
            env=self._environment | about | {"PWD": call.filter.folder},
            work_dir=call.filter.folder,
            stdin=None,
            files=dict.fromkeys(("stdout", "stderr"), str(output_file)),
            logs={},
            run_time=call.filter.timeout,
            stop_signal="SIGKILL",
            grace_period=0,
            valid_exit_codes=frozenset({(0, 0)}),  # a range up to 255 would take a death by a signal for an answer
            kind=TaskKind.BASIC,
            ready=None,
        )


def _result(call: FilterCall, report: Ended | Postponed, output_file: Path) -> FilterResult:
    if isinstance(report, Postponed):
        return FilterResult(call.id, None, fault=f"could not run: {report.why}")
    output = ""
    with suppress(FileNotFoundError), open(output_file, "rb") as stream:
        # The end, since that is where a script says why it failed.
        stream.seek(max(os.fstat(stream.fileno()).st_size - _OUTPUT_KEPT, 0))
        output = stream.read().decode(errors="replace").strip()
    if report.reason in (Reason.SUCCEEDED, Reason.EXIT_CODE):
        return FilterResult(call.id, report.exit_code, output)
    if report.reason is Reason.RUN_TIME_EXCEEDED:
        return FilterResult(call.id, None, output, f"timed out after {format_duration(call.filter.timeout)}")
    return FilterResult(call.id, None, output, report.message)


def _with_rewrite(result: FilterResult, job_file: "JobFile") -> FilterResult:
    try:
        return msgspec.structs.replace(result, rewritten=job_file.rewritten())
    except OSError as error:
        return msgspec.structs.replace(result, fault=f"exited with 1, but its file cannot be read: {error.strerror}")
    except UserError as error:
        return msgspec.structs.replace(result, fault=f"rewrote the job to something invalid ({error.message})")
