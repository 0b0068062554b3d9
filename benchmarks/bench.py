"""What the benchmarks share: a scratch folder in which to use the real command."""

import atexit
import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from orchestrator.store.database import open_for_reading

ORCHESTRATOR = str(Path(sys.executable).with_name("orchestrator"))
SLOTS = "2"
# A root controller gives tasks few variables. Everyone gets the same few, since a shell starts slower with more.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}


def job(name: str, spec: dict[str, Any] | None = None, **task: Any) -> dict[str, Any]:
    spec = {"tasks": [{"name": "t", "command": "true"} | task]} | (spec or {})
    return {"apiVersion": "orchestrator/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def timed(action: Callable[..., object], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def medians(rounds: int, **measures: Callable[[], float]) -> dict[str, float]:
    """Returns each measure's median. They take turns, so that a slow minute of the machine hits them all."""
    found = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, map(statistics.median, zip(*found, strict=True)), strict=True))


def until(condition: Callable[[], Any], interval: float = 0.01, patience: float = 900) -> Any:
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {patience} s")
        time.sleep(interval)
    return result


def megabytes(*processes: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6


def cpu_seconds_of(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def shares_of_a_core(seconds: float, *processes: psutil.Process) -> list[float]:
    before = [cpu_seconds_of(process) for process in processes]
    time.sleep(seconds)
    return [(cpu_seconds_of(one) - earlier) / seconds for one, earlier in zip(processes, before, strict=True)]


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs = folder / "jobs"
        self.state = folder / "state"
        self.environment = ENVIRONMENT | {"ORCHESTRATOR_STATE": str(self.state)}
        self.link = ""
        self.jobs.mkdir()

    def put(self, name: str, content: object) -> None:
        """Writes a file into the jobs folder by renaming a draft, as the manual recommends."""
        (draft := self.jobs / ".draft").write_text(content if isinstance(content, str) else json.dumps(content))
        draft.rename(self.jobs / name)

    def call(self, *arguments: str, check: bool = True) -> str:
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        return subprocess.run([ORCHESTRATOR, *arguments], check=check, **options).stdout

    def start(self, *arguments: str) -> psutil.Popen:
        with open(self.folder / "log", "ab") as log:
            return psutil.Popen([ORCHESTRATOR, *arguments], cwd=self.folder, env=self.environment, stderr=log)

    @contextmanager
    def running(self, *arguments: str) -> Iterator[psutil.Process]:
        process = self.start(*arguments)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()

    @contextmanager
    def serving(self, *options: str) -> Iterator[psutil.Process]:
        with self.running("serve", "jobs", "--cores", SLOTS, "--http", "127.0.0.1:0", *options) as controller:
            self.link = until(lambda: json.loads(self.call("status", "-o", "json", check=False))["dashboard"])
            until(lambda: "--no-local-node" in options or self.nodes_online())
            yield controller

    def fetch(self, path: str, body: object = None) -> bytes:
        base, token = self.link.split("/?token=")
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(base + path, data, {"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()

    def send(self, **command: object) -> Any:
        """Sends a command over the state folder's socket, and returns the reply. Raises OSError if there is none."""
        with closing(http.client.HTTPConnection("controller")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.state / "controller.sock"))
            connection.request("POST", "/api/v1/commands", json.dumps(command))
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(response.read().decode())
            return json.load(response)

    def submit(self, *documents: dict[str, Any]) -> None:
        offers = [{"document": document, "folder": str(self.folder)} for document in documents]
        self.fetch("/api/v1/commands", {"type": "Submit", "offers": offers})

    def ask(self, query: str, *parameters: object) -> Any:
        """Reads one value from the database, which disturbs a measurement less than a command would."""
        with closing(open_for_reading(self.state)) as database:
            (value,) = database.execute(query, parameters).fetchone() or [None]
            return value

    def nodes_online(self) -> int:
        return self.ask("SELECT count(*) FROM nodes WHERE json_extract(record, '$.state') = 'Online'")

    def jobs_in(self, state: str) -> int:
        return self.ask("SELECT count(*) FROM jobs WHERE purged = 0 AND state = ?", state)

    def count(self, name: str, state: str) -> int:
        query = "SELECT json_extract(record, ?) FROM jobs WHERE name = ? ORDER BY id DESC"
        return self.ask(query, f"$.counts.{state}", name) or 0

    def make_history(self, jobs: int) -> None:
        self.submit(*(job(f"job-{number}") for number in range(jobs)))
        until(lambda: self.jobs_in("Finished") >= jobs, 1)

    def sweep_rate(self, name: str, subtasks: int, **task: Any) -> float:
        """Runs a sweep, and returns its sub-tasks a second from its submission to its end."""
        began = time.perf_counter()
        self.submit(job(name, sweep=f"1-{subtasks}", **task))
        until(lambda: self.count(name, "finished") == subtasks, 0.1)
        return subtasks / (time.perf_counter() - began)


def scratch() -> Bench:
    # Removed only at exit: on ext4 with no journal, files that were just deleted slow the making of the next round's.
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    return Bench(Path(folder))


def run_chosen(*measures: Callable[[], None]) -> None:
    """Runs the measures that the command line names, or all if it names none."""
    by_name = {measure.__name__: measure for measure in measures}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"no measure is called {unknown.pop()}; choose from: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(name, flush=True)
        by_name[name]()
