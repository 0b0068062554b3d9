"""Times no-op sweeps with and without the Cluster's `enforce`."""

import argparse
import json
from functools import partial

from bench import SLOTS, job, medians, scratch, timed


def sweep_rate(subtasks: int, enforce: list[str], **task: object) -> float:
    """Returns the sub-tasks a second of a whole `run` in a new state folder."""
    bench = scratch()
    bench.put("cluster.yaml", job("cluster") | {"kind": "Cluster", "spec": {"enforce": enforce}})
    bench.put("job.yaml", job("sweep", sweep=f"1-{subtasks}", **task))
    seconds = timed(bench.call, "run", "jobs", "--cores", SLOTS)
    assert bench.count("sweep", "finished") == subtasks
    # A node that could not apply the limits would be fast too.
    (node,) = json.loads(bench.call("get", "nodes", "-o", "json"))["items"]
    assert [name for name in ("memory", "cores") if node["status"]["limits"][name]["method"]] == enforce
    return subtasks / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--subtasks", type=int, default=8_000)
    options = parser.parse_args()
    rate_with = partial(sweep_rate, options.subtasks)
    print(f"A no-op sweep of {options.subtasks:,}, in sub-tasks a second, as medians of {options.rounds} rounds")
    for title, task in {"that states no memory": {}, "that states its memory": {"memory": "100Mi"}}.items():
        off = partial(rate_with, [], **task)
        rates = medians(options.rounds, off=off, on=partial(rate_with, ["memory", "cores"], **task))
        print(f"  {title}, with nothing enforced {rates['off']:6,.0f}")
        print(f"  {title}, with both enforced    {rates['on']:6,.0f}  {rates['on'] / rates['off']:.2f}")


if __name__ == "__main__":
    main()
