"""Workload traces, and `simulate`."""

import gzip
import os
import select
import subprocess
import tracemalloc

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.spec.policy import Backfill
from orchestrator.simulation.replay import Policy, replay
from orchestrator.simulation.results import summary_of
from orchestrator.simulation.trace import TraceJob, lines_of, read_trace
from tests.support.manifests import job, task


def row(submitted=0, duration=10, used=1, asked=-1, run_time=-1, owner=1, number=1, status=1):
    return f"{number} {submitted} -1 {duration} {used} -1 -1 {asked} {run_time} -1 {status} {owner} -1 -1 -1 -1 -1 -1"


def test_what_is_taken_from_each_field_and_what_is_skipped():
    rows = [row(5, 30, 1, 2, 20, 7), row(5), row(0, used=4), row(used=-1), row(used=5)]
    rows += [row(duration=0), row(duration="0.0001")]
    trace = read_trace("t", ["; MaxNodes: 2", "; MaxProcs: 4", *rows])
    assert trace[:3] == (4, [TraceJob(0, 4, 10, 10, "1"), TraceJob(5, 2, 20, 20, "7"), TraceJob(5, 1, 10, 10, "1")], 4)


@pytest.mark.parametrize("last", [3, 4, "3.0"])
@pytest.mark.parametrize("summary", ["first", "last", "none"])
def test_a_job_that_ran_in_parts_is_one_job(summary, last):
    parts = [row(5, 10, 2, status=2), row(-1, -1, 2, status=2), row(-1, 20, 2, status=2), row(-1, 30, 2, status=last)]
    whole = row(5, 60, 2)
    rows = {"first": [whole, *parts], "last": [*parts, whole], "none": parts}[summary]
    trace = read_trace("t", ["; MaxProcs: 4", *rows, row(5, number=2)])
    assert trace[:3] == (4, [TraceJob(5, 2, 60, 60, "1"), TraceJob(5, 1, 10, 10, "1")], 0)


def test_the_parts_of_two_jobs_may_alternate_and_share_their_jobs_requested_time():
    rows = [row(0, 10, run_time=25, status=2), row(1, 1, number=2, status=2)]
    rows += [row(-1, 20, run_time=25, status=3), row(-1, 2, used=3, number=2, status=4)]
    assert read_trace("t", rows, 4).jobs == [TraceJob(0, 1, 25, 25, "1"), TraceJob(1, 3, 3, 3, "1")]


def test_every_other_status_is_a_whole_job():
    rows = [row(status=status) for status in (-1, 0, 1, 5, 23, "COMPLETED")]
    assert len(read_trace("t", rows, 1).jobs) == len(rows)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([row()], "how large the machine is"),
        (["; MaxProcs: 4"], "holds no job"),
        (["; MaxProcs: 4", row(used=9)], "fits 4 cores"),
        (["; MaxProcs: 4", row()[:-3]], "t:2: a job has 18 fields, but this line has 17"),
        (["; MaxProcs: 4", row(duration="nan")], "t:2: field 4"),
        (["; MaxProcs: 4", row(duration="1e99")], "t:2: field 4"),
        (["; MaxProcs: 4", row(used=1.5)], "1.5 processors"),
    ],
)
def test_a_trace_that_cannot_be_used_says_why(lines, said):
    with pytest.raises(UserError, match=said):
        read_trace("t", lines)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_as_an_editor_saves_it_and_compressed(workspace, encoding, pack):
    text = f";maxprocs:1\r\n\r\n{row().replace(' ', chr(9))}\r\n  {row(duration='20.0')} ; a remark\r\n"
    (workspace.path / "t.swf").write_bytes(pack(text.encode(encoding)))
    assert workspace.json("simulate", "t.swf") == {
        "jobs": 2,
        "meanWait": 5,
        "maxWait": 10,
        "meanBoundedSlowdown": 1.25,
        "utilization": 1,
        "skipped": 0,
        "cores": 1,
    }


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-12], lambda data: data[:-8] + bytes(8), lambda data: data[:10] + b"\xff" + data[11:]],
    ids=["cut short", "wrong checksum", "not deflate"],
)
def test_a_damaged_gzip_file_is_not_taken_for_a_shorter_trace(damage):
    data = damage(gzip.compress(f"{row()}\n".encode() * 1000))
    with pytest.raises(UserError, match="t is a damaged gzip file"):
        read_trace("t", lines_of("t", data), 1)


@pytest.mark.parametrize(
    ("filler", "said"),
    [(b"0", "t:1: the line is over"), (b"\n", "unpacks to more than"), (b";" * 1023 + b"\n", "unpacks to more than")],
    ids=["one line", "blank lines", "comments"],
)
def test_a_gzip_bomb_is_refused_without_being_held_in_memory(monkeypatch, filler, said):
    monkeypatch.setattr("orchestrator.simulation.trace.MAX_UNPACKED_LINES", 100_000)
    monkeypatch.setattr("orchestrator.simulation.trace.MAX_UNPACKED_CHARACTERS", 2**24)
    bomb = gzip.compress(filler * (2**20 // len(filler))) * 64
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=said):
            read_trace("t", lines_of("t", bomb), 1)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_slowdown_counts_a_job_as_at_least_ten_seconds_long_and_is_at_least_one():
    trace = read_trace("t", ["; MaxNodes: 1", row(duration=2), row(duration=98), row(duration=5)])
    waits = replay(trace, Policy(backfill=Backfill.NONE))
    assert summary_of(waits).mean_bounded_slowdown == pytest.approx((1 + 100 / 98 + 105 / 10) / 3)


def test_a_terminal_gets_a_progress_bar(workspace):
    (workspace.path / "t.swf").write_text(f"; MaxProcs: 1\n{row()}\n{row()}\n")
    workspace.env["TERM"] = "xterm"
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as their_end:
        assert workspace.start("simulate", "t.swf", stderr=their_end, stdout=subprocess.DEVNULL).wait(60) == 0
        shown = b""
        while b"2/2" not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += terminal.read(65536)
    assert b"Replaying" in shown


def test_a_comparison_has_each_policy_by_size_and_by_user_and_its_page_shows_names_as_text(workspace):
    lines = ["; MaxProcs: 4", '; Note: user 2 is "<b>x</b>"', row(used=4, duration=100), row(owner=2, run_time=10)]
    (workspace.path / "t.swf").write_text("\n".join(lines))
    found = workspace.json("simulate", "t.swf", "--compare", "--backfill", "None", "--html", "waits.html")
    assert [(one["order"], one["meanWait"]) for one in found["policies"]] == [
        ("Submitted", 50),
        ("FairShare", 50),
        ("Responsive", 5),
    ]
    responsive = found["policies"][2]
    assert [(one["minCores"], one["maxCores"], one["maxWait"]) for one in responsive["bySize"]] == [
        (1, 1, 0),
        (2, 4, 10),
    ]
    assert [one["user"] for one in responsive["byUser"]] == ["1", "<b>x</b>"]
    page = (workspace.path / "waits.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page
    assert "is the trace itself" in workspace.cli("simulate", "t.swf", "--html", "t.swf", status=1).stderr
    assert "there is no folder" in workspace.cli("simulate", "t.swf", "--html", "no/x.html", status=1).stderr


def test_a_real_history_is_exported_and_replayed(workspace):
    assert "holds no job" in workspace.cli("export", "--swf", status=1).stderr
    workspace.run(job("a", task(sweep="1-3"), runTime="1m"), job("b"))
    (workspace.path / "history.swf").write_text(workspace.cli("export", "--swf").stdout)
    replayed = workspace.cli("simulate", "history.swf", "--order", "FairShare")
    assert "2 on 2 cores" in replayed.stdout
    assert "For 1 job with no run time" in replayed.stderr
    assert "takes no JOB" in workspace.cli("export", "a", "--swf", status=2).stderr
