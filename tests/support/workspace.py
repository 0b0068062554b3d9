"""A folder in which tests use the real command, with real processes."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from orchestrator.host import sockets
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import job_view, look_up
from tests.support.manifests import text_of

PROJECT = Path(__file__).parents[2]
ORCHESTRATOR = [sys.executable, "-m", "orchestrator"]
PATIENCE = 60


def until(condition, what="the condition", patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def needs_program(name):
    if shutil.which(name) is None:
        assert not os.environ.get("CI"), f"{name} is missing"
        pytest.skip(f"{name} is not installed")


def wait_for_file(name):
    """A shell command that a test ends by making the file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


class Workspace:
    def __init__(self, path):
        self.path = path
        self.jobs = path / "jobs"
        self.jobs.mkdir()
        self.state = path / ".orchestrator"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ORCHESTRATOR_")}
        self.env.pop("PYTHONUNBUFFERED", None)  # or output that is never flushed would go unnoticed
        self.env |= {"ORCHESTRATOR_STATE": str(self.state), "PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}"}
        self.env["ORCHESTRATOR_CGROUP"] = "off"  # the same on every machine; tests/system has cgroups
        self.started = []
        self.expects_faults = False

    def use_state(self, state):
        self.state = state
        self.env["ORCHESTRATOR_STATE"] = str(state)

    def put(self, *documents, path=None):
        """Writes a manifest the way that the manual recommends: elsewhere, then renamed."""
        target = self.jobs / (path or f"{documents[0]['metadata']['name']}.yaml")
        target.parent.mkdir(parents=True, exist_ok=True)
        (draft := target.with_name(".draft")).write_text(text_of(*documents))
        draft.rename(target)
        return target

    def cli(self, *arguments, status=0, cwd=None, input=None):
        command = [*ORCHESTRATOR, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=cwd or self.path, env=self.env, input=input or "", capture_output=True, text=True, timeout=120
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert self.expects_faults or "InternalError" not in done.stdout + done.stderr, done.stdout + done.stderr
        assert status in (None, done.returncode), f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "-o", "json", **options).stdout)

    def get(self, path):
        """Returns the status and the JSON with which the controller answers on its socket."""
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = sockets.connect(self.state / "controller.sock")
            connection.request("GET", f"/{path}")
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def run(self, *documents, status=0, cores=2):
        return self.cli("run", self.put(*documents), "--cores", cores, status=status)

    def start(self, *arguments, **options):
        with open(self.path / "controller.log", "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stderr": log} | options
            process = subprocess.Popen([*ORCHESTRATOR, *map(str, arguments)], cwd=self.path, env=self.env, **options)
        self.started.append(process)
        return process

    def serve(self, folder=None, cores=2, options=(), http="off"):
        seen = self.log.count(" watching ")
        self.controller = self.start("serve", folder or self.jobs, "--cores", cores, "--http", http, *options)
        until(lambda: self.log.count(" watching ") > seen, "the controller")
        return self.controller

    def stop(self):
        self.controller.terminate()
        assert self.controller.wait(PATIENCE) == 0

    def kill(self):
        self.controller.kill()
        self.controller.wait()

    @property
    def log(self):
        path = self.path / "controller.log"
        return path.read_text() if path.exists() else ""

    def status(self, name="j"):
        """As `get job` gives it, without starting a process for each look."""
        reader = Reader(open_for_reading(self.state))
        try:
            with reader.read_transaction():
                record = look_up(reader, str(name))
                return job_view(reader, record).status.as_data() if record else {}
        finally:
            reader.close()

    def node_reasons(self):
        with closing(Reader(open_for_reading(self.state))) as reader:
            return {record.name: record.reason for record in reader.nodes()}

    def reaches(self, state, name="j"):
        return until(lambda: (status := self.status(name)).get("state") == state and status, f"{name} to be {state}")

    def has_running(self, number=1, name="j"):
        until(lambda: self.status(name).get("counts", {}).get("running") == number, f"{number} running in {name}")

    def subtasks(self, name="j"):
        return self.json("get", "tasks", name)["items"]

    def lines(self, name):
        path = self.jobs / name
        return path.read_text().splitlines() if path.exists() else []

    def pids(self, name, number):
        until(lambda: len(self.lines(name)) >= number, name)
        return [int(line) for line in self.lines(name)]

    @property
    def runner(self):
        return psutil.Process(int((next(self.state.glob("runners/*/runner.lock"))).read_text()))

    def processes(self):
        """Controllers, runners, slots and tasks all carry this workspace's state folder in their environment."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                state = process.environ().get("ORCHESTRATOR_STATE", "")
                if state == str(self.state) or state.startswith(f"{self.path}/"):
                    found.append(process)
        return found

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()

        def all_gone():
            for process in (left := self.processes()):
                with suppress(psutil.Error):
                    process.kill()
            return not left

        until(all_gone, "the workspace's processes to end")
        logs = self.log + "".join(path.read_text() for path in self.path.glob("**/runners/*/runner.log"))
        assert self.expects_faults or "Traceback" not in logs, logs
