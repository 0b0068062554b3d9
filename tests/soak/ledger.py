"""The file in which each attempt writes down its own start and end. Orchestrator has no part in it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.manifests import task

NODE_TASKS = ("prep", "release")
_WHO = " ".join(f"$ORCHESTRATOR_{name}" for name in ("JOB", "TASK", "INDEX", "ATTEMPT", "NODE"))
NOTE_CPUS = "while read -r key value; do [[ $key != Cpus_allowed_list: ]] || cpus=$value; done < /proc/$$/status"


def recording(name, *steps, **fields):
    """Returns a task that writes a line in the ledger before its steps, and another after them."""
    start, end = (f'echo {word} {_WHO} $EPOCHREALTIME $$ ${{cpus:--}} >> "$LEDGER"' for word in ("start", "end"))
    return task(name, command="\n".join([start, *steps, end]), **fields)


class Key(NamedTuple):
    """Names an attempt. A job goes by its name, since a restore may give it another id."""

    job: str
    task: str
    index: int
    number: int

    @property
    def subtask(self):
        return self[:3]

    @property
    def is_work(self):
        return self.task not in NODE_TASKS

    def __str__(self):
        return f"attempt {self.number} of {self.job}/{self.task}/{self.index}"


@dataclass
class Execution:
    key: Key
    node: str
    pid: str
    started_at: float
    ended_at: float | None = None  # None if it did not reach its end
    cpus: str = "-"  # those that it was allowed, if it noted them


class Ledger:
    def __init__(self, path):
        self.path = path
        self.executions = []
        self.by_key = defaultdict(list)
        self.last_start = defaultdict(float)  # by node
        self._offset = 0
        path.touch()
        path.chmod(0o666)

    def catch_up(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(lines + newline)
        for line in lines.decode().splitlines():
            word, job, name, index, number, node, at, pid, cpus = line.split()
            key, at = Key(job, name, int(index), int(number)), float(at.replace(",", "."))
            if word == "start":
                self.executions.append(Execution(key, node, pid, at))
                self.by_key[key].append(self.executions[-1])
                self.last_start[node] = at
            else:
                (execution,) = (one for one in self.by_key[key] if one.pid == pid)
                execution.ended_at, execution.cpus = at, cpus
