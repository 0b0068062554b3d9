"""Measures the error of `estimatedEnd` on sweeps of sleeping tasks, in a first run and in a second."""

import random
import time

from bench import Bench, job, scratch

CORES = 16
POINTS = (0.1, 0.25, 0.5, 0.75)  # of the time that the run turns out to take


def sleeping(name: str, seconds: list[float], **fields: object) -> dict[str, object]:
    items = [{"number": str(number), "seconds": f"{duration:.2f}"} for number, duration in enumerate(seconds)]
    return {"name": name, "command": "sleep {{ item.seconds }}", "sweep": {"values": items, "key": "number"}} | fields


def workloads(draw: random.Random) -> dict[str, list[dict[str, object]]]:
    def spread(count: int, median: float, sigma: float) -> list[float]:
        return [median * draw.lognormvariate(0, sigma) for _ in range(count)]

    return {
        "frames of even cost": [sleeping("t", spread(320, 2, 0.1))],
        "frames that grow threefold": [sleeping("t", [1 + 2 * number / 320 for number in range(320)])],
        "samples with a long tail": [sleeping("t", spread(200, 2, 0.8))],
        "split, map and merge": [
            sleeping("split", [4]),
            sleeping("map", spread(200, 2, 0.4), dependsOn="split"),
            sleeping("merge", [8], dependsOn="map"),
        ],
    }


def errors_of_a_run(bench: Bench, tasks: list[dict[str, object]]) -> list[str]:
    """Returns the estimate's error at each of the points, as a share of the run's duration."""
    field = "SELECT json_extract(record, ?) FROM jobs ORDER BY id DESC"
    bench.submit(job("j", {"tasks": tasks}))
    seen = []
    while not (ended_at := bench.ask(field, "$.ended_at")):
        seen.append((time.time(), bench.ask(field, "$.estimated_end")))
        time.sleep(0.2)
    began = bench.ask(field, "$.started_at")
    duration = ended_at - began
    estimates = [next(end for at, end in seen if at >= began + point * duration) for point in POINTS]
    return [f"{(end - ended_at) / duration:+.0%}" if end else "none" for end in estimates]


def main() -> None:
    print(
        f"The estimate's error on {CORES} cores, after " + ", ".join(f"{point:.0%}" for point in POINTS) + " of a run"
    )
    runs = [workloads(random.Random(seed)) for seed in (1, 2)]
    for name in runs[0]:
        bench = scratch()
        with bench.serving("--cores", str(CORES)):
            for number, run in enumerate(runs, 1):
                print(
                    f"  {name:28} run {number} "
                    + "".join(f"{error:>7}" for error in errors_of_a_run(bench, run[name])),
                    flush=True,
                )


if __name__ == "__main__":
    main()
