"""One part of a soak: a fresh cluster, the faults, the calm after them, and the audit."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from tests.soak import schedule
from tests.soak.audit import Audit
from tests.soak.claims import all_allocations
from tests.soak.cluster import REMOTE, Cluster
from tests.soak.disks import Disks
from tests.soak.killer import Killer
from tests.soak.leaks import FEWEST_SAMPLES, Leaks
from tests.soak.ledger import Ledger
from tests.soak.receiver import Receiver
from tests.soak.restores import Restores
from tests.soak.workload import Workload
from tests.support.workspace import Workspace

_PATIENCE = 120
_LOOK_AHEAD = 12  # steps may overtake one that has to wait, as for a node to connect again
_LOOK_EVERY = 0.25  # at the state
_ENDLESS_FOR = 10  # seconds, after which such a job is canceled so that it does not keep its owner's others waiting
_KILLS_IN_AN_OUTAGE = 3  # nothing starts during a hold or on a full disk, so these do not wait for work


def soak(folder, seed, kills):
    """Runs one part in an empty folder that every account can reach. Returns its counts, memory growth and problems."""
    folder.chmod(0o755)
    workspace = Workspace(folder)
    workspace.expects_faults = True  # `tracebacks` reports them along with the other problems
    with ExitStack() as cleanup:
        disks = Disks(folder / "disks", ("controller", *REMOTE), megabytes=48 + kills // 16)
        cleanup.callback(disks.unmount)
        receiver = Receiver()
        cleanup.callback(receiver.close)
        cleanup.callback(workspace.close)
        diary = cleanup.enter_context((folder / "faults.log").open("w", buffering=1))
        cluster = Cluster(workspace, disks, receiver.url, is_shared=seed % 3 != 0)
        session = Session(cluster, Random(seed), diary)
        try:
            problems = session.run(kills)
        except AssertionError as error:
            return session.tally, {}, [str(error), *tracebacks(folder)]
        finally:
            (folder / "notices.json").write_text(json.dumps(receiver.notices))
        audit = Audit(session.workload, receiver.notices, session.restores.history)
        problems += audit.problems()
        return session.tally + audit.tally(), session.leaks.memory_growth(), [*problems, *tracebacks(folder)]


def tracebacks(folder):
    for log in (folder / "controller.log", *folder.glob("disks/**/runner.log")):
        if "Traceback" in log.read_text(errors="replace"):
            yield f"there is a traceback in {log}"


class Session:
    def __init__(self, cluster, random, diary):
        self.cluster = cluster
        self.random = random
        self.diary = diary
        self.tally = Counter()
        self.ledger = Ledger(cluster.workspace.path / "ledger")
        self.workload = Workload(cluster, self.ledger, random)
        self.killer = Killer(cluster, self.ledger, random)
        self.restores = Restores(cluster, self.workload)
        self.leaks = None
        self._hasty_kills = 0
        self._looked_at = 0
        self._is_calm = False

    def run(self, kills):
        """Returns the leaks that it found. Raises AssertionError if the cluster does not go on working."""
        steps = schedule.draw(self.random, kills, self.cluster.disks.can_be_filled)
        self.cluster.start()
        self.leaks = Leaks(self.cluster)
        self._take(steps.early)
        self._wait_for(lambda: not self.restores.is_held, "every node to report")
        if len(steps.late) >= FEWEST_SAMPLES:
            self._wait_for(self.killer.has_all_recovered, "every node to work again")
            self.killer.spares_runners = True
            self.leaks.watch_memory()
        self._take(steps.late)
        self._calm_down()
        problems = list(self.leaks.problems())
        self.cluster.stop()
        return problems

    def _take(self, steps):
        def take_one():
            for position, step in enumerate(steps[:_LOOK_AHEAD]):
                if self._try(step):
                    return steps.pop(position)
            return None

        while steps:
            step = self._wait_for(take_one, f"work to go on, for one of {[step.what for step in steps[:_LOOK_AHEAD]]}")
            if step.what in schedule.VICTIMS:
                self.leaks.sample_memory()
                time.sleep(self.random.uniform(0, 0.4 if self._hasty_kills else 0.1))

    def _calm_down(self):
        self._is_calm = True
        self._wait_for(lambda: not self.cluster.disks.full, "the disks to be freed")
        self.workload.mend_all()
        self._wait_for(self.workload.note_ends, lambda: f"these to end: {sorted(self.workload.active)}")
        self.cluster.wait_until_ready()
        if self.cluster.is_shared:
            self.workload.add_rivals()
            self._wait_for(self.workload.note_ends, "the rivals to end")
        self._wait_for(lambda: not self.cluster.read(lambda reader: reader.notices()), "the notices to be sent")

    def _wait_for(self, condition, what):
        """Keeps the cluster and its workload going until the condition holds, and returns its value."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            self._tend()
            if result := condition():
                return result
            assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
            time.sleep(self.random.uniform(0.02, 0.08))

    def _tend(self):
        self.cluster.disks.free_those_due()
        self.cluster.tend()
        if time.monotonic() > self._looked_at + _LOOK_EVERY:
            if self.restores.confirm_if_all_have_reported():
                self._note("recovery holds ended")
            for entry in self.workload.cancel_endless(older_than=0 if self._is_calm else _ENDLESS_FOR):
                self._note("cancels", f"{entry.name} {entry.cancel_mode}")
            if not self._is_calm:
                self.workload.top_up()
            self._looked_at = time.monotonic()
        self.ledger.catch_up()

    def _try(self, step):
        """Takes a step if it can be taken now, and returns whether it was."""
        match step.what:
            case "edit":
                action, name = self.workload.disturb()
                return self._note(f"manifests {action}", name)
            case "cancel":
                entry = self.workload.cancel_one()
                return entry and self._note("cancels", f"{entry.name} {entry.cancel_mode}")
            case "backup":
                return self.restores.back_up() and self._note("backups")
            case "restore":
                if not (self.restores.can_restore() and self._kill("controller", is_hasty=False)):
                    return False
                self.restores.restore()
                self._hasty_kills = _KILLS_IN_AN_OUTAGE
                return self._note("restores")
            case "fill controller's disk" | "fill node's disk":
                name = "controller" if "controller" in step.what else self.random.choice(REMOTE)
                if name in self.cluster.disks.full:
                    return False
                self.cluster.disks.fill(name, self.random.uniform(0.5, 3))
                self._hasty_kills = _KILLS_IN_AN_OUTAGE
                return self._note(f"full disks: {'node' if name in REMOTE else name}", name)
        is_killed = self._kill(step.what, step.is_hasty or self._hasty_kills > 0)
        self._hasty_kills = max(0, self._hasty_kills - is_killed)
        return is_killed

    def _kill(self, victim, is_hasty):
        killed = self.killer.kill(victim, is_hasty)
        if killed and not self.cluster.is_shared:
            allocations = self.cluster.read(all_allocations) or []
            self.tally["kills while whole jobs were granted ahead"] += any(not one.size.cores for one in allocations)
        return bool(killed) and self._note(f"kills: {victim}", killed)

    def _note(self, what, detail=""):
        self.tally[what] += 1
        print(f"{time.time():.3f} {time.strftime('%T')} {what}  {detail}", file=self.diary)
        return True
