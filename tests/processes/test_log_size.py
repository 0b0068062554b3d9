"""The Cluster's maxLogSize."""

import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.slots.capped_log import CappedLog
from tests.support.manifests import cluster, job, task
from tests.support.network import Network
from tests.support.workspace import until, wait_for_file

CAP = cluster(maxLogSize="64Ki")
NOTES = re.compile(rb"\n\[orchestrator: this log reached .*\]\n\[orchestrator: ([\d,]+) bytes were left out here\]\n")


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1)).encode()


def assert_is_cut(log, whole):
    """The log is the whole's start and end, with a true count of what lay between."""
    start, left_out, end = NOTES.split(log)
    assert (whole.startswith(start), whole.endswith(end)) == (True, True)
    assert len(start) + int(left_out.replace(b",", b"")) + len(end) == len(whole)
    return start, end


def test_each_stream_keeps_its_start_and_end_and_the_task_is_not_disturbed(workspace):
    flood = task("flood", "seq 1000000; seq 500000 > /dev/stderr")
    workspace.run(job("j", flood, task("own", "seq 100000", stdout="own"), task("fits", "seq 12000")), CAP)
    for flags, last in (([], 1000000), (["--stderr"], 500000)):
        log = workspace.cli("logs", "j/flood", *flags).stdout.encode()
        start, end = assert_is_cut(log, numbers(last))
        assert (len(log) <= 2**16, len(start), len(end) > 2**15 - 300) == (True, 2**15, True)
    assert workspace.cli("logs", "j/flood", "--tail", 2).stdout == "999999\n1000000\n"
    assert workspace.cli("logs", "j/fits").stdout.encode() == numbers(12000)
    assert (workspace.jobs / "own").read_bytes() == numbers(100000)


def test_a_follower_gets_what_is_kept_and_tail_shows_the_latest_meanwhile(workspace):
    workspace.put(job("j", task("t", f"seq 100000; {wait_for_file('go')}; seq 100001 200000")), CAP)
    workspace.serve()
    workspace.has_running()
    until(lambda: "\n100000\n" in workspace.cli("logs", "j", "--tail", 4).stdout)
    with workspace.start("logs", "j", "-f", stdout=subprocess.PIPE) as follower:
        while b"reached the maxLogSize of 64Ki" not in (line := follower.stdout.readline()):
            assert line
        (workspace.jobs / "go").touch()
        rest = follower.stdout.read()
    log = workspace.cli("logs", "j").stdout.encode()
    assert_is_cut(log, numbers(200000))
    assert (rest.startswith(b"[orchestrator: "), log.endswith(rest)) == (True, True)


def test_a_remote_node_keeps_to_it_with_the_controller_away(workspace):
    network = Network(workspace, maxLogSize="64Ki")
    network.join("a")
    workspace.put(job("j", task("t", f"{wait_for_file('go')}; seq 1000000; touch done")))
    workspace.has_running()
    workspace.kill()
    (workspace.jobs / "go").touch()
    until((workspace.jobs / "done").exists)
    network.serve()
    workspace.reaches("Finished")
    assert_is_cut(workspace.cli("logs", "j").stdout.encode(), numbers(1000000))


def test_a_task_that_never_stops_writing_can_be_stopped(workspace):
    workspace.run(job("j", task("t", "trap 'echo bye' TERM; yes", runTime="300ms")), CAP, status=1)
    assert (workspace.subtasks()[0]["reason"], workspace.cli("logs", "j").stdout[-4:]) == ("RunTimeExceeded", "bye\n")


def test_short_sub_tasks_keep_their_own_output(workspace):
    workspace.run(job("j", task("t", "((* % 7)) || echo *", sweep="1-300")), CAP)
    found = [line.split() for line in workspace.cli("logs", "j/t").stdout.splitlines()]
    assert [words[-1] for words in found] == [str(index) for index in range(7, 301, 7)]
    assert all(words[-1] in words[0] for words in found)


def test_what_a_prep_left_running_goes_on_writing(workspace):
    prep = task("prep", f"echo first; ({wait_for_file('go')}; seq 100000; touch done) &", type="NodePrep")
    workspace.run(job("j", prep, task("t", f"touch go; {wait_for_file('done')}")), CAP)
    assert_is_cut(workspace.cli("logs", "j/prep").stdout.encode(), b"first\n" + numbers(100000))


def test_a_size_without_a_unit_is_refused(workspace):
    assert "has no unit" in workspace.cli("validate", workspace.put(cluster(maxLogSize=100)), status=1).stdout


@given(limit=st.sampled_from([0, 1, 7, 1024, 5000]), sizes=st.lists(st.integers(1, 3000), max_size=8), data=st.data())
def test_however_the_output_is_cut_up_the_log_is_true_and_only_grows(limit, sizes, data):
    source, written, length = numbers(10000), 0, 0
    with open(os.memfd_create("log"), "r+b") as file:
        log = CappedLog(file.fileno(), limit)
        for size in sizes:
            written += os.write(log.sink, source[written : written + size])
            log.drain()
            if data.draw(st.booleans()) and written > limit - limit // 2:
                log.show_latest()
            assert length <= (length := os.fstat(file.fileno()).st_size)
        log.finish()
        kept = file.read()
    if written <= limit:
        assert kept == source[:written]
    else:
        assert_is_cut(kept, source[:written])
    assert len(kept) <= limit or limit < 1024


def test_a_log_that_cannot_be_written_takes_the_output_all_the_same():
    with open("/dev/full", "r+b", buffering=0) as file:
        log = CappedLog(file.fileno(), 2**20)
        os.set_blocking(log.sink, False)
        for _ in range(100):
            assert os.write(log.sink, bytes(2**15)) == 2**15
            log.drain()
        log.finish()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(log.source)
