"""The shipped core and the real store on a virtual clock, with a folder and runners that exist only in memory."""

import posixpath
import re
import sqlite3
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import lru_cache, partial

from msgspec.structs import replace

from orchestrator.core.engine.core import Core
from orchestrator.core.placement.units import footprint
from orchestrator.core.scheduler import queue_order
from orchestrator.core.state.timers import Now
from orchestrator.manifest.reading import read_manifests
from orchestrator.model.folder import Directory, FolderView
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.protocol.filter_calls import FilterResult
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.records.recovery import Evidence
from orchestrator.model.spec.resources import NOTHING, Hardware, Machine
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.targets import parse_target
from orchestrator.store.database import open_empty, open_for_writing
from orchestrator.store.writer import Writer
from orchestrator.views.jobs import explanation_view, find_job, job_view
from orchestrator.views.subtasks import subtask_views
from orchestrator.views.tasks import select_tasks
from tests.support.cached_reader import CachedReader
from tests.support.fake_disk import FakeDisk
from tests.support.manifests import document_of, sheet_among, text_of
from tests.support.simulated_runner import SimulatedRunner

ROOT = "/jobs"
NODE = "node"
MIDNIGHT_2027 = 1798761600.0  # 2027-01-01T00:00Z


@lru_cache(maxsize=512)
def _read(path, text, sheets):
    return read_manifests(path, text.encode(), partial(sheet_among, dict(sheets)))


@contextmanager
def rig_maker():
    """Yields a function that makes rigs. At the end, each is checked against a fresh reading of its whole store."""
    rigs = []

    def make(kind=Rig, **node):
        rigs.append(kind(**node))
        return rigs[-1]

    try:
        yield make
        for rig in rigs:
            rig.saved = rig.store
            rig.check_invariants()
    finally:
        for rig in rigs:
            rig.store.close()


class Rig:
    def __init__(self, state_dir=None, cores=2, gpus=0, memory=8 * 2**30):
        connection = open_for_writing(state_dir) if state_dir else open_empty()
        connection.execute("PRAGMA synchronous = OFF")
        self.store = Writer(connection)
        self.saved = self.store  # what the checks read
        groups = defaultdict(frozenset, ada=frozenset(["students"]))
        self.machine = Machine(NODE, cores, 1, memory, [str(number) for number in range(gpus)], groups=groups)
        self.cpus = [list(range(cores))]  # by socket: those that every runner may use
        self.boots = 0
        self.starts = []
        self.task_duration = 1.0
        self.now = Now(MIDNIGHT_2027, 1000.0)
        self.runners = {}
        self.remote = {}  # the hardware of nodes on other machines
        self.cut = set()  # those of them that cannot be reached
        self.files, self.sheets = {}, {}
        self.owners = {}  # by file; otherwise ada owns the jobs and root the rest
        self._viewed = self._view = None
        self.checkouts = None  # if set, the next core asks it for commits
        self.calls = []
        self.disk = FakeDisk(self)
        self.filters = {}  # by command: given a call, each returns an exit code, a FilterResult, or None to hang
        self.load()
        self.connect()

    # The controller

    def load(self, evidence=None):
        boot = f"boot-{self.boots}"
        self.core = Core(self.store.snapshot(), self.store, self.now, boot, self.machine, checkouts=self.checkouts)
        if evidence:
            self.core.hold_for_recovery(evidence)
        self.core.watch(ROOT)
        self.unanswered, self.wants_scan = [], False
        self.disk.questions.clear()
        for runner in self.runners.values():
            runner.hang_up()
        self.commit()

    @property
    def world(self):
        """The core's private state, for checking it against the store."""
        return self.core._world

    def connect(self, names=None):
        for name in names or [*self.core.local_nodes, *(name for name in self.remote if name not in self.cut)]:
            if name not in self.runners:
                self.runners[name] = SimulatedRunner(name, self)
            runner = self.runners[name]
            if not runner.is_connected:
                if name in self.remote:
                    self.core.node_joined(self.now, name, self.remote[name])
                    self.commit()
                self.core.node_reported(self.now, name, runner.hello())
                self.commit()

    def commit(self):
        decisions = self.core.decide(self.now)
        self.store.commit(decisions.changes)
        self.carry_out(decisions)
        return decisions.changes, decisions.orders

    def carry_out(self, decisions):
        _, orders, calls, canceled, wants_scan, file_questions = decisions
        self.disk.questions += file_questions
        self.wants_scan |= wants_scan
        self.calls += calls
        self.unanswered = [call for call in self.unanswered + calls if call.id not in canceled]
        for name, runner in self.runners.items():
            runner.orders += orders.get(name, ())
            if name not in self.core.local_nodes and name not in self.remote:
                assert not runner.held or self.world.header.recovery_hold  # a backup may lack the node
                runner.hang_up()

    def join(self, name, cores=1, **facts):
        self.remote[name] = replace(Hardware(f"{name}.example", cores, 1, 2**30, []), **facts)
        self.cut.discard(name)
        self.exchange()

    def cut_off(self, name):
        self.cut.add(name)
        self.runners[name].hang_up()
        self.core.node_disconnected(name)

    def lose(self, name):
        self.cut_off(name)
        self.core.node_lost(self.now, name)
        self.exchange()

    def bring_back(self, name):
        self.cut.discard(name)
        self.exchange()

    def restart(self):
        self.load()
        self.scan()

    def back_up(self):
        self.store.connection.backup(backup := sqlite3.connect(":memory:"))
        return backup

    def restore(self, backup, is_marked=False, connects=True):
        """Puts an old database back: by hand, or as `orchestrator restore` does, which marks it."""
        backup.backup(self.store.connection)
        if self.saved is not self.store:
            self.saved.forget()
        if is_marked:
            self.load(Evidence(["it was restored"], 100_000, 0, restore_epoch=1))
        else:
            self.load()
        if connects:
            self.scan()
        else:
            self.core.folder_seen(self.now, self.view())
            self.exchange(connects=False)

    def reboot(self, spared=()):
        """Reboots the controller's machine, and every node but those named."""
        self.boots += 1
        for name, runner in self.runners.items():
            if name not in spared:
                runner.reboot()

    def exchange(self, connects=True):
        """Passes messages both ways until there are none."""
        self.commit()
        if connects:
            self.connect()
        for _ in range(1000):
            busy = [
                runner
                for runner in self.runners.values()
                if runner.is_due or (runner.is_connected and (runner.orders or runner.pending or runner.answers))
            ]
            if not busy and not self.answer_filters() and not self.disk.answer():
                return
            for runner in busy:
                while runner.is_connected and runner.orders:
                    runner.obey(runner.orders.popleft())
                while runner.answers:
                    self.core.node_reported(self.now, runner.name, runner.answers.popleft())
                runner.start_what_fits()
                if runner.pending:
                    self.core.node_reported(self.now, runner.name, runner.flush())
            self.commit()
        raise AssertionError("the controller and a runner never stop talking")

    def answer_filters(self):
        """Returns whether the core has been told anything."""
        for call in self.unanswered:
            if (answer := self.filters[call.filter.command](call)) is not None:
                self.unanswered.remove(call)
                self.core.filter_answered(
                    self.now, FilterResult(call.id, answer) if isinstance(answer, int) else answer
                )
                return True
        wants_scan, self.wants_scan = self.wants_scan, False
        if wants_scan:
            self.core.folder_seen(self.now, self.view())
        return wants_scan

    @property
    def runner(self):
        return self.runners[NODE]

    @property
    def processes(self):
        return sorted((held for runner in self.runners.values() for held in runner.running), key=self.starts.index)

    def advance(self, seconds, wall=None):
        self.now = Now(self.now.wall + (seconds if wall is None else wall), self.now.monotonic + seconds)
        return self.scan()

    # The folder

    def view(self):
        if self._viewed != (self.files, self.sheets, self.owners):
            self._viewed = dict(self.files), dict(self.sheets), dict(self.owners)
            files = [self.read_file(name, text) for name, text in sorted(self.files.items())]
            folders = (ROOT, *(posixpath.dirname(file.path) for file in files))
            self._view = FolderView(ROOT, {file.path: file for file in files}, dict.fromkeys(folders, Directory("1")))
        return self._view

    def read_file(self, name, text):
        """Returns what the folder would show for a file with this text."""
        names_a_sheet = any(posixpath.basename(sheet) in text for sheet in self.sheets)
        file = _read(posixpath.join(ROOT, name), text, tuple(self.sheets.items()) if names_a_sheet else ())
        return replace(file, owner=self.owner_of(name, text))

    def owner_of(self, name, text):
        is_policy = re.search(r'"kind": "(Cluster|JobTemplate|Node|NodeTemplate)"', text)
        return self.owners.get(name, "root" if is_policy else "ada")

    def scan(self, confirm=False):
        steps = self.core.folder_seen(self.now, self.view(), confirm)
        self.exchange()
        return steps

    def put(self, *documents, path=None):
        self.files[path or f"{documents[0]['metadata']['name']}.yaml"] = text_of(*documents)
        return self.scan()

    def put_sheet(self, text, name="s.csv"):
        self.sheets[name] = text
        return self.scan()

    def remove(self, path):
        del self.files[path]
        return self.scan()

    # People and processes

    def do(self, kind, target, *arguments, user="ada", **fields):
        return self.command(getattr(commands, kind)(parse_target(target), *arguments, **fields), user)

    def command(self, command, user=None):
        user = user or ("root" if isinstance(command, commands.SetNodeState) else "ada")
        try:
            while (reply := self.core.command(self.now, command, user)) is None:
                self.exchange()
                assert not self.core.awaits_filter("command")
        finally:
            self.exchange()
        return reply

    def submit(self, document, user=None):
        return self.command(commands.Submit([SubmittedManifest(document_of(document), ROOT)]), user)

    def run(self, document, rerun=False):
        path = f"{ROOT}/{document['metadata']['name']}.yaml"
        return self.command(commands.RunJobs([SubmittedManifest(document_of(document), ROOT, path)], rerun))

    def held(self, label, on=None):
        (held,) = [held for held in self.processes if held.label == label and on in (None, held.runner.name)]
        return held

    def end(self, label, ending=Ending.SUCCEEDED, on=None):
        self._end(self.held(label, on), ending)

    def _end(self, held, ending):
        held.runner.end(held, ending)
        held.runner.start_what_fits()
        self.exchange()

    def fail(self, label):
        self.end(label, Ending.FAILED)

    def let_stops_happen(self):
        while stopping := [held for held in self.processes if held.stop_grace is not None]:
            self._end(stopping[0], Ending.STOPPED)  # after a restore, two instances of a Service may share a label

    def drain(self, failing=()):
        """Ends all that runs. Those named fail, as does all on a node named. Returns their labels."""
        ended = []
        self.let_stops_happen()
        while self.processes:
            ended.append(label := self.processes[0].label)
            self.end(label, Ending.FAILED if {label, self.held(label).runner.name} & set(failing) else Ending.SUCCEEDED)
            self.let_stops_happen()
        return ended

    # What users see

    @property
    def running(self):
        return [held.label for held in self.processes]

    @property
    def placed(self):
        return {held.label: held.runner.name for held in self.processes}

    def allocation(self, name="j"):
        return {allocation["node"]: allocation["cores"] for allocation in self.status(name)["allocation"]}

    def cores(self, name="j"):
        return sum(self.allocation(name).values())

    def explain(self, name="j"):
        return explanation_view(self.core.explain(self.now, name, "root")).as_data()

    def faults(self):
        return [entry.message for file in self.store.files() for entry in file.diagnostics]

    def spec(self, name="j"):
        return job_view(self.store, find_job(self.store, name)).as_data()["spec"]

    def node_states(self):
        return {record.name: (record.state, record.reason) for record in self.store.nodes()}

    def status(self, name="j"):
        return job_view(self.store, find_job(self.store, str(name))).status.as_data()

    def state(self, name="j"):
        status = self.status(name)
        return status["state"], status["reason"]

    def conditions(self, name="j"):
        return [condition["type"] for condition in self.status(name)["conditions"]]

    def subtasks(self, name="j"):
        tasks = select_tasks(self.store, find_job(self.store, str(name)))
        rows = ((task, view.as_data()) for task in tasks for view in subtask_views(self.store, task))
        return {f"{task.name}/{view['index']}" if task.has_indexes else task.name: view for task, view in rows}

    def outcomes(self, name="j"):
        return {label: (view["state"], view["reason"]) for label, view in self.subtasks(name).items()}

    # What must always hold

    def cache_checks(self):
        """Makes the checks read only what has been written since the last time, for tests that check very often."""
        self.saved = CachedReader(self.store.connection)

    def is_given_up(self, held):
        # A restored database may lack the item of a running attempt, which is then stopped.
        is_stray = self.world.header.restore_epoch and held.grant.id in self.world.nodes[held.runner.name].strays
        return (held.runner.name in self.remote or is_stray) and held.grant.id not in self.world.attempts

    def check_accounts(self):
        """The sums by account, their stored records and the queue's lanes agree with the jobs."""
        world = self.world
        cores = Counter()
        for job in world.holders.values():
            account = job.record.project.lower(), job.record.source.owner
            cores[account] += sum(footprint(world, allocation).cores for allocation in job.allocations.values())
        for job in world.quarantined.values():
            cores[job.record.project.lower(), job.record.source.owner] += sum(size.cores for size in job.held.values())
        assert +cores == +Counter(
            {account: held.cores for account, held in world.account_table.held_by_account.items()}
        )
        assert +cores == +Counter({use.account: use.cores for use in self.saved.recent_use()})
        in_turn = [job.id for job in queue_order.in_force(world).in_turn()]
        assert sorted(in_turn) == sorted(key.job_id for key in world.scheduler.queue)

    def check_invariants(self):
        world, processes = self.world, self.processes
        for node in world.nodes.values():
            held = sum((allocation.record.size for allocation in node.allocations.values()), NOTHING)
            assert held == node.held
            assert held.fits_in(node.size), "a core is given twice"
            assert len(node.allocations) < 2 or not any(
                allocation.record.exclusive for allocation in node.allocations.values()
            )
            work = [held for held in processes if held.runner.name == node.name and held.is_work]
            work = [held for held in work if not self.is_given_up(held)]
            # A job that was granted ahead may start on a late order. Until that is heard, its node's cores are kept.
            has_unheard_start = any(one.grant.allocation_id in world.empty_allocations for one in work)
            limit = node.size if has_unheard_start else held
            assert sum((one.grant.size for one in work), NOTHING).fits_in(limit), "a runner uses more than is held"
        in_use = sum((Counter(job.record.licenses) for job in world.jobs.values()), Counter())
        assert in_use == +Counter(world.licenses.in_use)
        assert sorted(world.holders) == sorted({allocation.record.job_id for allocation in world.allocations.values()})
        self.check_accounts()
        granted = [held for runner in self.runners.values() for held in runner.held.values()]
        granted = [held for held in granted if not self.is_given_up(held)]
        at_once = Counter((held.definition.job_id, held.definition.task_id, held.grant.index) for held in granted)
        assert set(at_once.values()) <= {1}, "a sub-task is granted twice at once"
        runs = {(held.definition.job, held.definition.job_id) for held in granted if held.started}
        assert len(runs) == len(dict(runs)), "two runs of one job overlap"
        assert {held.grant.id for held in granted} <= world.attempts.keys(), "a runner holds what the core forgot"

        saved = self.saved.snapshot()
        assert {attempt.id: attempt for attempt in saved.attempts} == world.attempts
        assert saved.allocations == [allocation.record for _, allocation in sorted(world.allocations.items())]
        assert (saved.header, saved.declarations, saved.files) == (
            world.header,
            world.folder.declarations,
            world.folder.files,
        )
        assert {node.name: node for node in saved.nodes} == {name: node.record for name, node in world.nodes.items()}
        assert [job.record.id for job in saved.jobs] == sorted(world.jobs)
        for stored in saved.jobs:
            job = world.jobs[stored.record.id]
            assert (stored.record, stored.versions) == (job.record, job.versions)
            for task in stored.tasks:
                loaded = job.tasks[task.record.id]
                assert (task.record, task.numbering) == (loaded.record, loaded.numbering)
                assert task.ranges == list(loaded.subtasks.rows())
                in_hand = {
                    number
                    for first, last, status in loaded.subtasks.ranges()
                    if status.reason in (Reason.STARTING, Reason.RUNNING, Reason.WAITING_FOR_RELEASE)
                    for number in range(first, last + 1)
                }
                assert in_hand == loaded.active_attempts.keys(), (
                    "a sub-task is lost: marked as granted, with no attempt"
                )
        for record in self.store.jobs() if self.saved is self.store else self.saved.take_changed_jobs():
            counted = Counter()
            for task in select_tasks(self.saved, record):
                counted += task.counts() if task.is_work else Counter()
            for state in (State.QUEUED, State.RUNNING, *ENDED):
                assert counted[state] == getattr(record.counts, state.lower())
            if record.state in ENDED:
                assert record.counts.ended == record.counts.total, "an ended job has work left"
            if record.reason is Reason.SUCCEEDED:
                assert record.counts.finished == record.counts.total
