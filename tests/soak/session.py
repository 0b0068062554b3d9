"""One soak: the cluster, the kills, and the calm after them."""

import time
from collections import Counter
from contextlib import suppress

import psutil

from orchestrator.node.executor import MARKER
from tests.soak.audit import Audit
from tests.soak.workload import Workload
from tests.support.manifests import node
from tests.support.network import Network
from tests.support.workspace import is_alive, until

LOCAL, REMOTE = ("near-a", "near-b"), ("far-a", "far-b")
VICTIMS = {"slot": 8, "runner": 5, "runner and slots": 2, "scheduler": 2, "gateway": 1, "relay": 2, "controller": 4}
# In the last part these are spared, since only a process that has lived through faults can show a leak.
LONG_LIVED, SPARED_SHARE = ("controller", "relay"), 0.25
SPARE_DESCRIPTORS = 3


class Cluster:
    def __init__(self, workspace, random):
        self.workspace, self.random = workspace, random
        (workspace.path / "tmp").mkdir()
        workspace.env["TMPDIR"] = str(workspace.path / "tmp")
        workspace.put(*(node(name, cores=2) for name in LOCAL))
        settings = {"nodeTimeout": "2s", "pruneDelay": "1s", "taskRetryCount": 1000}
        self.network = Network(workspace, scheduling={"preemption": "TaskLevel"}, **settings)
        self.network.join(*REMOTE, cores=2)

    def runners(self):
        pids = {path.read_text() for path in self.workspace.path.glob("**/runners/*/runner.lock")}
        return [process for process in self.workspace.processes() if str(process.pid) in pids]

    def kill(self, victim):
        """Whether there was one to kill."""
        with suppress(psutil.Error, IndexError):
            if victim == "controller":
                self.workspace.kill()
                self.network.serve()
            elif victim == "relay":
                (relay := self.network.nodes[name := self.random.choice(REMOTE)]).kill()
                relay.wait()
                self.network.start(name, cores=2)
            elif victim in ("scheduler", "gateway"):
                self.network.helper(victim).kill()
            else:
                runner = self.random.choice(self.runners())
                slots = [child for child in runner.children() if child.cmdline() == runner.cmdline()]
                chosen = [self.random.choice(slots)] if victim == "slot" else [runner, *slots * (victim != "runner")]
                for process in chosen:
                    process.kill()
            return True
        return False

    def ended_by_themselves(self):
        everyone = {"the controller": self.workspace.controller} | self.network.nodes
        return [
            f"{name} exited with {process.poll()}" for name, process in everyone.items() if process.poll() is not None
        ]

    def wait_until_ready(self):
        for name in (*LOCAL, *REMOTE):
            self.network.node_is(name, "Ready")

    def descriptors(self):
        """Of each lasting process, once its slots have retired."""
        self.wait_until_ready()
        (a_runner,) = until(self._descriptors_of_idle_runners, "idle slots to retire")
        lasting = {"controller": self.workspace.controller} | self.network.nodes
        counts = {name: psutil.Process(process.pid).num_fds() for name, process in lasting.items()}
        return counts | {"a runner": a_runner}

    def _descriptors_of_idle_runners(self):
        # An idle runner exits when its session drops, as it may on a busy machine, and another takes its place.
        with suppress(psutil.NoSuchProcess):
            runners = self.runners()
            if runners and not any(runner.children() for runner in runners):
                return [max(runner.num_fds() for runner in runners)]
        return None

    def strays(self):
        found = []
        for process in self.workspace.processes():
            with suppress(psutil.Error):
                found += [f"process {process.pid} of a task lives on: {process.cmdline()}"] * (
                    MARKER in process.environ()
                )
                found += [f"process {one.pid} is not reaped" for one in process.children() if not is_alive(one.pid)]
        return found

    def stop(self):
        for process in (*self.network.nodes.values(), self.workspace.controller):
            process.terminate()
            process.wait()
        until(lambda: not self.workspace.processes(), "every process to end by itself")


def soak(workspace, random, kills, seconds):
    """Returns counts of what happened, and the problems found."""
    cluster, workload, tally = Cluster(workspace, random), Workload(workspace, random), Counter()
    fresh, deadline, done = cluster.descriptors(), time.monotonic() + seconds, 0
    while done < kills and time.monotonic() < deadline and not cluster.ended_by_themselves():
        size = workload.ledger.stat().st_size
        workload.top_up()
        tally[f"manifests {workload.disturb()}"] += 1
        until(lambda size=size: workload.ledger.stat().st_size > size or workload.top_up(), "work to go on")
        time.sleep(random.uniform(0, 1.2))  # so that a kill may come at any point
        is_late = done >= kills * (1 - SPARED_SHARE)
        victims = {name: weight for name, weight in VICTIMS.items() if not (is_late and name in LONG_LIVED)}
        if cluster.kill(victim := random.choices(list(victims), list(victims.values()))[0]):
            tally[f"kills: {victim}"] += 1
            done += 1
    problems = cluster.ended_by_themselves() + [f"time ran out after {done} kills"] * (done < kills)
    workload.mend_all()
    cluster.wait_until_ready()
    workspace.cli("sync")
    until(lambda: all(workspace.status(name)["endedAt"] for name in workload.jobs), "the jobs to end", patience=300)
    for name, number in cluster.descriptors().items():
        if number > fresh[name] + SPARE_DESCRIPTORS:
            problems.append(f"{name} has {number} descriptors, and had {fresh[name]} at first")
    problems += cluster.strays()
    cluster.stop()
    audit = Audit(workspace, workload)
    return tally + audit.tally(), problems + audit.problems()
