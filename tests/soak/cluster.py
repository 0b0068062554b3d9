"""The processes of a soak: starting them, finding them and killing them."""

import os
import pwd
import secrets
import socket
import sqlite3
import time
from contextlib import closing, suppress

import psutil

from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from tests.support.manifests import cluster, node
from tests.support.network import HOST
from tests.support.workspace import until

LOCAL, REMOTE = ("near-a", "near-b"), ("far-a", "far-b")
NODES = LOCAL + REMOTE
CORES = 2  # of each node
# The owners of the jobs, and the most cores that each may hold. Only root can run jobs for other accounts.
CORE_LIMITS = {"root": 5, "daemon": 3, "nobody": 2} if os.geteuid() == 0 else {pwd.getpwuid(os.geteuid()).pw_name: 7}
PROJECTS = {"film": 3, "research": 1}


def _lasting_port():
    """Returns a free port below those that the kernel hands out, so that none takes it while the scheduler is dead."""
    while True:
        with suppress(OSError), socket.create_server((HOST, 10_000 + secrets.randbelow(20_000))) as server:
            return server.getsockname()[1]


class Cluster:
    """Whole jobs are granted ahead only without fair share and limits for users, so `is_shared` turns those on."""

    def __init__(self, workspace, disks, webhook, is_shared):
        self.is_shared = is_shared
        self.workspace = workspace
        self.disks = disks
        self.daemons = {}  # the controller, and each remote node's agent under the node's name
        self._restart_at = {}
        self._started_on_full_disk = False
        self._port = _lasting_port()
        (workspace.path / "tmp").mkdir()
        workspace.env["TMPDIR"] = str(workspace.path / "tmp")
        workspace.use_state(disks.paths["controller"] / "state")
        sharing = {
            "order": "FairShare",
            "fairShare": {"projects": PROJECTS},
            "limits": {"users": {owner: {"cores": cores} for owner, cores in CORE_LIMITS.items()}},
        }
        settings = cluster(
            scheduling={"preemption": "TaskLevel"} | (sharing if is_shared else {}),
            enforce=["memory", "cores"],
            channels={"hook": {"webhook": {"url": webhook}}},
            notify=[{"when": ["Finished", "Failed", "Canceled"], "channel": "hook"}],
            nodeTimeout="2s",
            pruneDelay="1s",
            taskCancelGracePeriod="1s",
            taskRetryCount=1000,
        )
        workspace.put(settings, *(node(name, cores=CORES) for name in LOCAL))

    def start(self):
        self._start("controller")
        until(lambda: " watching " in self.workspace.log, "the controller")
        for name in REMOTE:
            (self.workspace.path / f"{name}.join").write_text(self.workspace.cli("node", "invite", name).stdout)
            self._start(name)
        self.wait_until_ready()

    def _start(self, name):
        if name == "controller":
            self._started_on_full_disk = name in self.disks.full
            options = ["--listen", f"{HOST}:{self._port}", "--no-local-node", "--http", "off"]
            self.daemons[name] = self.workspace.start("serve", self.workspace.jobs, *options)
        else:
            options = ["--cores", CORES, "--state", self.disks.paths[name] / "state"]
            self.daemons[name] = self.workspace.start("node", "join", f"{name}.join", *options)

    def kill_daemon(self, name, down_for):
        """Kills the controller or an agent, which `tend` starts again. Returns whether it was running."""
        if not (process := self.daemons.pop(name, None)):
            return False
        process.kill()
        process.wait()
        self._restart_at[name] = time.monotonic() + down_for
        return True

    def tend(self):
        """Starts what is due to start again, as systemd would. Fails if anything has ended by itself."""
        for name, process in list(self.daemons.items()):
            if (status := process.poll()) is not None:
                # The manual says that a controller may be unable to start until there is room.
                assert name == "controller" and self._started_on_full_disk, f"{name} exited with {status}"
                self.kill_daemon(name, down_for=1)
        for name, at in list(self._restart_at.items()):
            if time.monotonic() >= at:
                del self._restart_at[name]
                self._start(name)

    def daemon(self, name):
        return psutil.Process(self.daemons[name].pid) if name in self.daemons else None

    def helper(self, role):
        """Returns the controller's scheduler or gateway, if that is running."""
        with suppress(psutil.Error):
            for child in controller.children() if (controller := self.daemon("controller")) else []:
                if f"orchestrator.cluster.{role}" in child.cmdline():
                    return child
        return None

    def runner(self, name):
        """Returns a node's runner, if it is running."""
        pattern = f"state/runners/{name}" if name in LOCAL else f"state/nodes/*/runners/{name}"
        for folder in self.disks.paths["controller" if name in LOCAL else name].glob(pattern):
            with suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(int((folder / "runner.lock").read_text()))
                if str(folder) in process.cmdline():
                    return process
        return None

    def read(self, question):
        """Returns what `question` makes of a reader of the state, or None while a full disk keeps that from opening."""
        try:
            with closing(Reader(open_for_reading(self.workspace.state))) as reader, reader.read_transaction():
                return question(reader)
        except sqlite3.OperationalError:
            if "controller" not in self.disks.full:
                raise
            return None

    def wait_until_ready(self):
        def is_ready():
            self.tend()
            reasons = self.workspace.node_reasons()
            return all(reasons.get(name) == "Ready" and self.runner(name) for name in NODES)

        until(is_ready, "every node to be Ready")

    def stop(self):
        for name in (*REMOTE, "controller"):
            self.daemons[name].terminate()
            self.daemons[name].wait()
        until(lambda: not self.workspace.processes(), "every process to end by itself")
