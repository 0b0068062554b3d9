"""A controller with its Dask scheduler, and node processes that join it, all on 127.0.0.1."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.manifests import cluster
from tests.support.workspace import PATIENCE, until

HOST = "127.0.0.1"
_NOTE_LATE_IMPORTS = """
import os, sys

def note(event, arguments):
    if event == "import" and os.geteuid():
        os.write(2, f"late import of {arguments[0]}\\n".encode())

if os.geteuid() == 0 and sys.orig_argv[-1].startswith("orchestrator.cluster."):
    sys.addaudithook(note)
"""


_held_ports = []


def free_port():
    """Returns a port on which nothing listens, and which no other test can be given, even across a server's restart.

    Linux hands out no port that a socket is bound to. With SO_REUSEADDR, a server that names the port can still use it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    _held_ports.append(holder)
    return holder.getsockname()[1]


class Network:
    def __init__(self, workspace, **settings):
        self.workspace, self.port, self.nodes = workspace, free_port(), {}
        workspace.put(cluster(**{"taskCancelGracePeriod": "1s"} | settings))
        self.serve()

    def serve(self):
        self.workspace.serve(options=["--listen", f"{HOST}:{self.port}", "--no-local-node"])

    def invite(self, name, port=None, options=()):
        text = self.workspace.cli("node", "invite", name, *options).stdout
        (path := self.workspace.path / f"{name}.join").write_text(
            text.replace(f":{self.port}", f":{port or self.port}")
        )
        return path

    def start(self, name, cores=1):
        folder = self.workspace.path / "machines"
        self.nodes[name] = self.workspace.start("node", "join", f"{name}.join", "--cores", cores, "--state", folder)

    def join(self, *names, cores=1, port=None):
        for name in names:
            self.invite(name, port)
            self.start(name, cores)
        for name in names:
            self.node_is(name, "Ready")

    def node_is(self, name, reason):
        until(lambda: self.workspace.node_reasons().get(name) == reason, f"{name} to be {reason}")

    def helper(self, role):
        """Work that was granted ahead goes on without it, so progress does not prove that it has started."""
        controller = psutil.Process(self.workspace.controller.pid)

        def found():
            with suppress(psutil.NoSuchProcess):  # the other may be on its way out
                return [child for child in controller.children() if f"orchestrator.cluster.{role}" in child.cmdline()]

        return until(found, f"the {role}")[0]

    def all_of(self, name):
        """The node's relay, runner, slots and tasks."""
        relay = psutil.Process(self.nodes[name].pid)
        return [relay, *relay.children(recursive=True)]


class Line:
    """Carries connections to a port until it is cut. A cut line swallows everything, and says nothing."""

    def __init__(self, to_port):
        self.is_cut, self._to_port = False, to_port
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._thread = threading.Thread(target=lambda: self._run())
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._carry, sock=self._listener)
        await self._stop.wait()
        server.close()

    async def _carry(self, near_reader, near_writer):
        with suppress(OSError, asyncio.CancelledError):
            if not self.is_cut:
                far_reader, far_writer = await asyncio.open_connection(HOST, self._to_port)
                await asyncio.gather(self._pump(near_reader, far_writer), self._pump(far_reader, near_writer))
        near_writer.close()

    async def _pump(self, reader, writer):
        try:
            while data := await reader.read(65536):
                if not self.is_cut:
                    writer.write(data)
        finally:
            if not self.is_cut:
                writer.close()


class DaskCluster:
    """The stock `dask scheduler` and `dask worker`."""

    def __init__(self, workspace, *options, scheme="tcp", **variables):
        self.workspace, self.scheme, port = workspace, scheme, free_port()
        self.address = f"{scheme}://{HOST}:{port}"
        self.scheduler = self._start("scheduler", "--port", port, *options, **variables)

    def worker(self, name, *options, **variables):
        scratch = self.workspace.path / "scratch"
        return self._start("worker", self.address, "--name", name, "--local-directory", scratch, *options, **variables)

    def serve(self):
        self.workspace.serve(options=["--dask", self.address, "--no-local-node"])

    def client(self):
        from distributed import Client  # it is slow to import, and few tests need it

        return Client(self.address, timeout=PATIENCE, set_as_default=False)

    @property
    def log(self):
        return (self.workspace.path / "dask.log").read_text()

    def _start(self, *arguments, **variables):
        command = [Path(sys.executable).with_name("dask"), *map(str, arguments), "--host", HOST, "--no-dashboard"]
        command += ["--dashboard-address", f"{HOST}:0", "--protocol", self.scheme]
        with open(self.workspace.path / "dask.log", "ab") as log:
            environment = self.workspace.env | variables
            process = subprocess.Popen(command, cwd=self.workspace.path, env=environment, stdout=log, stderr=log)
        self.workspace.started.append(process)
        return process


def watch_for_late_imports(workspace):
    """Returns a function that lists what the controller's helpers have imported since they gave up root."""
    workspace.env |= at_startup(workspace, "watcher", _NOTE_LATE_IMPORTS)
    return lambda: re.findall(r"late import of (.*)", (workspace.state / "cluster/dask.log").read_text())


def at_startup(workspace, name, source):
    """The variables under which each Python runs this source first."""
    (folder := workspace.path / name).mkdir()
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}
