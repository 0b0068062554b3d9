"""Measures `logs --tail 1` of a long sweep, read from its files and through the controller."""

import os
import subprocess
from contextlib import closing
from itertools import groupby
from pathlib import Path

import psutil
from bench import ORCHESTRATOR, Bench, cpu_seconds_of, job, run_chosen, scratch, timed, until
from msgspec.structs import replace

from orchestrator.host.log_packs import PackWriter, read_packed
from orchestrator.model import layout
from orchestrator.model.records.transfers import Changes, TaskChange
from orchestrator.store.database import open_for_writing
from orchestrator.store.writer import Writer

SUBTASKS = 200_000


def finished_sweep(command: str) -> Bench:
    """Makes a finished sweep without taking minutes: one sub-task runs, and the rest get its record and its log."""
    bench = scratch()
    with bench.serving():
        bench.submit(job("sweep", sweep=f"1-{SUBTASKS}", command=f"{command}; [ * = 1 ] || sleep 600", maxParallel=1))
        until(lambda: bench.count("sweep", "finished"))
        bench.call("cancel", "sweep", "--force")
        until(lambda: bench.jobs_in("Canceled"))
    with closing(Writer(open_for_writing(bench.state))) as store:
        first, second = store.ended_attempts(1, 1, 1, 2)
        copies = {n: replace(first, id=second.id + n, subtask=n) for n in range(3, SUBTASKS + 1)}
        statuses = TaskChange(1, 1, [(1, SUBTASKS, store.status(1, 1, 1))], None, None)
        store.commit(Changes(tasks=[statuses], attempts={attempt.id: attempt for attempt in copies.values()}))
    if log := read_packed(str(bench.state / layout.log_file(1, first.id, "stdout"))):
        pack_copies(bench.state, log, [attempt.id for attempt in copies.values()])
    return bench


def pack_copies(state: Path, log: bytes, attempt_ids: list[int]) -> None:
    for folder, ids in groupby(attempt_ids, lambda one: (state / layout.log_file(1, one, "stdout")).parent):
        folder.mkdir(exist_ok=True)
        with closing(PackWriter(str(folder))) as pack:
            for attempt_id in ids:
                pack.add(attempt_id, "stdout", log)


def tail_costs(bench: Bench, controller: psutil.Process, state: Path) -> str:
    def cpu_seconds() -> float:
        servers = controller, *controller.children(recursive=True)
        times = os.times()
        return times.children_user + times.children_system + sum(map(cpu_seconds_of, servers))

    command = [ORCHESTRATOR, "logs", "sweep", "--tail", "1", "--state", str(state)]
    used = cpu_seconds()
    seconds = timed(subprocess.run, command, env=bench.environment, capture_output=True, check=True)
    return f"{seconds:5.1f} s, {cpu_seconds() - used:5.1f} s of CPU"


def measure(command: str) -> None:
    bench = finished_sweep(command)
    # As on another node, or for another user, the command finds nothing but the controller's socket here.
    (elsewhere := bench.folder / "elsewhere").mkdir()
    (elsewhere / layout.MACHINE_ID).touch()
    (elsewhere / layout.CONTROLLER_SOCKET).symlink_to(bench.state / layout.CONTROLLER_SOCKET)
    with bench.serving() as controller:
        for how, state in (("from their files", bench.state), ("through the controller", elsewhere)):
            print(f"  {SUBTASKS:,} sub-tasks, {how + ':':24}{tail_costs(bench, controller, state)}", flush=True)


def empty_logs() -> None:
    measure("true")


def three_lines_each() -> None:
    measure("seq 3")


if __name__ == "__main__":
    run_chosen(empty_logs, three_lines_each)
