"""Measures how soon things happen, and what waiting for nothing costs."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from bench import Bench, job, medians, megabytes, run_chosen, scratch, shares_of_a_core, timed, until

ROUNDS = 21
IDLE_SECONDS = 30


def time_to_start(bench: Bench, name: str, offer: Callable[[dict[str, Any]], None]) -> float:
    """Times a job from its offer to its start. The task reads the clock, so its shell's start is included."""
    stamp = bench.folder / f"{name}.time"
    time.sleep(0.3)  # the last job's end must not be counted, nor help
    began = time.time()
    offer(job(name, command=f"echo $EPOCHREALTIME > {stamp}"))
    return float(until(lambda: stamp.exists() and stamp.read_text(), 0.05).replace(",", ".")) - began


def starts() -> None:
    bench = scratch()
    with bench.serving():
        names = (f"job-{number}" for number in range(2 * ROUNDS))
        found = medians(
            ROUNDS,
            submit=lambda: time_to_start(bench, next(names), bench.submit),
            rename=lambda: time_to_start(bench, name := next(names), lambda one: bench.put(f"{name}.yaml", one)),
        )
    print(f"  to the start of a process: from an API submit {1000 * found['submit']:.1f} ms", end="")
    print(f", from a rename into the folder {1000 * found['rename']:.0f} ms")


def listing() -> None:
    bench = scratch()
    with bench.serving():
        bench.make_history(10)
        options = {"env": bench.environment, "capture_output": True}
        ours, bare = medians(
            ROUNDS,
            ours=lambda: timed(bench.call, "get", "jobs", "-o", "json"),
            bare=lambda: timed(subprocess.run, [sys.executable, "-c", "pass"], **options),
        ).values()
    print(f"  `get jobs -o json` of 10 jobs {1000 * ours:.0f} ms, bare Python {1000 * bare:.1f} ms: {ours / bare:.1f}")


def idle() -> None:
    bench = scratch()
    with bench.serving() as controller:
        for number in range(10):
            bench.put(f"{number}.yaml", job(f"job-{number}"))
        until(lambda: bench.jobs_in("Finished") == 10)
        both = controller, *controller.children()
        share = sum(shares_of_a_core(IDLE_SECONDS, *both))
        print(f"  controller and runner, with 10 manifests: {share:.2%} of a core, {megabytes(*both):.0f} MB")


def time_to_apply(bench: Bench, priority: int, is_renamed: bool) -> float:
    edited = job("job-7", {"desiredState": "Held", "priority": priority})
    time.sleep(1)
    if is_renamed:
        bench.put("7.yaml", edited)
    else:
        (bench.jobs / "7.yaml").write_text(json.dumps(edited))
    return timed(until, lambda: bench.ask("SELECT priority FROM jobs WHERE name = 'job-7'") == priority)


def many_manifests() -> None:
    for size in (1000, 10_000):
        bench = scratch()
        for number in range(size):
            bench.put(f"{number}.yaml", job(f"job-{number}", {"desiredState": "Held"}))
        began = time.perf_counter()
        with bench.running("serve", "jobs", "--http", "off") as controller:
            until(lambda bench=bench, size=size: bench.jobs_in("Queued") == size, 0.1)
            loaded = time.perf_counter() - began
            until(bench.nodes_online)
            renamed, written = (
                statistics.median(time_to_apply(bench, 10 * way + number, not way) for number in range(5))
                for way in range(2)
            )
            (share,) = shares_of_a_core(IDLE_SECONDS, controller)
            memory = megabytes(controller)
        print(f"  {size:6,} held jobs: loaded in {loaded:.1f} s; an edit applies in {renamed:.2f} s renamed,", end="")
        print(f" {written:.2f} s written in place; idle {share:.1%} of a core, {memory:.0f} MB")


if __name__ == "__main__":
    run_chosen(starts, listing, idle, many_manifests)
