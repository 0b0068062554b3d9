"""The files in which a node keeps what it has run."""

import os
import shutil

import pytest

from orchestrator.model.protocol.messages import ReadWork
from orchestrator.model.protocol.work_records import GrantedSubtask, Launched, TaskVersion
from orchestrator.model.spec.resources import Resources
from orchestrator.node.work_log import WorkLog
from tests.support.manifests import job, task

VERSION = TaskVersion("j", 1, "ada", 0.0, "t", "hash")


def launch(attempt_id, item=None):
    return Launched(VERSION, 1, Resources(1), 0.0, [GrantedSubtask(attempt_id, 1, attempt_id, item)])


def run_runner(folder, ids, retention=None):
    """Writes as one runner would, which was granted all these attempts before it launched the first."""
    log = WorkLog(folder, lambda: max(ids))
    log.retention = retention
    for attempt_id in ids:
        assert log.append(launch(attempt_id)) == ""
    return log


def pages_of(log, first_id=0):
    pages = [log.read(ReadWork(first_id))]
    while not pages[-1].is_last:
        pages.append(log.read(ReadWork(first_id, pages[-1].position)))
    return pages


def ids_in(pages):
    return [one.attempt_id for page in pages for record in page.records for one in record.subtasks]


def read_all(log, first_id=0):
    """Returns the ids in a log, the number of its pages, and the id up to which it may have been deleted."""
    pages = pages_of(log, first_id)
    return ids_in(pages), len(pages), pages[-1].deleted_through


def test_a_long_log_is_read_whole_in_pages_and_a_record_may_be_larger_than_a_page(tmp_path):
    log = run_runner(tmp_path, range(1, 3001))
    log.append(launch(3001, "x" * 2**20))
    ids, pages, _ = read_all(log)
    assert (ids, pages > 3) == (list(range(1, 3002)), True)


def test_reading_goes_on_from_where_it_ended(tmp_path):
    log = run_runner(tmp_path, [1])
    end = log.read(ReadWork(0, log.read(ReadWork(0)).position))
    log.append(launch(2))
    assert (end.is_last, log.read(ReadWork(0, end.position)).records) == (True, [launch(2)])


@pytest.mark.parametrize(("first_id", "expected"), [(2, [1, 2, 3, 4, 5, 6]), (5, [3, 4, 5, 6]), (9, [5, 6])])
def test_segments_that_cannot_have_a_wanted_attempt_are_skipped(tmp_path, first_id, expected):
    for ids in ([1, 2], [3, 4], [5, 6]):
        log = run_runner(tmp_path, ids)
    assert read_all(log, first_id)[0] == expected


@pytest.mark.parametrize("tail", ["a byte", "half a record", "zeros"])
def test_what_a_crash_leaves_at_the_end_of_a_segment_hides_nothing_else(tmp_path, tail):
    run_runner(tmp_path, [1, 2])
    data = (segment := tmp_path / "work/1-2").read_bytes()
    segment.write_bytes(data + {"a byte": data[:1], "half a record": data[: len(data) // 4], "zeros": bytes(64)}[tail])
    pages = pages_of(run_runner(tmp_path, [3]))
    assert (ids_in(pages), any(page.is_damaged for page in pages)) == ([1, 2, 3], False)


@pytest.mark.parametrize("offset", [0, 12], ids=["its length", "its body"])
def test_a_damaged_record_is_reported_and_the_other_records_before_it_and_segments_after_it_are_read(tmp_path, offset):
    run_runner(tmp_path, [1, 2, 3])
    data = bytearray((segment := tmp_path / "work/1-3").read_bytes())
    data[len(data) // 3 + offset] ^= 0xFF
    segment.write_bytes(data)
    pages = pages_of(run_runner(tmp_path, [4]))
    assert (ids_in(pages), any(page.is_damaged for page in pages)) == ([1, 4], True)


def test_no_changed_byte_goes_unnoticed(tmp_path):
    log = run_runner(tmp_path, [1, 2])
    data = (segment := tmp_path / "work/1-2").read_bytes()
    for offset, byte in enumerate(data):
        segment.write_bytes(data[:offset] + bytes([byte ^ 1]) + data[offset + 1 :])
        assert any(page.is_damaged for page in pages_of(log)), offset


def test_old_segments_are_deleted_and_the_log_then_says_how_far_back_it_reaches(tmp_path):
    for ids in ([1, 2], [3, 4]):
        assert read_all(run_runner(tmp_path, ids))[2] == 0
    os.utime(tmp_path / "work/1-2", (0, 0))
    ids, _, deleted_through = read_all(run_runner(tmp_path, [5], retention=3600))
    assert (ids, deleted_through >= 2) == ([3, 4, 5], True)


def test_its_name_lasts_until_its_folder_is_lost(tmp_path):
    log = run_runner(tmp_path, [1])
    name = log.name()
    assert run_runner(tmp_path, [2]).name() == name != ""
    shutil.rmtree(tmp_path / "work")
    assert log.name() not in (name, "")
    log.append(launch(3))
    assert read_all(log)[0] == [3]
    (tmp_path / "work/name").write_text("")  # as a power cut can leave it
    assert log.name() != ""


def test_a_real_runner_keeps_one_that_only_its_own_user_can_read(workspace):
    workspace.run(job("j", task("t", "true", sweep="1-20")))
    [folder] = workspace.state.glob("runners/*/work")
    log = WorkLog(folder.parent, lambda: 0)
    launches = [one for one in log.read(ReadWork(0)).records if isinstance(one, Launched)]
    assert launches[0].task.job == "j"
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.glob("*-*"))} == {0}
