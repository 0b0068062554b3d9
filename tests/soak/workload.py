"""The jobs of a soak, and the things that people do to them and to their manifests."""

import time
from collections import Counter
from dataclasses import dataclass, field

from orchestrator.cli import client
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import Cancel
from orchestrator.model.states import ENDED, Reason
from orchestrator.model.targets import Target
from tests.soak.cluster import CORE_LIMITS, CORES, NODES, PROJECTS
from tests.soak.ledger import NOTE_CPUS, recording
from tests.support.manifests import job

# Each kind of file, and the size of its job's sweeps. A `burst` is a file of that many jobs, with one short task each.
SIZES = {"range": 7, "sheet": 7, "burst": 16, "once": 8, "short": 60, "hog": 1, "endless": 10_000}
_ACTIVE_FILES = 7
_NAP = "sleep 0.$((RANDOM % 5))$((RANDOM % 10))"
_SHORT_NAP = "sleep 0.0$((RANDOM % 10))"  # short enough to be granted ahead
_NOW_AND_THEN_A_LONG_NAP = "((RANDOM % 16)) || sleep 3"  # it outlasts `nodeTimeout`
_STRAY = "(setsid sleep 9999 &)"
_PRINT = "echo output || true"  # on a full disk it cannot
_FAIL_AT_FIRST = "((ORCHESTRATOR_ATTEMPT > 1 || ORCHESTRATOR_INDEX % 7))"
_OUTPUT = '"$OUTPUTS/$ORCHESTRATOR_JOB/$ORCHESTRATOR_INDEX"'
_BEGIN_OUTPUT = f"printf . >> {_OUTPUT}"
# The first attempt at every fifth sub-task exits with 0 and leaves its output below `minSize`.
_END_OUTPUT = f"""if ((ORCHESTRATOR_ATTEMPT > 1 || ORCHESTRATOR_INDEX % 5)); then
  echo "completed by attempt $ORCHESTRATOR_ATTEMPT" >> {_OUTPUT}
fi"""
_HOG = "dd if=/dev/zero bs=40M count=1 | sleep 30 || true"


@dataclass
class Entry:
    """What has been asked of one job."""

    name: str
    kind: str
    size: int
    owner: str
    project: str
    path: str
    is_rerunnable: bool = True
    priority: int = 2000
    offered_at: float = field(default_factory=time.monotonic)
    has_moved: bool = False
    cancel_mode: str | None = None  # of a cancel that was accepted
    canceled_at: float | None = None  # when that returned. None again if a restore lost it, and the job had ended

    @property
    def subtasks(self):
        indexes = range(1, self.size + 1)
        if self.kind not in ("range", "sheet"):
            return {(self.name, "first", index) for index in indexes}
        return {(self.name, "merge", 1)} | {(self.name, task, i) for task in ("first", "second") for i in indexes}


class Workload:
    def __init__(self, cluster, ledger, random):
        self.cluster = cluster
        self.workspace = cluster.workspace
        self.ledger = ledger
        self.random = random
        self.outputs = self.workspace.path / "outputs"
        self.outputs.mkdir()
        self.outputs.chmod(0o777)
        self.jobs = {}  # by name
        self.files = {}  # the jobs of each file that is still in use, by the first one's name
        self.active = set()  # the files whose jobs have not been seen to end
        self.spoilt = set()
        self._kinds = []
        # Jobs are granted ahead only if they are first in the queue, and wait for one node that runs nothing else.
        self._burst_node = None if cluster.is_shared else random.choice(["near-b", "far-b"])

    def top_up(self):
        self.note_ends()
        if self._burst_node and not any(self.jobs[name].kind == "burst" for name in self.active - self.spoilt):
            self._add("burst")
        while len(self.active - self.spoilt) < _ACTIVE_FILES:
            self._kinds = self._kinds or self.random.sample(list(SIZES), len(SIZES))
            kind = self._kinds.pop()
            if kind != "endless" or not self.endless():
                self._add(kind)

    def note_ends(self):
        """Returns whether every job has ended."""
        ended = self.cluster.read(lambda reader: {name for name in self.active if self._has_ended(reader, name)})
        self.active -= (ended or set()) - self.spoilt
        return not self.active

    def _has_ended(self, reader, name):
        for entry in reversed(self.files[name]):
            record = reader.newest_run(entry.name)
            if not record or record.state not in ENDED or record.reason is Reason.MANIFEST_REMOVED:
                return False
            given_up = (lost for node in reader.nodes() for lost in node.lost if lost.attempts)
            if any(lost.allocation.job_id == record.id for lost in given_up):  # its node's return may revive it
                return False
            if not entry.cancel_mode and record.counts.total != len(entry.subtasks):  # an edit is yet to be applied
                return False
        return True

    def _add(self, kind):
        # By chance alone, the jobs that wait at a low limit would come to be the only ones, and leave nodes idle.
        busy = Counter(self.jobs[name].owner for name in self.active - self.spoilt)
        owner = min(CORE_LIMITS, key=lambda one: busy[one] / CORE_LIMITS[one])
        project = self.random.choice(list(PROJECTS))
        is_rerunnable = kind != "once" and (kind != "burst" or self.random.random() < 0.85)
        jobs, size = (SIZES[kind], 1) if kind == "burst" else (1, SIZES[kind])
        names = [f"{kind}-{len(self.jobs) + offset}" for offset in range(jobs)]
        priority = 4000 if kind == "burst" and self._burst_node else 2000
        path = f"{names[0]}.yaml"
        self._offer([Entry(name, kind, size, owner, project, path, is_rerunnable, priority) for name in names])

    def add_rivals(self):
        """Adds two jobs that need the same cores. The second is of a project with no use, so it is due first."""
        owner = max(CORE_LIMITS, key=CORE_LIMITS.get)
        projects = {"regular": next(iter(PROJECTS)), "newcomer": "new"}
        self._offer([Entry(name, "rival", 1, owner, project, "rivals.yaml") for name, project in projects.items()])

    def _offer(self, entries):
        self.jobs |= {entry.name: entry for entry in entries}
        self.files[entries[0].name] = entries
        self._write(entries[0].name)

    def _tasks(self, entry):
        sweep = {"file": str(self._sheet(entry)), "key": "id"} if entry.kind == "sheet" else f"1-{entry.size}"
        around = [recording("prep", _STRAY, type="NodePrep"), recording("release", _NAP, type="NodeRelease")]
        match entry.kind:
            case "burst":
                return [recording("first", _PRINT, _SHORT_NAP, rerunnable=entry.is_rerunnable)]
            case "rival":
                return [recording("first", cores=CORES, requiredNodes=["near-a"])]
            case "hog":
                return [recording("first", _HOG, memory="16Mi")]
            case "short":
                return [*around, recording("first", _PRINT, sweep=sweep)]
            case "once" | "endless":
                steps = NOTE_CPUS, _NAP, _NOW_AND_THEN_A_LONG_NAP
                return [*around, recording("first", *steps, sweep=sweep, rerunnable=entry.is_rerunnable)]
        steps = _PRINT, _STRAY, _BEGIN_OUTPUT, _NAP, _FAIL_AT_FIRST, _END_OUTPUT
        output = {"path": f"{self.outputs}/{entry.name}/{{{{ index }}}}", "minSize": 20}
        return [
            *around,
            recording("first", *steps, sweep=sweep, retries=1, outputs=[output]),
            recording("second", NOTE_CPUS, _NAP, sweep=sweep, dependsOn=[{"task": "first", "each": True}]),
            recording("merge", dependsOn=["second"]),
        ]

    def _sheet(self, entry):
        return self.workspace.jobs / f"{entry.name}.csv"

    def _write(self, name):
        shared = {"env": {"LEDGER": str(self.ledger.path), "OUTPUTS": str(self.outputs)}, "workDir": "/"}
        documents = []
        for entry in self.files[name]:
            if entry.kind == "sheet":
                self._sheet(entry).write_text("".join(f"{row}\n" for row in ["id", *range(entry.size)]))
            own = {"owner": entry.owner, "project": entry.project, "priority": entry.priority}
            if self._burst_node:
                own["requestedNodes"] = [one for one in NODES if (one == self._burst_node) == (entry.kind == "burst")]
            documents.append(job(entry.name, *self._tasks(entry), autoExclude=False, **shared, **own))
        self.workspace.put(*documents, path=self.jobs[name].path)
        self.spoilt.discard(name)
        self.active.add(name)

    def disturb(self):
        """Does something to a manifest, and returns what it did and the job's name."""
        names = self.active if self.active and self.random.random() < 0.8 else self.files
        name = self.random.choice(sorted(self.spoilt if self.spoilt and self.random.random() < 0.4 else names))
        entry, action = self.jobs[name], self.random.choice(["edited", "edited", "moved", "broken", "removed"])
        path = self.workspace.jobs / entry.path
        # If no controller has seen where a file went, breaking it there is a removal.
        if entry.has_moved and entry.kind != "range" and action in ("broken", "removed"):
            action = "edited"
        if name in self.spoilt:
            action = "mended"
            self._write(name)
        elif action == "edited":
            self.random.choice(self.files[name]).priority = self.random.randrange(4001)
            # A manifest that is removed and comes back with other tasks is a new run, so those jobs keep theirs.
            entry.size += 2 * (entry.kind in ("sheet", "once", "short"))
            self._write(name)
        elif action == "moved":
            entry.path = f"{self.random.choice(['a', 'b/c', '.'])}/{name}-{self.random.randrange(9)}.yaml"
            (self.workspace.jobs / entry.path).parent.mkdir(parents=True, exist_ok=True)
            entry.has_moved = True
            path.rename(self.workspace.jobs / entry.path)
        elif action == "removed" and entry.kind == "range":
            path.unlink()
        else:
            action = "broken"
            (self._sheet(entry) if entry.kind == "sheet" else path).write_text(self.random.choice(["", '"spec: [']))
        if action in ("removed", "broken"):
            self.spoilt.add(name)
            self.active.add(name)
        return action, name

    def mend_all(self):
        for name in sorted(self.spoilt):
            self._write(name)

    def ended_files(self):
        """Returns the files whose jobs have all ended, each with the size that tells whether it gets more work."""
        return {(name, self.jobs[name].size) for name in self.files.keys() - self.active}

    def retire(self, ended_files):
        """Deletes those of the files that have been given no more work since, so that the folder does not grow."""
        for name, _ in ended_files & self.ended_files():
            (self.workspace.jobs / self.jobs[name].path).unlink()
            self._sheet(self.jobs[name]).unlink(missing_ok=True)
            del self.files[name]

    def endless(self):
        entries = (self.jobs[name] for name in self.files)
        return [entry for entry in entries if entry.kind == "endless" and not entry.cancel_mode]

    def cancel_one(self):
        """Returns the job that it canceled, or None if the command was refused."""
        entries = [entry for name in sorted(self.active) for entry in self.files[name] if not entry.cancel_mode]
        entries = (self.random.random() < 0.6 and self.endless()) or entries
        entry = entries and self.random.choice(entries)
        return entry if entry and self._cancel(entry, self.random.choice(["plain", "graceful", "force"])) else None

    def cancel_endless(self, older_than):
        """Cancels the jobs that only a cancel can end, and returns those for which that was accepted."""
        due = [entry for entry in self.endless() if time.monotonic() - entry.offered_at >= older_than]
        return [entry for entry in due if self._cancel(entry, "plain")]

    def repeat_cancels(self, since):
        """Gives again the cancels that a restore has lost, as the manual tells administrators to."""
        for entry in self.jobs.values():
            if (entry.canceled_at or 0) > since and not self._cancel(entry, entry.cancel_mode):
                record = self.cluster.read(lambda reader, name=entry.name: reader.newest_run(name))
                assert record and (record.stop_request or record.state in ENDED), f"cannot cancel {entry.name} again"
                if not record.stop_request:
                    entry.canceled_at = None

    def _cancel(self, entry, mode):
        try:
            reply = client.send(self.workspace.state, Cancel(Target(entry.name), mode))
        except UserError:  # there is no controller, it has not seen the manifest yet, or the job has ended
            return False
        if any("is already" in message for message in reply.messages):
            return False
        entry.cancel_mode, entry.canceled_at = mode, time.time()
        return True
