"""Measures what size costs: long sweeps, long histories, huge sweeps, long sheets and long chains."""

import itertools
import statistics
import time
from functools import partial

from bench import job, medians, megabytes, run_chosen, scratch, timed, until

SHORT = 10_000
LONG = 200_000
HISTORY = 10_000
ROUNDS = 3


def short_rate() -> float:
    bench = scratch()
    with bench.serving():
        return bench.sweep_rate("sweep", SHORT)


def long_sweep() -> None:
    """Times a long sweep in turns with short ones, since a machine's speed drifts over minutes."""
    long_seconds = 0.0
    short_seconds = []
    bench = scratch()
    with bench.serving() as controller:
        bench.submit(job("sweep", {"desiredState": "Held"}, sweep=f"1-{LONG}"))
        for goal in range(2 * SHORT, LONG + 1, 2 * SHORT):
            short_seconds.append(SHORT / short_rate())
            began = time.perf_counter()
            bench.fetch("/api/v1/commands", {"type": "Resume", "target": {"job": "sweep"}})
            until(lambda goal=goal: bench.count("sweep", "finished") >= goal, 0.1)
            if goal < LONG:
                bench.fetch("/api/v1/commands", {"type": "Hold", "target": {"job": "sweep"}})
            long_seconds += time.perf_counter() - began
            print(f"    after {goal:7,}: controller and runner {megabytes(controller, *controller.children()):.1f} MB")
    long = LONG / long_seconds
    short = SHORT / statistics.fmean(short_seconds)
    print(f"  {LONG:,} sub-tasks: {long:,.0f} a second, against {short:,.0f} for {SHORT:,}: {long / short:.2f}")


def long_history() -> None:
    bench = scratch()
    with bench.serving():
        bench.make_history(HISTORY)
    with bench.serving() as controller:
        names = (f"sweep-{number}" for number in itertools.count())
        old, new = medians(9, old=lambda: bench.sweep_rate(next(names), SHORT), new=short_rate).values()
        memory = megabytes(controller, *controller.children())
    print(f"  {HISTORY:,} jobs in history: {old:,.0f} a second, against {new:,.0f}: {old / new:.2f}; {memory:.1f} MB")


def accept_show_cancel(subtasks: int, memory: dict[int, float]) -> float:
    bench = scratch()
    with bench.serving() as controller:
        bench.put(".sweep", job("sweep", sweep=f"1-{subtasks}", command="sleep 60"))
        steps = ["submit", "jobs/.sweep"], ["get", "tasks", "sweep"], ["cancel", "sweep"]
        seconds = sum(timed(bench.call, *words) for words in steps)
        until(lambda: bench.jobs_in("Canceled"))
        memory[subtasks] = megabytes(controller)
    return seconds


def huge_sweep() -> None:
    memory = dict[int, float]()
    sizes = (10, 10_000_000)
    times = medians(5, **{str(size): partial(accept_show_cancel, size, memory) for size in sizes})
    for size in sizes:
        print(
            f"  submit, get tasks and cancel of {size:10,}: {times[str(size)]:.2f} s, controller {memory[size]:.1f} MB"
        )


def pipeline(sweep: object, command: str, **spec: object) -> dict[str, object]:
    stages = [{"name": f"stage{n}", "sweep": sweep, "command": command} for n in range(3)]
    for number, stage in enumerate(stages[1:]):
        stage["dependsOn"] = [{"task": f"stage{number}", "each": True}]
    return job("pipeline", {"tasks": stages} | spec)


def sheet_costs(rows: int) -> list[float]:
    """Returns the seconds to accept a sheet, the seconds to take in a row at its top, and the controller's growth."""
    lines = [f"s{number},{number % 7},reads/s{number}.fastq\n" for number in range(rows)]
    bench = scratch()
    with bench.serving() as controller:
        before = megabytes(controller)
        costs = []
        sweep = {"file": "s.csv", "key": ["id"]}
        bench.put("pipeline.yaml", pipeline(sweep, "true {{ item.path }}", desiredState="Held"))
        for added in ([], ["new,1,reads/new.fastq\n"]):
            bench.put("s.csv", "".join(["id,dose,path\n", *added, *lines]))
            wanted = 3 * (rows + len(added))
            costs.append(timed(until, lambda wanted=wanted: bench.count("pipeline", "queued") == wanted, 0.05, 120))
        return [*costs, megabytes(controller) - before]


def long_sheets() -> None:
    found = {rows: [sheet_costs(rows) for _ in range(ROUNDS)] for rows in (10_000, 100_000)}
    for rows, rounds in found.items():
        accepted, edited, memory = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"  a sheet of {rows:7,} rows: accepted in {accepted:.2f} s, edited in {edited:.2f} s, {memory:.0f} MB more"
        )


def long_chains() -> None:
    for items in (10_000, 1_000_000):
        bench = scratch()
        with bench.serving() as controller:
            seconds = timed(bench.submit, pipeline(f"1-{items}", "true *"))
            time.sleep(10)
            rate = bench.count("pipeline", "finished") / 10
            memory = megabytes(controller)
            bench.call("cancel", "pipeline")
            until(partial(bench.jobs_in, "Canceled"))
        print(f"  chains of {items:9,} items: accepted in {seconds:.2f} s, {rate:,.0f} a second, {memory:.1f} MB")


if __name__ == "__main__":
    run_chosen(long_sweep, long_history, huge_sweep, long_sheets, long_chains)
