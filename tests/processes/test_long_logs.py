"""`logs` of a sweep, which fetches many logs at once, from the files and through the controller."""

import os

import pytest

from orchestrator.cli import client
from orchestrator.cli.log_source import LogSource
from orchestrator.cli.options import open_reader
from orchestrator.host.log_files import read_ends
from orchestrator.model import layout
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.spec.resources import Resources
from tests.support.manifests import job, task
from tests.support.workspace import Workspace

SIZE = 520  # more than one batch


def written(index):
    """Nothing, a few lines, or more than is fetched ahead. Some last lines are longer than that by themselves."""
    if index % 100 == 1:
        return f"a\n{index:05000}\n"
    return "" if index % 3 == 0 else "".join(f"{line}\n" for line in range(index, index + (2000 if index % 2 else 2)))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("site"))
    for index in range(1, SIZE + 1):
        (workspace.jobs / f"{index}.txt").write_text(written(index))
    workspace.put(
        job(
            "j",
            task("t", "cat {{ index }}.txt", sweep=f"1-{SIZE}"),
            task("own", "cat {{ index }}.txt", sweep="2-4", stdout="out/{{ index }}"),
            task("retried", "echo {{ attempt }}; [ {{ attempt }} = 2 ]", stdout="retried", retries=1),
            task("spoilt", "cat 5.txt", sweep="1-4", stdout="spoilt/*"),
            task("quiet", "[ * != 3 ] || echo warning >&2", sweep="1-5"),
        )
    )
    workspace.serve()
    workspace.reaches("Finished")
    (elsewhere := workspace.path / "elsewhere").mkdir()
    (elsewhere / layout.MACHINE_ID).touch()
    (elsewhere / layout.CONTROLLER_SOCKET).symlink_to(workspace.state / layout.CONTROLLER_SOCKET)
    yield workspace
    workspace.close()


@pytest.fixture(params=[".orchestrator", "elsewhere"], ids=["from files", "as on another node"])
def logs(site, request):
    return lambda *arguments: site.cli("logs", *arguments, "--state", site.path / request.param)


@pytest.mark.parametrize("tail", [1, 1500, None])
def test_each_log_is_printed_under_its_heading(logs, tail):
    printed = logs("j/t", *(["--tail", tail] if tail else []))
    indexes = [index for index in range(1, SIZE + 1) if written(index)]
    expected = (line for index in indexes for line in written(index).splitlines()[-(tail or 0) :])
    assert printed.stdout.splitlines() == list(expected)
    assert printed.stderr.splitlines() == [f"==> t/{index} <==" for index in indexes]


def test_files_of_the_tasks_own_are_read_too(logs):
    assert logs("j/own", "--tail", 1).stdout == "3\n5\n"
    assert "out/3, which it left empty" in logs("j/own/3").stderr


def test_a_file_that_a_later_attempt_has_written_is_not_shown_as_an_earlier_ones(logs):
    assert logs("j/retried").stdout == "2\n"
    earlier = logs("j/retried", "--attempt", 1)
    assert earlier.stdout == ""
    assert earlier.stderr.endswith("/retried, which has since been overwritten or changed\n")


def test_a_deleted_or_altered_file_is_reported_and_the_others_are_printed(site, logs):
    (site.jobs / "spoilt/1").unlink(missing_ok=True)
    (site.jobs / "spoilt/2").write_text("x" + written(5)[1:])  # of the same size, and with the same end
    (site.jobs / "spoilt/3").write_text("")
    printed = logs("j/spoilt")
    assert printed.stdout == written(5)
    warnings = [line.rpartition("since been ")[2] for line in printed.stderr.splitlines() if "warning" in line]
    assert warnings == ["deleted or moved", "overwritten or changed", "overwritten or changed"]


@pytest.mark.parametrize(("modified_after", "is_shown"), [(1, True), (60, False)])
def test_the_file_of_an_attempt_that_left_no_stamp_is_judged_by_its_time(tmp_path, modified_after, is_shown):
    (path := tmp_path / "out").write_text("text")
    os.utime(path, (0, 1000 + modified_after))
    attempt = Attempt(1, 1, 1, 1, 1, 1, "", "n", 1, Resources(1), ended_at=1000, files={"stdout": str(path)})
    (end,) = read_ends("", [str(path)], 10, [attempt.stamp_of("stdout")])
    assert end == (LogEnd(4, b"text") if is_shown else None)


def test_one_sub_tasks_standard_error_is_pointed_out(logs):
    assert logs("j/quiet").stderr == "j/quiet wrote nothing to stdout; it did write to standard error: add --stderr\n"
    assert logs("j/quiet", "--stderr").stdout == "warning\n"


def test_the_controller_gives_the_ends_of_a_whole_batch(site, monkeypatch):
    reader = open_reader(site.state)
    attempts = list(reader.ended_attempts(1, 1, 1, 500))
    reader.close()
    monkeypatch.delattr(client, "get_log")
    source = LogSource(site.state, is_direct=False)
    source.fetch_ends(attempts, "stdout", 4096)
    for attempt in attempts:
        text = written(attempt.subtask).encode()
        assert source(attempt, "stdout", max(len(text) - 10, 0), 10) == (len(text), text[-10:])
