"""Prometheus metrics. Gauges are read from the state at each scrape; counters start at 0 with the controller."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web
from msgspec.structs import astuple
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from orchestrator.controller.api.requests import Requests
from orchestrator.core.engine import Decisions
from orchestrator.model.backups import BackupStatus
from orchestrator.model.protocol.commands import ChannelStatus
from orchestrator.model.records.usage import Usage
from orchestrator.model.states import ENDED, WAITING, NodeState, Reason, State
from orchestrator.store.reader import Reader
from orchestrator.views.cluster import held_removals
from orchestrator.views.jobs import job_counts
from orchestrator.views.nodes import node_views
from orchestrator.web.params import user_of

_ENDINGS = sorted(state.value for state in ENDED)


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._totals = Usage()

    def count(self, decisions: Decisions) -> None:
        """Adds what a commit has entered for owners to the counters. A node's entries repeat the same work."""
        for (account, _slot), usage in decisions.changes.usage.items():
            is_node, _name, _project = account
            if not is_node:
                # Reports take back the failure of work that is adopted, but a counter may never fall.
                self._totals.add(Usage(*(max(figure, 0) for figure in astuple(usage))))

    async def answer(self, request: web.Request) -> web.Response:
        gauges = await self._requests.read_as(user_of(request), lambda reader: list(_gauges(reader)))
        requester = await self._requests.requester(user_of(request))
        status = self._requests.status(is_admin=requester.is_admin)
        health_error = _gauge("trouble", "1 while the controller reports trouble", bool(status.health_error))
        gauges += _backup_gauges(status.backup or BackupStatus())
        if requester.is_admin:
            gauges += _channel_gauges(status.channels)
        body = generate_latest(_Scrape([health_error, *gauges, *self._counters()]))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _counters(self) -> Iterator[Metric]:
        totals = self._totals
        for kind, noun in (("jobs", "Jobs"), ("subtasks", "Sub-tasks that ran and")):
            ended = CounterMetricFamily(f"orchestrator_{kind}_ended", f"{noun} ended", labels=["state"])
            for state in _ENDINGS:
                ended.add_metric([state], getattr(totals, f"{kind}_{state.lower()}"))
            yield ended
        yield CounterMetricFamily("orchestrator_jobs_started", "Jobs started", totals.jobs_started)
        yield CounterMetricFamily("orchestrator_job_wait_seconds", "The waits of those jobs", totals.total_wait)


def _gauges(reader: Reader) -> Iterator[Metric]:
    counts = job_counts(reader)
    active = reader.active_jobs()
    yield _by("jobs", "Jobs in history", "state", {state.value: counts.get(state, 0) for state in State})
    subtasks = {state: sum(getattr(job.counts, state.lower()) for job in active) for state in ("Queued", "Running")}
    yield _by("subtasks", "Sub-tasks of active jobs", "state", subtasks)
    waiting = [job for job in active if job.state in WAITING]
    yield _by("waiting_jobs", "Jobs that wait", "reason", Counter(job.reason.value for job in waiting))
    waits = (
        time.time() - job.submitted_at
        for job in waiting
        if job.started_at is None and job.reason is not Reason.SCHEDULED
    )
    yield _gauge("longest_wait_seconds", "Of the jobs that have yet to start", max(waits, default=0))
    nodes = {node.name: node.status for node in node_views(reader, has_controller=True)}
    states = Counter(node.state for node in nodes.values())
    yield _by("nodes", "Nodes", "state", {state.value: states[state] for state in NodeState})
    yield _by("node_cores", "A node's cores", "node", {name: node.cores for name, node in nodes.items()})
    held = {name: node.held_cores for name, node in nodes.items()}
    yield _by("node_cores_held", "Those that jobs hold", "node", held)
    deadlines = [job.deadline for job in active if job.deadline]
    yield _gauge("late_jobs", "Active jobs that are Late", sum(deadline.is_met is False for deadline in deadlines))
    yield _gauge("at_risk_jobs", "Active jobs that are AtRisk", sum(deadline.is_at_risk for deadline in deadlines))
    yield _gauge("invalid_files", "Files with an error", len(reader.invalid_files()))
    yield _gauge("held_removals", "Removals that wait to be confirmed", len(held_removals(reader)))


def _channel_gauges(channels: list[ChannelStatus]) -> Iterator[Metric]:
    now = time.time()
    waiting = {channel.name: channel.waiting or 0 for channel in channels}
    failing = {channel.name: int(channel.failing_since is not None) for channel in channels}
    ages = {channel.name: int(now - (channel.oldest_time or now)) for channel in channels}
    yield _by("notices_waiting", "Notices that are yet to be delivered", "channel", waiting)
    yield _by("oldest_notice_seconds", "The age of the oldest of those", "channel", ages)
    yield _by("channel_failing", "1 while a notice that has failed is waiting", "channel", failing)


def _backup_gauges(backup: BackupStatus) -> Iterator[Metric]:
    if backup.time:
        yield _gauge("last_backup_timestamp_seconds", "The time of the last good backup", backup.time)
    if backup.path:
        yield _by("last_backup_info", "Where that backup was written", "path", {backup.path: 1})
    if backup.every:
        yield _gauge("backup_interval_seconds", "The time between automatic backups", backup.every)
    yield _gauge("backup_failing", "1 if the last automatic backup failed", backup.failed_at is not None)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"orchestrator_{name}", meaning, value)


def _by(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    kind = GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=[label])
    for key, value in values.items():
        kind.add_metric([key], value)
    return kind
