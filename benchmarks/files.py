"""Times a no-op sweep with and without declared files, and a check of unchanged work beside Snakemake's dry run."""

import argparse
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench import ENVIRONMENT, SLOTS, Bench, job, medians, scratch, timed

SWEEP = 10_000
CHECKED = 100_000
FILES = {"inputs": ["in/*"], "outputs": ["out/*"]}
SNAKEFILE = f"""
rule all:
    input: expand("out/{{index}}", index=range(1, {CHECKED + 1}))

rule step:
    input: "in/{{index}}"
    output: "out/{{index}}"
    shell: "true"
"""


def with_files(subtasks: int, **task: object) -> Bench:
    """Returns a folder with a no-op sweep, and an input and an output for each of its sub-tasks."""
    bench = scratch()
    for folder in ("in", "out"):  # in this order, so that Snakemake finds every output newer than its input
        (bench.jobs / folder).mkdir()
        for index in range(1, subtasks + 1):
            (bench.jobs / folder / str(index)).write_text(f"{index}\n")
    bench.put("job.yaml", job("sweep", sweep=f"1-{subtasks}", **task))
    return bench


def run(bench: Bench, subtasks: int) -> float:
    """Returns the sub-tasks a second of a whole `run`."""
    seconds = timed(bench.call, "run", "jobs/job.yaml", "--cores", SLOTS)
    assert bench.count("sweep", "finished") == subtasks
    return subtasks / seconds


def sweep_rate(**task: object) -> float:
    return run(with_files(SWEEP, **task), SWEEP)


def check_seconds(bench: Bench) -> float:
    seconds = timed(bench.call, "check", "sweep")
    assert bench.count("sweep", "outdated") == 0
    return seconds


def dry_run_seconds(snakemake: str, bench: Bench) -> float:
    command = [snakemake, "--dry-run", "--cores", SLOTS]
    printed = []

    def call() -> None:
        done = subprocess.run(command, cwd=bench.jobs, env=ENVIRONMENT, capture_output=True, text=True, check=True)
        printed.append(done.stdout + done.stderr)

    seconds = timed(call)
    assert "Nothing to be done" in printed[0], printed
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    rates = medians(rounds, plain=sweep_rate, declared=partial(sweep_rate, **FILES))
    print(f"A no-op sweep of {SWEEP:,}, in sub-tasks a second, as medians of {rounds} rounds")
    print(f"  with no declared files        {rates['plain']:6,.0f}")
    print(f"  with one input and one output {rates['declared']:6,.0f}  {rates['declared'] / rates['plain']:.2f}")

    bench = with_files(CHECKED, **FILES)
    run(bench, CHECKED)
    print(f"Finding that {CHECKED:,} sub-tasks are up to date, in seconds")
    print(f"  orchestrator check  {medians(3, check=partial(check_seconds, bench))['check']:6.1f}  (median of 3)")
    snakemake = shutil.which("snakemake", path=Path(sys.executable).parent) or shutil.which("snakemake")
    if snakemake is None:
        print("  Snakemake           not measured: pip install '.[benchmark]'")
        return
    (bench.jobs / "Snakefile").write_text(SNAKEFILE)
    print(f"  snakemake --dry-run {dry_run_seconds(snakemake, bench):6.1f}  (one run)")

    # A check that could not notice a change would be fast too.
    (bench.jobs / "in" / "7").write_text("other\n")
    (bench.jobs / "out" / "8").unlink()
    bench.call("check", "sweep", check=False)
    assert bench.count("sweep", "outdated") == 2


if __name__ == "__main__":
    main()
