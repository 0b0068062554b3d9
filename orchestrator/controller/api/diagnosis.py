"""Finds out for `doctor` what only a controller can: how its nodes and its channels are doing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from orchestrator.controller.api.requester import Requester
from orchestrator.controller.loop import Loop
from orchestrator.controller.nodes.connection import RunnerConnection
from orchestrator.controller.threads import in_own_thread
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.inspections import CONNECTING_TIMEOUT, CONTROLLER_TIMEOUT, Diagnosis, NodeReport
from orchestrator.model.protocol.messages import Inspect, ReadLog
from orchestrator.model.spec.resources import Machine
from orchestrator.notify.probing import probe_channels
from orchestrator.store.reader import Reader

_FILES_SOUGHT = 5
_POLL_INTERVAL = 0.05


class _Question(NamedTuple):
    nodes: list[str]
    order: Inspect
    accounts_in_use: list[str]


async def diagnose(
    loop: Loop,
    read: Callable[[Callable[[Reader], Any]], Awaitable[Any]],
    runner_of: Callable[[str], RunnerConnection | None],
    requester: Requester,
) -> Diagnosis:
    question: _Question = await read(partial(_question, loop.machine, requester))
    probe = partial(probe_channels, loop.cluster.notifications, CONTROLLER_TIMEOUT)
    channel_faults = in_own_thread(probe) if requester.is_admin else None
    await _let_runners_connect(loop, runner_of)
    runners = {name: runner for name in question.nodes if (runner := runner_of(name))}
    reports = await asyncio.gather(*(_ask(runner, question.order) for runner in runners.values()))
    return Diagnosis(
        is_admin=requester.is_admin,
        nodes=dict(zip(runners, reports, strict=True)),
        accounts=question.order.accounts,
        accounts_in_use=question.accounts_in_use,
        channel_faults=await channel_faults if channel_faults else {},
    )


async def _let_runners_connect(loop: Loop, runner_of: Callable[[str], RunnerConnection | None]) -> None:
    """Waits briefly for the runners that are expected, which may be starting or being replaced."""
    give_up_at = time.monotonic() + CONNECTING_TIMEOUT
    while loop.core and time.monotonic() < give_up_at:
        runners = map(runner_of, (*loop.core.local_nodes, *loop.core.expected_nodes))
        if all(runner and runner.revision is not None for runner in runners):
            return
        await asyncio.sleep(_POLL_INTERVAL)


def _question(machine: Machine, requester: Requester, reader: Reader) -> _Question:
    """Works out what to ask the nodes. An ordinary user learns of no account but their own."""
    owners = active_owners = {requester.user}
    if requester.is_admin:
        active_owners = {record.source.owner for record in reader.active_jobs()}
        owners = {requester.user, *reader.owners()}
    files = [file.path for file in reader.files()[:_FILES_SOUGHT]]
    order = Inspect(0, reader.header().folder, files, sorted(set(map(machine.account_for, owners))))
    nodes = [node.name for node in reader.nodes()]
    return _Question(nodes, order, sorted(set(map(machine.account_for, active_owners))))


async def _ask(runner: RunnerConnection, order: Inspect) -> NodeReport:
    if runner.revision is None:
        return NodeReport(is_silent=True)
    sent_at = time.time()
    try:
        async with asyncio.timeout(CONTROLLER_TIMEOUT):
            if not runner.can_be_inspected:
                # Every release answers a request for a log, which at least shows that the runner is alive.
                await runner.read_log(ReadLog(0, "root", "logs/none", 0, 0))
                return NodeReport()
            answer = await runner.inspect(order)
    except (TimeoutError, UserError):
        return NodeReport(is_silent=True)
    # As in NTP: the two ways are taken to be equally long, and the offset is wrong by at most half of their sum.
    there = answer.received_at - sent_at
    back = time.time() - answer.answered_at
    return NodeReport(answer.facts, clock_offset=(there - back) / 2, clock_error=abs(there + back) / 2)
