"""Times no-op tasks beside xargs, GNU parallel and HyperQueue's PyPI build, in turn and with the same shell."""

import argparse
import importlib.util
import itertools
import shlex
import shutil
import subprocess
import sys
from functools import partial

from bench import ENVIRONMENT, SLOTS, Bench, job, medians, scratch, timed

SUBTASKS = 10_000
SWEEP_NUMBERS = itertools.count()
SHELL = ["bash", "-e", "-o", "pipefail", "-c"]
# It listens on every address, so it gets a network that has nothing but loopback.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
HYPERQUEUE = f"""
import sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(worker_config=WorkerConfig(cores={SLOTS})) as cluster:
    client, job = cluster.client(), Job()
    for _ in sys.stdin:
        job.program({[*SHELL, "true"]})
    client.wait_for_jobs([client.submit(job)])
"""
PEERS = {
    "xargs": ["xargs", "-P", SLOTS, "-n", "1", *SHELL, "true"],
    # It hands each command to a shell of its own choosing, which SHELLOPTS makes the same one.
    "GNU parallel": ["env", "PARALLEL_SHELL=bash", "SHELLOPTS=errexit:pipefail", "parallel", "-j", SLOTS, "true"],
    "HyperQueue's PyPI build": [*ISOLATED, sys.executable, "-c", HYPERQUEUE],
}


def our_rate(jobs: int, subtasks: int) -> float:
    """Returns the tasks a second of a whole `run` in a new state folder, with start-up, commits and logs included."""
    bench = scratch()
    for number in range(jobs):
        bench.put(f"{number}.yaml", job(f"job-{number}", sweep=f"1-{subtasks}" if subtasks > 1 else None))
    seconds = timed(bench.call, "run", "jobs", "--cores", SLOTS)
    assert (bench.jobs_in("Finished"), bench.ask("SELECT count(*) FROM attempts")) == (jobs, jobs * subtasks)
    return jobs * subtasks / seconds


def peer_rate(command: list[str], tasks: int) -> float:
    bench = scratch()
    options = {"cwd": bench.folder, "env": ENVIRONMENT, "check": True, "capture_output": True, "text": True}
    return tasks / timed(subprocess.run, command, input="\n".join(map(str, range(tasks))), **options)


def why_missing(peer: str) -> str:
    if peer == "GNU parallel" and not shutil.which("parallel"):
        return "install the package `parallel`"
    if peer.startswith("HyperQueue"):
        if not importlib.util.find_spec("hyperqueue"):
            return "pip install '.[benchmark]'"
        if subprocess.run(shlex.join([*ISOLATED, "true"]), shell=True, capture_output=True).returncode:
            return "it needs `unshare`, `ip`, and the right to make a network namespace"
    return ""


def compare(title: str, jobs: int, subtasks: int, peers: list[str], rounds: int) -> None:
    print(f"{title} on {SLOTS} slots: tasks a second, and ours over theirs, as medians of {rounds} rounds")
    measures = {"orchestrator run": partial(our_rate, jobs, subtasks)}
    for peer in peers:
        if why := why_missing(peer):
            print(f"  {peer:24} not measured: {why}")
        else:
            measures[peer] = partial(peer_rate, PEERS[peer], jobs * subtasks)
    rates = medians(rounds, **measures)
    for name, rate in rates.items():
        print(f"  {name:24} {rate:6,.0f}  {rates['orchestrator run'] / rate:5.2f}")


def served_rate(bench: Bench, command: str) -> float:
    return bench.sweep_rate(f"sweep-{next(SWEEP_NUMBERS)}", SUBTASKS, command=command, shell=["sh", "-c"])


def xargs_rate(command: str) -> float:
    with open(scratch().folder / "output", "w") as output:
        arguments = ["xargs", "-P", SLOTS, "-n", "1", "sh", "-c", command]
        options = {"env": ENVIRONMENT, "check": True, "stdout": output, "text": True}
        return SUBTASKS / timed(subprocess.run, arguments, input="\n".join(map(str, range(SUBTASKS))), **options)


def compare_with_quick_shell(command: str, rounds: int) -> None:
    """Compares with a shell that starts faster than Bash, and so hides less of our own cost."""
    bench = scratch()
    with bench.serving():
        rates = medians(rounds, ours=partial(served_rate, bench, command), xargs=partial(xargs_rate, command))
    print(f"A sweep of {SUBTASKS:,} `sh -c '{command}'` under `serve`, as medians of {rounds} rounds")
    print(f"  {rates['ours']:,.0f} tasks a second, xargs {rates['xargs']:,.0f}: {rates['ours'] / rates['xargs']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    compare(f"A sweep of {SUBTASKS:,}", 1, SUBTASKS, list(PEERS), rounds)
    compare("1,000 one-task jobs from a folder", 1000, 1, ["GNU parallel"], rounds)
    compare_with_quick_shell("true", rounds)
    compare_with_quick_shell("echo a line", rounds)


if __name__ == "__main__":
    main()
