"""Measures how long commands take to get going, beside a bare interpreter and beside the first release."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench import SLOTS, Bench, job, medians, run_chosen, scratch, timed, until

FIRST_RELEASE = "4304b41"
MANIFESTS = 10_000
ROUNDS = 3


def trivial_run() -> None:
    def ours() -> float:
        bench = scratch()
        bench.put("job.yaml", job("job"))
        return timed(bench.call, "run", "jobs", "--cores", SLOTS)

    bare_start = partial(timed, subprocess.run, [sys.executable, "-c", "pass"], env=scratch().environment)
    run, bare = medians(21, run=ours, bare=bare_start).values()
    print(f"  `run` of one job that runs `true` {run:.2f} s, bare Python {1000 * bare:.1f} ms: {run / bare:.0f}")


def large_folder(is_first_release: bool, spec: dict[str, str]) -> Bench:
    bench = scratch()
    for number in range(MANIFESTS):
        bench.put(f"{number}.yaml", job(f"job-{number}", spec))
    if is_first_release:
        archive = ["git", "archive", FIRST_RELEASE, "orchestrator", "schemas"]
        tar = subprocess.run(archive, cwd=Path(__file__).parents[1], check=True, capture_output=True).stdout
        (source := bench.folder / "source").mkdir()
        subprocess.run(["tar", "-x"], cwd=source, input=tar, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
        bench.environment["PYTHONPATH"] = str(source)
    return bench


def print_pair(what: str, ours: float, first: float) -> None:
    print(f"  {what}: {ours:.2f} s, {FIRST_RELEASE} {first:.2f} s: {first / ours:.2f} times as fast")


def validation() -> None:
    ours, first = (partial(timed, large_folder(is_first, {}).call, "validate", "jobs") for is_first in (False, True))
    print_pair(f"`validate` of {MANIFESTS:,} manifests", *medians(ROUNDS, ours=ours, first=first).values())


def answers(bench: Bench, command: str) -> bool:
    try:
        bench.send(type=command)
    except OSError:
        return False
    return True


def time_to_answer(bench: Bench, command: str) -> float:
    began = time.perf_counter()
    with bench.running("serve", "jobs", "--cores", SLOTS, "--http", "off"):
        until(partial(answers, bench, command), 0.02)
        return time.perf_counter() - began


def restart_with(state: str, spec: dict[str, str]) -> None:
    benches = [large_folder(is_first, spec) for is_first in (False, True)]
    for bench in benches:
        with bench.running("serve", "jobs", "--cores", SLOTS, "--http", "off"):
            until(partial(answers, bench, "Sync"), 0.5)
            until(lambda bench=bench: bench.jobs_in(state) == MANIFESTS, 0.5)
    for what, command in (("answers", "Status"), ("has read its folder", "Sync")):
        ours, first = (partial(time_to_answer, bench, command) for bench in benches)
        found = medians(ROUNDS, ours=ours, first=first)
        print_pair(f"with {MANIFESTS:,} {state} jobs, until it {what}", *found.values())


def restart() -> None:
    restart_with("Finished", {})
    restart_with("Queued", {"desiredState": "Held"})


if __name__ == "__main__":
    run_chosen(trivial_run, validation, restart)
