"""Runs a range of seeds of one simulation without pytest, and lists those that fail. `make simulate` calls it."""

import argparse
import gc
import importlib
import inspect
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.support.rig import rig_maker

# Each is a test in tests/decisions/ that takes a seed.
SIMULATIONS = {
    "main": "test_simulation.py::test_safe_under_faults_and_drains_after_them",
    "expressions": "test_simulation.py::test_so_it_is_when_requests_are_expressions",
    "short-jobs": "test_short_jobs_simulation.py::test_safe_under_faults_and_drains_after_them",
    "granting-ahead": "test_granting_ahead.py::test_the_same_jobs_run_at_each_moment_as_with_none_granted_ahead",
    "restore": "test_restore_simulation.py::test_with_every_node_back_nothing_that_has_succeeded_runs_again",
    "faults": "test_fault_simulation.py::test_exceptions_are_confined_and_nothing_is_lost_or_repeated",
    "files": "test_file_simulation.py::test_no_job_waits_for_ever_for_its_files",
    "provisioning": "test_provisioning_simulation.py"
    "::test_max_holds_and_once_the_faults_stop_all_work_ends_and_every_node_is_given_back",
    "backfill": "test_queue_properties.py::test_under_easy_a_backfilled_job_never_delays_the_reserving_one",
    "starvation": "test_queue_properties.py::test_a_stream_of_small_jobs_never_starves_a_wide_one",
    "policies": "test_queue_properties.py"
    "::test_no_mix_of_policies_deadlocks_preempts_in_circles_or_gives_anything_twice",
    "mixed-sizes": "test_queue_properties.py::test_nor_does_any_with_sweeps_of_mixed_sizes",
    "user-limits": "test_queue_properties.py::test_nor_does_any_under_another_order_and_user_limits",
}
CPU_SECONDS_PER_SEED = 60
SECONDS_BETWEEN_COUNTS = 30


class OutOfTime(BaseException):
    """A seed has used all its CPU time. It is no `Exception`, since the supervisor would confine one."""


def _give_up(*_):
    raise OutOfTime(f"no end after {CPU_SECONDS_PER_SEED} s of CPU time")


def find_test(simulation):
    file, name = SIMULATIONS[simulation].split("::")
    return getattr(importlib.import_module(f"tests.decisions.{Path(file).stem}"), name)


def prepare_worker(simulation):
    find_test(simulation)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, _give_up)
    gc.freeze()
    gc.set_threshold(100_000)


def run_seed(test, seed):
    with rig_maker() as make_rig, pytest.MonkeyPatch.context() as monkeypatch:
        wanted = inspect.signature(test).parameters
        fixtures = {"make_rig": make_rig, "monkeypatch": monkeypatch, "rig": "rig" in wanted and make_rig()}
        test(seed=seed, **{name: fixture for name, fixture in fixtures.items() if name in wanted})


def failure_of(simulation, seed):
    """Runs one seed. Returns a line that says where and how it failed, or None if it passed."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_SEED)
    try:
        run_seed(find_test(simulation), seed)
    except (Exception, OutOfTime, pytest.fail.Exception) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{Path(place.filename).name}:{place.lineno}: {type(error).__name__}: {str(error) or place.line}"[:200]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def run_range(simulation, seeds, processes):
    """Prints each failure as it comes, and the counts now and then and at the end. Returns the exit status."""
    failed, done = [], 0
    began = counted_at = time.monotonic()

    def print_counts():
        passed = f"{done - len(failed):,} passed, {len(failed):,} failed"
        print(f"{simulation}, from seed {seeds.start}: {passed}, in {time.monotonic() - began:.0f} s", flush=True)

    pool = ProcessPoolExecutor(processes, initializer=prepare_worker, initargs=[simulation])
    try:
        # Results come in the order of the seeds, so the counts always describe an unbroken range.
        for seed, failure in zip(seeds, pool.map(partial(failure_of, simulation), seeds), strict=True):
            done += 1
            if failure:
                failed.append(seed)
                print(f"seed {seed} failed: {failure}", flush=True)
            if time.monotonic() - counted_at > SECONDS_BETWEEN_COUNTS:
                counted_at = time.monotonic()
                print_counts()
    except KeyboardInterrupt:
        print(f"interrupted; the next seed is {seeds.start + done}")
    finally:
        pool.shutdown(cancel_futures=True)
    print_counts()
    if failed:
        print("failed seeds:", *failed)
        print(f"to replay one: SIMULATION_SEED={failed[0]} pytest tests/decisions/{SIMULATIONS[simulation]}")
    return int(bool(failed) or done < len(seeds))


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulate", description=__doc__)
    parser.add_argument("simulation", choices=SIMULATIONS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=positive, default=1000)
    parser.add_argument("--processes", type=positive, default=1)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return run_range(options.simulation, range(options.first, options.first + options.count), options.processes)


if __name__ == "__main__":
    sys.exit(main())
