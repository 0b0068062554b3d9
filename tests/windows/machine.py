"""A Windows machine under Wine, and a Linux controller that it joins."""

import fcntl
import os
import re
import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, HTTPSHandler, ProxyHandler, build_opener

import psutil

from orchestrator.model.layout import HTTPS_CERTIFICATE
from tests.support.manifests import template
from tests.support.network import HOST, Network
from tests.support.workspace import PROJECT, until
from tests.windows import installing

PYTHON = r"P:\python.exe"
ORCHESTRATOR = [PYTHON, "-m", "orchestrator"]
SLOW_PATIENCE = 180  # Python compiles every library the first time


class Machine:
    def __init__(self, prefix):
        self.prefix = prefix
        self.env = installing.wine_environment(prefix) | {"WINEPATH": r"P:\;P:\Library\bin", "PYTHONTZPATH": ""}

    def mount(self, drive, folder):
        (link := self.prefix / "dosdevices" / drive.lower()).unlink(missing_ok=True)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)

    def start(self, *argv, cwd=None, **variables):
        # Python does not start under Wine if its output is a file.
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        cwd = cwd or self.prefix / "drive_c"
        process = subprocess.Popen(["wine", *map(str, argv)], cwd=cwd, env=self.env | variables, **streams)
        os.set_blocking(process.stdout.fileno(), False)
        return process

    def run(self, *argv, status=0, **options):
        said = bytearray()

        def has_exited():  # under Wine even a detached child keeps the pipe open
            status = process.poll()
            said.extend(process.stdout.read() or b"")
            return status is not None

        with self.start(*argv, **options) as process:
            try:
                until(has_exited, f"the end of {argv}", SLOW_PATIENCE)
            finally:
                process.kill()
        output = said.decode(errors="replace").replace("\r\n", "\n")
        assert "Traceback" not in output, output
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{output}"
        return output

    def cli(self, *arguments, **options):
        return self.run(*ORCHESTRATOR, *arguments, **options)

    def processes(self, word=""):
        """Lists this machine's processes that have the word in their command line, other than Wine's own."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                is_ours = line.lower().startswith(("p:", "t:", r"c:\windows\system32\cmd"))
                if is_ours and word in line and process.environ().get("WINEPREFIX") == str(self.prefix):
                    found.append(process)
        return found

    def kill_programs(self):
        def all_gone():
            for process in (left := self.processes()):
                with suppress(psutil.Error):
                    process.kill()
            return not left

        until(all_gone, "the Windows programs to end")

    def wineserver(self, option):
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["wineserver", option], env=self.env, **silent)


@contextmanager
def booted():
    """Runs the cache's machine, which one checkout at a time may use."""
    machine = Machine(installing.prefix())
    with open(machine.prefix / "in-use", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for drive, folder in (("P:", installing.python()), ("L:", installing.libraries()), ("O:", PROJECT)):
            machine.mount(drive, folder)
        # Wine's daemons would otherwise inherit the first program's pipe, and hold it open.
        machine.wineserver("--persistent")
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["wine", "cmd", "/c", "exit"], cwd=machine.prefix / "drive_c", env=machine.env, **silent)
        try:
            yield machine
        finally:
            machine.wineserver("--kill")
            machine.wineserver("--wait")


class Site(Network):
    """A controller, and the Windows node `pc`, which has the watched folder as S: and its state on T:."""

    def __init__(self, workspace, machine, **settings):
        self.machine = machine
        self.agent = None
        self.disk = workspace.path / "disk"
        self.disk.mkdir()
        machine.mount("S:", workspace.jobs)
        machine.mount("T:", self.disk)
        workspace.put(template(**self.template(workspace)))
        super().__init__(workspace, **settings)
        shutil.copy(self.invite("pc"), self.disk)

    def serve(self):
        options = "--tls", "--listen", f"{HOST}:{self.port}", "--no-local-node"
        self.workspace.serve(http=f"{HOST}:0", options=options)
        self.link = re.findall(r"dashboard: (\S+)", self.workspace.log)[-1]

    @staticmethod
    def template(workspace):
        return {"nodes": "pc", "allowedOwners": "*", "pathMap": {str(workspace.jobs): "S:"}}

    def set_template(self, **fields):
        self.workspace.put(template(**self.template(self.workspace) | fields))
        self.workspace.cli("sync")

    def page(self, path):
        context = ssl.create_default_context(cafile=self.workspace.state / HTTPS_CERTIFICATE)
        browser = build_opener(ProxyHandler({}), HTTPSHandler(context=context), HTTPCookieProcessor())
        browser.open(self.link).close()
        with browser.open(urljoin(self.link, path)) as response:
            return response.read().decode()

    def start_agent(self, program=ORCHESTRATOR):
        join = "node", "join", r"T:\pc.join", "--cores", 2, "--state", r"T:\state"
        self.agent = self.machine.start(*program, *join)
        said = bytearray()

        def has_joined():
            said.extend(self.agent.stdout.read() or b"")
            assert self.agent.poll() is None, said.decode()
            return b"pc has joined" in said

        until(has_joined, "pc to join", SLOW_PATIENCE)
        self.node_is("pc", "Ready")

    def kill_agent(self):
        with self.agent:
            self.agent.kill()
        self.agent = None

    def close(self):
        self.machine.kill_programs()
        if self.agent:
            with self.agent:
                self.agent.kill()
        self.workspace.close()
