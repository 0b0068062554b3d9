"""Words one message and sends it, within its channel's time limit."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.controller.api.log_reads import LogReads
from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop
from orchestrator.controller.threads import in_own_thread
from orchestrator.model.errors import UserError, describe_exception
from orchestrator.model.protocol.commands import GetLog
from orchestrator.model.records.notices import JobFacts, Occurrence
from orchestrator.model.spec.notifications import check_recipients
from orchestrator.model.terminal_text import without_escapes
from orchestrator.model.values import format_duration
from orchestrator.notify import channels
from orchestrator.notify.errors import NotSent, Rejected
from orchestrator.notify.messages import FailureLog, Site, compose, most_telling
from orchestrator.views.logs import quotable_streams

_LOG_WITHIN = 3.0  # after that, a message has only the last line, which is in the store
_LOG_BYTES = 4096
_LOG_LINES = 10
_MARGIN = 2.0  # lets a channel that keeps to its time limit give its own account


async def send(loop: Loop, logs: LogReads, name: str, occurrences: list[Occurrence], to: list[str]) -> None:
    """Sends occurrences as one message, through the channel as the Cluster now declares it. Raises NotSent."""
    settings = loop.cluster.notifications
    channel = settings.channels.get(name)
    if channel is None:
        raise NotSent("the Cluster no longer has this channel")
    try:
        check_recipients(name, to, settings.channels)
        failed = {one.id: one.job for one in most_telling(occurrences) if one.job and one.job.failures}
        found = await asyncio.gather(*(_failure_log(loop, logs, job) for job in failed.values()))
        failure_logs = {key: log for key, log in zip(failed, found, strict=True) if log}
        site = Site(settings.cluster_name, settings.url, loop.cluster.timezone or loop.machine.timezone)
        message = compose(occurrences, failure_logs, to, site)
        async with asyncio.timeout(channel.timeout + _MARGIN):
            await in_own_thread(lambda: channels.send(channel, settings.folder, message, to))
    except NotSent:
        raise
    except TimeoutError:
        raise NotSent(f"it took longer than {format_duration(channel.timeout)}") from None
    except UserError as error:
        raise Rejected(error.message) from None
    except Exception as error:
        log_fault(error, "the message is tried again")
        raise Rejected(f"sending raised {describe_exception(error)}") from None


async def _failure_log(loop: Loop, logs: LogReads, job: JobFacts) -> FailureLog | None:
    """Returns how a job's first failure ended, with the end of its standard error or, if that is empty, its output."""
    failure = job.first_attempted
    if failure is None or loop.storage.fatal:
        return None
    attempt = loop.store.attempt(job.id, failure.task_id, failure.subtask, failure.attempt)
    if attempt is None:
        return None
    with suppress(UserError, TimeoutError):
        async with asyncio.timeout(_LOG_WITHIN):
            for stream in quotable_streams(loop.store, attempt, failure.label.partition("/")[0]):
                start = GetLog(job.id, failure.task_id, failure.subtask, failure.attempt, stream, 0, _LOG_BYTES)
                if lines := await _last_lines(logs, start, job.owner):
                    return FailureLog(attempt.message, attempt.node, stream, lines)
    return FailureLog(attempt.message, attempt.node, "stderr", [attempt.last_line] if attempt.last_line else [])


async def _last_lines(logs: LogReads, start: GetLog, owner: str) -> list[str]:
    piece = await logs.piece(start, owner)
    if piece.size > _LOG_BYTES:
        piece = await logs.piece(replace(start, offset=piece.size - _LOG_BYTES), owner)
    return without_escapes(piece.data).rstrip().splitlines()[-_LOG_LINES:]
