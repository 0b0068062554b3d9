"""A large folder is read on all cores, with the same results as on one."""

import subprocess
import sys

import pytest

from tests.support.manifests import job

SCRIPT = """
import os, sys
from orchestrator.host.parallel import map_on_all_cores
os.sched_getaffinity = lambda _: {0, 1, 2}
parent = os.getpid()
def square(number):
    if number == 5 and sys.argv[1] == "a copy dies" and os.getpid() != parent:
        os._exit(1)
    if number == 5 and sys.argv[1] == "the function raises":
        raise ValueError("five")
    return number * number, os.getpid()
squares, pids = zip(*map_on_all_cores(square, range(10), least_share=3))
print(list(squares) == [number * number for number in range(10)], len(set(pids)))
"""


@pytest.mark.parametrize(
    ("case", "ending"),
    [("plain", "True 3\n"), ("a copy dies", "True 2\n"), ("the function raises", "ValueError: five\n")],
)
def test_results_come_in_order_whatever_becomes_of_a_copy(case, ending):
    done = subprocess.run([sys.executable, "-c", SCRIPT, case], capture_output=True, text=True)
    assert (done.stdout + done.stderr).endswith(ending)
    assert done.stderr.count("Traceback") == (case == "the function raises")


def test_validate_finds_faults_within_and_between_the_shares_of_a_large_folder(workspace):
    for number in range(450):
        workspace.put(job(f"j{number % 449}", priority="Sky" if number == 400 else None), path=f"{number:03}.yaml")
    found = workspace.json("validate", workspace.jobs, status=1)["diagnostics"]
    assert {(one["file"][-8:], one["code"]) for one in found} >= {
        ("400.yaml", "invalid-value"),
        ("449.yaml", "duplicate-object"),
    }
