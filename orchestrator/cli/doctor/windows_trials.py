"""Tries on this Windows machine what a node relies on, by starting programs the way that a slot does.

Each trial returns what it has shown, or raises `Failed` or `Skipped`. It must run in a helper process, whose console
and Job Object it uses.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.host import hardware, users
from orchestrator.host.windows.process_tree import ProcessTree
from orchestrator.model.spec.exit_codes import as_signed
from orchestrator.model.spec.limits import all_cpus
from orchestrator.model.spec.specs import Document, task_spec
from orchestrator.placeholders.program import CompiledProgram, Setting

_TIMEOUT = 10.0
_POLL_INTERVAL = 0.02
_MEMORY_LIMIT = 200 * 2**20
_IDLE_PRIORITY_CLASS = 0x40
# A virtual environment's python.exe puts the real one in a Job Object of its own.
_PYTHON = getattr(sys, "_base_executable", sys.executable)
_PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
_ODD_FOR_CMD = "caf\u00e9 (a), b=c; 'd' [e] {f} ~#$@"
_ODD_FOR_POWERSHELL = "caf\u00e9 $(exit 9); 'a' `b @c %OS% | d"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Bench:
    """Runs one program after another in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tree = ProcessTree()
        self.tree.begin()
        self.exit_code: int | None = None
        self._log = folder / "output"

    def start(self, argv: list[str], variables: dict[str, str] | None = None, work_dir: str = "") -> None:
        self.exit_code = None
        with open(os.devnull, "rb") as nothing, open(self._log, "wb") as log:
            streams = nothing.fileno(), log.fileno(), log.fileno()
            self.tree.spawn(argv, users.task_environment() | (variables or {}), work_dir or str(self.folder), streams)

    def python(self, source: str) -> str:
        self.start([_PYTHON, "-I", "-c", source])
        return self.finish()

    def task(self, task: Document, item: str = "", work_dir: str = "") -> str:
        """Runs a task's command as it is rendered for an item. `vars.echo` is a script that prints its arguments."""
        (script := self.folder / "echo.py").write_text(_PRINT_ARGUMENTS)
        job = {"os": "Windows", "vars": {"python": _PYTHON, "echo": str(script)}}
        program = task_spec({"name": "trial", "sweep": {"values": [item]}} | task, job).program
        rendered = CompiledProgram(program, Setting("doctor", 1, None, "trial", "")).render(1, item, 1)
        self.start(rendered.argv, rendered.values, work_dir)
        return self.finish()

    def finish(self) -> str:
        self.wait_until(lambda: self.exit_code is not None, "the program did not end")
        return self.output

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace").strip()

    def is_any_left(self) -> bool:
        reaped = self.tree.reap()
        for child in reaped.exits:
            self.exit_code = as_signed(child.code)
        return reaped.is_any_left

    def wait_until(self, is_done: Callable[[], bool], otherwise: str) -> None:
        give_up_at = time.monotonic() + _TIMEOUT
        while True:
            self.is_any_left()
            if is_done():
                return
            if time.monotonic() > give_up_at:
                raise Failed(otherwise)
            time.sleep(_POLL_INTERVAL)


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what} gave {found!r:.200}, and not {wanted!r}")


def process_trees(bench: Bench) -> str:
    sleeper = [_PYTHON, "-I", "-c", "import time; time.sleep(60)"]
    bench.python(f"import subprocess; subprocess.Popen({sleeper!r}, creationflags=subprocess.DETACHED_PROCESS)")
    if not bench.is_any_left():
        raise Failed("a detached process left its task's Job Object")
    bench.tree.kill()
    bench.wait_until(lambda: not bench.is_any_left(), "a detached process outlived its task's Job Object")
    return "a Job Object keeps and kills a detached process"


def stopping(bench: Bench) -> str:
    source = "import os, signal, time; signal.signal(signal.SIGBREAK, lambda *_: os._exit(7)); print('up', flush=True)"
    bench.start([_PYTHON, "-I", "-c", f"{source}\nwhile True: time.sleep(0.02)"])
    bench.wait_until(lambda: bool(bench.output), "the program did not start")
    _expect("asking a task to stop", bench.tree.interrupt("SIGTERM"), "Ctrl-Break")
    bench.finish()
    _expect("a task's handler for Ctrl-Break", bench.exit_code, 7)
    return "Ctrl-Break reaches a task"


def memory(bench: Bench) -> str:
    bench.tree.begin(memory=_MEMORY_LIMIT)
    bench.python(f"bytearray({2 * _MEMORY_LIMIT})")
    if bench.exit_code == 0:
        raise Failed("a task was given twice as much memory as its limit")
    if not bench.tree.has_reached_memory_limit(waits_for_news=True):
        raise Failed("a task failed at its memory limit, but Windows did not report the limit as the cause")
    return "a Job Object holds a task to its memory limit"


def cores(bench: Bench) -> str:
    *others, cpu = all_cpus(hardware.usable_cpus())
    if not others:
        raise Skipped("the machine has one CPU")
    bench.tree.begin(cpus=frozenset([cpu]))
    source = """
import ctypes
own, machine, kernel = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.windll.kernel32
kernel.GetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.byref(own), ctypes.byref(machine))
print(own.value)
"""
    _expect("the affinity mask of a task that is held to one CPU", bench.python(source), str(1 << cpu))
    return "a Job Object holds a task to its CPUs"


def priority(bench: Bench) -> str:
    bench.tree.begin(is_lowered=True)
    source = """
import ctypes
ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), 0x20)
print(ctypes.windll.kernel32.GetPriorityClass(ctypes.c_void_p(-1)))
"""
    _expect("the priority class of a task that asks for a higher one", bench.python(source), str(_IDLE_PRIORITY_CLASS))
    return "a Job Object holds a task to the lowest priority"


def usage(bench: Bench) -> str:
    bench.python("import time\nwhile time.process_time() < 0.2: pass")
    if not (bench.tree.cpu_time() >= 0.1 and bench.tree.peak_memory()):
        raise Failed("a Job Object does not count its task's CPU time and memory")
    return "a Job Object counts CPU time and memory"


def cmd(bench: Bench) -> str:
    printed = json.dumps([_ODD_FOR_CMD])
    command = '"{{ vars.python }}" "{{ vars.echo }}" "{{ item }}"'
    _expect("a value in a command", bench.task({"command": command}, _ODD_FOR_CMD), printed)
    (bench.folder / "pass on.cmd").write_text("@%*\n")
    words = ["pass on.cmd", "{{ vars.python }}", "{{ vars.echo }}", "{{ item }}"]
    _expect("a value for a batch file", bench.task({"command": words}, _ODD_FOR_CMD), printed)
    bench.task({"command": "exit -1"})
    _expect("exit -1", bench.exit_code, -1)
    _expect("a && b || c, when a fails,", bench.task({"command": "cmd /c exit 1 && echo b || echo c"}), "c")
    return "values, batch files, exit codes and && work"


def powershell(bench: Bench, name: str) -> str:
    if shutil.which(name) is None:
        raise Skipped("it is not installed")
    command = '& "{{ vars.python }}" "{{ vars.echo }}" {{ item }} "<{{ item }}>"'
    printed = json.dumps([_ODD_FOR_POWERSHELL, f"<{_ODD_FOR_POWERSHELL}>"])
    _expect("a value in a command", bench.task({"command": command, "shell": name}, _ODD_FOR_POWERSHELL), printed)
    bench.task({"command": "& \"{{ vars.python }}\" -c 'exit(5)'", "shell": name})
    _expect("a program's exit code of 5", bench.exit_code, 5)
    bench.task({"command": "Get-Item missing\nexit 0", "shell": name})
    _expect("the exit code after an error", bench.exit_code, 1)
    return "values, exit codes and errors work"


def share(bench: Bench, path: str | None) -> str:
    if path is None:
        raise Skipped(r"name one to try, with --share \\SERVER\SHARE")
    os.listdir(path)
    command = '"{{ vars.python }}" -c "import json, os; print(json.dumps(os.getcwd().lower()))"'
    found = bench.task({"command": command}, work_dir=path).replace('\\\\"', '"')
    _expect("the folder of a cmd command", found, json.dumps(os.path.normpath(path).lower().rstrip("\\")))
    return f"a cmd command runs in {path}"
