"""The rig with the controller's own supervisor around the core, and exceptions planted in the core's functions."""

from functools import wraps

from orchestrator.controller.supervisor import Pending, Supervisor
from orchestrator.core.admission import job_runs
from orchestrator.core.engine import inputs, job_review
from orchestrator.core.engine.core import Core
from orchestrator.core.execution import node_tasks, results, stopping
from orchestrator.core.nodes import availability, lost_nodes
from orchestrator.core.reconciler import folder_pass
from orchestrator.core.scheduler import activation_filters, cycle
from orchestrator.core.state.job import Job
from orchestrator.model.errors import UserError
from orchestrator.model.records.transfers import Changes
from orchestrator.store.writer import Writer
from tests.support.rig import ROOT, Rig


def _job_name(world, job, *_):
    return job.record.name


def _reported_job(world, report):
    attempt = world.attempts.get(report.id)
    return attempt and world.jobs[attempt.job_id].record.name


def _any_project(world):
    return max((job.record.project for job in world.jobs.values()), default="")


# Where an exception can be planted, and how to find the name of what is being worked on there.
JOB_SITES = {
    "load": (Job, "_follow_spec", lambda job, spec: job.record.name),
    "declare": (job_runs, "declare_job", lambda world, document, *rest: document["metadata"]["name"]),
    "review": (job_review, "_prepare", _job_name),
    "schedule": (cycle._Pass, "_serve", lambda _, job, *rest: job.record.name),
    "dispatch": (job_review, "dispatch", _job_name),
    "tend": (node_tasks, "reconcile_node_tasks", _job_name),
    "started": (results, "started", _reported_job),
    "ended": (results, "ended", _reported_job),
    "halt": (stopping, "stop_job", _job_name),
    "lose": (lost_nodes, "end_as_lost", lambda world, attempt, why: world.jobs[attempt.job_id].record.name),
    "save": (Writer, "_save_task", lambda store, change: store.record(change.job_id).name),
}
SITES = JOB_SITES | {
    "node": (availability, "_update", lambda world, node: node.name),
    "folder": (folder_pass, "_record_files", lambda *_: "any"),
    "pass": (activation_filters, "tidy", lambda world, *_: "any"),
    # A fault that one job brings about, in code that is working on no job.
    "nameless": (cycle, "FreeResources", _any_project),
}


class Faults:
    def __init__(self, monkeypatch):
        self.planted = set()  # of sites and names
        self.raised = 0
        for site, (holder, attribute, name_of) in SITES.items():
            monkeypatch.setattr(holder, attribute, self._trap(site, getattr(holder, attribute), name_of))

    def plant(self, site, name):
        self.planted.add((site, name))

    def _trap(self, site, function, name_of):
        @wraps(function, updated=())
        def trapped(*arguments):
            is_planted = bool(self.planted) and (site, name_of(*arguments)) in self.planted
            result = function(*arguments)  # first, so that the exception leaves things half changed
            if is_planted:
                self.raised += 1
                raise ZeroDivisionError(f"planted in {site}")
            return result

        return trapped


class _Inputs:
    """Stands where the rig expects a core. As in the controller, inputs wait for the next step."""

    def __init__(self, supervisor):
        self._supervisor = supervisor
        self._inbox = []

    def __getattr__(self, name):
        return getattr(self._supervisor.running_core(), name)

    def step(self):
        batch, self._inbox = self._inbox, []
        self._supervisor.step(batch)

    def submit(self, given):
        self._inbox.append(Pending(given, self._supervisor.generation))
        return self._inbox[-1]

    def ask(self, given):
        pending = self.submit(given)
        self.step()
        if isinstance(pending.outcome, UserError):
            raise pending.outcome
        return pending.outcome

    def command(self, now, command, user):
        return self.ask(inputs.CommandGiven(command, user, "command"))

    def explain(self, now, job, user):
        return self.ask(inputs.ExplanationAsked(job, user))

    def folder_seen(self, now, view, confirm=False):
        return self.ask(inputs.FolderSeen(view, confirm))

    def filter_answered(self, now, result):
        self.submit(inputs.FilterAnswered(result))

    def node_joined(self, now, name, hardware):
        self.submit(inputs.NodeJoined(name, hardware))

    def node_reported(self, now, name, message):
        self.submit(inputs.NodeHeard(name, [message], self.has_joined(name)))

    def node_disconnected(self, name):
        self.submit(inputs.NodeDisconnected(name, self.has_joined(name)))

    def node_lost(self, now, name):
        self.submit(inputs.NodeLost(name))


class SupervisedRig(Rig):
    def load(self):
        self.supervisor = Supervisor(self._load_core, self.store, self._save, lambda: self.now)
        self.supervisor.on_saved = self.carry_out
        self.supervisor.on_dropped = self._start_over
        self.core = _Inputs(self.supervisor)
        self._start_over()
        self.wants_scan = False
        self.commit()

    def commit(self):
        self.core.step()
        return Changes(), {}

    def carry_out(self, decisions):
        """A line that has broken carries nothing, although the core may have yet to hear of the break."""
        connected = {name for name, runner in self.runners.items() if runner.is_connected}
        orders = {name: sent for name, sent in decisions.orders.items() if name in connected}
        super().carry_out(decisions._replace(orders=orders))

    def exchange(self):
        """Until the core has lasted through a whole exchange."""
        for _ in range(50):
            generation = self.supervisor.generation
            super().exchange()
            if generation == self.supervisor.generation:
                return
        raise AssertionError("the core is rebuilt again and again")

    def _save(self, changes):
        self.store.commit(changes)  # looked up each time, since a test may watch it

    def _load_core(self, quarantines):
        core = Core(self.store.snapshot(), self.store, self.now, f"boot-{self.boots}", self.machine, quarantines)
        core.watch(ROOT)
        return core

    def _start_over(self):
        self.unanswered, self.wants_scan = [], True
        for runner in self.runners.values():
            runner.hang_up()
