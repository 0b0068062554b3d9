"""A controller that serves HTTPS, and a user's machine that shares nothing with it."""

import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from orchestrator.client import Client
from orchestrator.web.tokens import Tokens
from tests.support.network import free_port
from tests.support.workspace import Workspace, until

# Python runs this at every start. It takes away what Windows lacks, so that a remote command fails if it needs any.
WITHOUT_POSIX = """
import os, socket, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource"]))
del socket.AF_UNIX, os.geteuid, os.getuid, os.fork
"""


class Head:
    def __init__(self, workspace, options=("--tls",)):
        self.workspace = workspace
        self.options = options
        self.port = free_port()
        self.serve()

    def serve(self):
        """Starts the controller, on the port that it had before."""
        self.workspace.serve(http=f"127.0.0.1:{self.port}", options=self.options)
        self.link = re.findall(r"dashboard: (\S+)", self.workspace.log)[-1]
        parts = urlsplit(self.link)
        self.url = f"{parts.scheme}://{parts.netloc}"
        self.token = parts.query.removeprefix("token=")
        self.ca = parts.fragment

    def has_its_node(self):
        until(lambda: list(self.workspace.node_reasons().values()) == ["Ready"], "the runner")

    def token_of(self, user):
        return Tokens(self.workspace.state).issue("link", user, 600)

    def client(self, **options):
        return Client(self.link, **options)

    def desk(self):
        return Desk(self)


class Desk(Workspace):
    """Has the server's variables, and no state."""

    def __init__(self, head):
        (path := head.workspace.path.with_name(f"{head.workspace.path.name}-desk")).mkdir()
        super().__init__(path)
        (path / "site").mkdir()
        (path / "site/sitecustomize.py").write_text(WITHOUT_POSIX)
        del self.env["ORCHESTRATOR_STATE"]
        self.env |= {"ORCHESTRATOR_SERVER": head.url, "ORCHESTRATOR_TOKEN": head.token, "ORCHESTRATOR_CA": head.ca}
        self.env |= {"XDG_CONFIG_HOME": str(path / "config"), "PYTHONPATH": str(path / "site")}

    def forget_the_server(self):
        for name in ("SERVER", "TOKEN", "CA"):
            del self.env[f"ORCHESTRATOR_{name}"]

    def has_posix(self):
        del self.env["PYTHONPATH"]


class Relay:
    """Passes plain HTTP on to a port of this machine, notes what is sent, and can lose an answer."""

    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent = b""
        self.loses_answer_to = None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._port))
                is_doomed = threading.Event()
                threading.Thread(target=self._forward, args=(near, far, is_doomed), daemon=True).start()
                threading.Thread(target=self._answer, args=(near, far, is_doomed), daemon=True).start()

    def _forward(self, near, far, is_doomed):
        with suppress(OSError):
            while data := near.recv(2**16):
                self.sent += data
                if self.loses_answer_to and self.loses_answer_to in data:
                    self.loses_answer_to = None
                    is_doomed.set()
                far.sendall(data)
            far.shutdown(socket.SHUT_WR)

    def _answer(self, near, far, is_doomed):
        with suppress(OSError), near, far:
            while (data := far.recv(2**16)) and not is_doomed.is_set():
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)
