"""Measures the longest time that another command waits while the controller takes in a large edit."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
from bench import Bench, job, run_chosen, scratch, timed, until
from scale import pipeline

import orchestrator.cli  # noqa: F401  # for the controller's setting of the garbage collector
from orchestrator.core.engine import Core, Now
from orchestrator.model.spec.resources import Machine
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader

ROWS = 100_000

Step = tuple[str, object, int]  # what the edit is, the job or the sheet after it, and how many sub-tasks that makes


class Wait(NamedTuple):
    seconds: float
    cpu_seconds: float  # what the controller used meanwhile, which other work on the machine affects much less


@contextmanager
def probing(bench: Bench, controller: psutil.Process) -> Iterator[list[Wait]]:
    """Gives one small command after another, each of which needs a commit, and collects how long each took."""
    waits: list[Wait] = []
    is_over = threading.Event()

    def probe() -> None:
        while not is_over.wait(0.02):
            command = {"type": "Modify", "target": {"job": "other"}, "message": str(len(waits))}
            used = sum(controller.cpu_times()[:2])
            seconds = timed(bench.fetch, "/api/v1/commands", command)
            waits.append(Wait(seconds, sum(controller.cpu_times()[:2]) - used))

    (thread := threading.Thread(target=probe)).start()
    try:
        yield waits
    finally:
        is_over.set()
        thread.join()


def edit_count(bench: Bench) -> int:
    return bench.ask("SELECT count(*) FROM events WHERE json_extract(record, '$.cause') = 'file big.yaml'")


def longest_wait(bench: Bench, controller: psutil.Process, content: object, subtasks: int) -> Wait:
    before = edit_count(bench)
    with probing(bench, controller) as waits:
        bench.put("s.csv" if isinstance(content, str) else "big.yaml", content)
        until(lambda: edit_count(bench) > before, 0.05, 300)
    if (found := bench.count("big", "queued")) != subtasks:
        raise AssertionError(f"the job has {found:,} sub-tasks, not {subtasks:,}")
    return max(waits)


def measure(steps: list[Step], prepare: Callable[[Bench], None] = lambda bench: None) -> None:
    bench = scratch()
    prepare(bench)
    with bench.serving() as controller:
        bench.submit(job("other", {"desiredState": "Held"}))
        for label, content, subtasks in steps:
            wait = longest_wait(bench, controller, content, subtasks)
            if label:
                print(f"  {label:58} waited {wait.seconds:5.2f} s, {wait.cpu_seconds:5.2f} s of CPU", flush=True)
    print(f"  {'loading the job, as after a restart':58} {load_seconds(bench):21.2f} s of CPU")


def load_seconds(bench: Bench) -> float:
    reader = Reader(open_for_reading(bench.state))
    now = Now(time.time(), time.monotonic())
    began = time.process_time()
    Core(reader.snapshot(), reader, now, "boot", Machine("node", 2, 1, 2**30, [])).decide(now)
    return time.process_time() - began


def big(sweep: object, *more_sweeps: object, command: str = "true") -> dict[str, object]:
    """Returns a held job with one task for each sweep. Each task follows the one before it, item by item."""
    document = pipeline(None, command, desiredState="Held") | {"metadata": {"name": "big"}}
    stages = zip(document["spec"]["tasks"], (sweep, *more_sweeps), strict=False)
    document["spec"]["tasks"] = [stage | {"sweep": own} for stage, own in stages]
    return document


def values(count: int, but: int | None = None) -> list[str]:
    return [str(value) for value in range(count) if value != but]


def grid(**axes: list[str]) -> dict[str, object]:
    return {"matrix": axes}


def size(sweep: dict[str, object]) -> int:
    return math.prod(map(len, sweep["matrix"].values()))


def matrices() -> None:
    a = values(1000)
    b = values(100)
    c = values(100)
    shuffled = {name: random.Random(1).sample(axis, len(axis)) for name, axis in (("c", c), ("a", a), ("b", b))}
    sweeps = {
        "a matrix of 10,000,000 is submitted": grid(a=a[1:], b=b[1:], c=c[1:]),
        "a value is added to its first axis": grid(a=a, b=b[1:], c=c[1:]),
        "to its middle axis": grid(a=a, b=b, c=c[1:]),
        "to its last axis": grid(a=a, b=b, c=c),
        "a value is removed from its first axis": grid(a=values(1000, 7), b=b, c=c),
        "from its middle axis": grid(a=a, b=values(100, 7), c=c),
        "from its last axis": grid(a=a, b=b, c=values(100, 7)),
        "its axes and their values are shuffled": grid(**shuffled),
        "a value is replaced on every axis": grid(a=[*a[1:], "x"], b=[*b[1:], "x"], c=[*c[1:], "x"]),
    }
    steps: list[Step] = [(label, big(sweep), size(sweep)) for label, sweep in sweeps.items()]
    rows = [{"a": str(number), "b": "5", "c": "5"} for number in range(1000)]
    steps.append(("it becomes a list of values with a key", big({"values": rows, "key": ["a"]}), 1000))
    steps.append(("it becomes a matrix again", big(grid(a=a, b=b, c=c)), 10_000_000))
    steps.append((f"it becomes a sheet of {ROWS:,} of its items", big({"file": "s.csv"}), ROWS))
    steps.append(("it becomes a matrix again", big(grid(a=a, b=b, c=c)), 10_000_000))
    measure(steps, lambda bench: bench.put("s.csv", "a,b,c\n" + "".join(f"{x},{y},5\n" for x in a for y in b)))


def repeated_edits() -> None:
    a = values(1000)
    b = values(100)
    c = values(100)
    sweeps = [grid(a=a[left:], b=b[left:], c=c[left:]) for left in range(20, -1, -1)]
    sweeps.append(grid(a=a, b=b, c=values(100, 50)))
    labels = {20: "the 20th edit that adds a value to every axis", 21: "then a value is removed from the last axis"}
    measure([(labels.get(number, ""), big(sweep), size(sweep)) for number, sweep in enumerate(sweeps)])


def ranges() -> None:
    measure(
        [
            ("a range of 10,000,000 is submitted", big("1-10000000"), 10_000_000),
            ("its step goes from 1 to 2", big("1-10000000:2"), 5_000_000),
            ("to 1,000", big("1-10000000:1000"), 10_000),
            ("to 3, with other bounds", big("0-29999999:3"), 10_000_000),
            ("to 1 again, with other bounds", big("5000001-15000000"), 10_000_000),
        ]
    )


def chains() -> None:
    a = values(1000)
    b = values(100)
    c = values(100)
    whole = grid(a=a, b=b, c=c)
    less = grid(a=a, b=b, c=c[1:])
    turned = grid(c=c[1:], b=b, a=a)
    measure(
        [
            ("three stages over a matrix of 10,000,000 are submitted", big(less, less, less), 3 * size(less)),
            ("a value is added to their last axis", big(whole, whole, whole), 3 * size(whole)),
            ("and removed again", big(less, less, less), 3 * size(less)),
        ]
    )
    measure(
        [
            ("three stages with different matrices are submitted", big(whole, less, turned), 29_800_000),
            ("a value is removed from the first stage's last axis", big(less, less, turned), 29_700_000),
        ]
    )


def sheet(rows: list[int], dose: int = 7) -> str:
    return "id,dose,path\n" + "".join(f"s{number},{number % dose},reads/s{number}.fastq\n" for number in rows)


def sheet_edits(key: dict[str, object], rows: int) -> None:
    sweep = {"file": "s.csv"} | key
    numbers = list(range(rows + 1))
    shuffled = random.Random(1).sample(numbers, len(numbers))
    document = big(sweep, sweep, sweep, command="true {{ item.dose }}")
    measure(
        [
            (f"three stages over {rows:,} rows {'with' if key else 'without'} a key are submitted", document, 3 * rows),
            ("a row is added at the top", sheet(numbers), 3 * len(numbers)),
            ("the rows are shuffled", sheet(shuffled), 3 * len(numbers)),
            ("a column is rewritten", sheet(shuffled, 11), 3 * len(numbers)),
            ("every other row is removed", sheet(numbers[1::2], 11), 3 * (rows // 2)),
        ],
        lambda bench: bench.put("s.csv", sheet(numbers[1:])),
    )


def sheets() -> None:
    sheet_edits({"key": ["id"]}, ROWS)
    sheet_edits({}, ROWS)


def long_sheet() -> None:
    numbers = list(range(10 * ROWS + 1))
    steps: list[Step] = [
        (f"one task over {10 * ROWS:,} rows is submitted", big({"file": "s.csv", "key": ["id"]}), 10 * ROWS),
        ("a row is added at the top", sheet(numbers), len(numbers)),
    ]
    measure(steps, lambda bench: bench.put("s.csv", sheet(numbers[1:])))


if __name__ == "__main__":
    run_chosen(matrices, repeated_edits, ranges, chains, sheets, long_sheet)
