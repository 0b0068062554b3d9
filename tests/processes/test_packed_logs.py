"""The short logs of a sweep share files, and none is ever shown under another attempt."""

import os
from pathlib import Path

import pytest

from orchestrator.host import files, log_files
from orchestrator.host.identity import Identity
from orchestrator.host.log_packs import LONGEST_PACKED, PackWriter
from orchestrator.model import layout
from orchestrator.node.slots import attempt_logs
from orchestrator.node.slots.attempt_logs import AttemptLogs, name_spares
from tests.support.manifests import job, task

SLOT = Identity(1, 1)


class Logs:
    """A slot's logs, with the test in the place of its attempts."""

    def __init__(self, state):
        self.state = state
        self.slot = AttemptLogs(SLOT)
        (state / "logs").mkdir()

    def path(self, attempt):
        return str(self.state / layout.log_file(1, attempt, "stdout"))

    def begin(self, attempt, output=b""):
        descriptor = self.slot.open("stdout", self.path(attempt), os.O_WRONLY | os.O_CREAT | os.O_APPEND, True)
        os.write(descriptor, output)
        return descriptor

    def run(self, attempt, output=b""):
        self.begin(attempt, output)
        self.slot.finish_attempt(attempt)

    def read(self, *attempts):
        """Returns the logs, having checked that both ways of reading them agree."""
        whole = [log_files.read_piece(self.path(attempt), 0, 2**20, None)[1] for attempt in attempts]
        ends = log_files.read_ends(str(self.state), [layout.log_file(1, one, "stdout") for one in attempts], 3)
        assert [(end.size, end.data) for end in ends] == [(len(log), log[-3:]) for log in whole]
        return whole

    def files(self):
        return sorted(str(path.relative_to(self.state / "logs/1")) for path in self.state.glob("logs/1/*/*"))


@pytest.fixture
def logs(tmp_path):
    logs = Logs(tmp_path)
    yield logs
    logs.slot.finish_series()


def test_short_logs_share_two_files_for_each_thousand_attempts_and_a_long_one_keeps_its_own(logs):
    outputs = {998: b"first\n", 999: b"", 1000: b"x" * LONGEST_PACKED, 1001: b"y" * (LONGEST_PACKED + 1), 1002: b"z"}
    for attempt, output in outputs.items():
        logs.run(attempt, output)
    logs.slot.finish_series()
    assert logs.read(*outputs) == list(outputs.values())
    assert logs.files() == ["0/pack.index", "0/pack.logs", "1/1001.stdout", "1/pack.index", "1/pack.logs"]
    assert log_files.read_piece(logs.path(998), 2, 3, None) == (6, b"rst")
    assert log_files.last_line(logs.path(998)) == "first"


@pytest.mark.parametrize("is_announced", [False, True])
@pytest.mark.parametrize("output", [b"", b"early "])
def test_what_an_outside_process_writes_late_stays_with_the_attempt_that_gave_it_the_stream(logs, output, is_announced):
    late_writer = os.dup(logs.begin(1, output))
    if is_announced:
        logs.slot.publish()
    logs.slot.finish_attempt(1)
    logs.begin(2, b"second")
    os.write(late_writer, b"late")
    os.close(late_writer)
    logs.slot.finish_attempt(2)
    assert logs.read(1, 2) == [output + b"late", b"second"]


@pytest.mark.parametrize("output", [b"", b"first"])
def test_a_file_that_a_reader_could_have_opened_never_gets_a_later_attempts_output(logs, output):
    logs.begin(1, output)
    logs.slot.publish()
    with open(logs.path(1), "rb") as reader:
        logs.slot.finish_attempt(1)
        logs.begin(2, b"second")
        assert reader.read() == output
    logs.slot.finish_attempt(2)
    assert logs.read(1, 2) == [output, b"second"]
    assert "0/1.stdout" not in logs.files()


def test_an_attempt_that_has_run_for_long_keeps_its_file(logs, monkeypatch):
    monkeypatch.setattr(attempt_logs, "_PACKED_WITHIN", -1)
    logs.begin(1, b"slow")
    logs.slot.publish()
    logs.slot.finish_attempt(1)
    assert logs.files() == ["0/1.stdout"]


def test_a_crash_between_packing_and_the_journal_does_not_hide_the_log(logs):
    logs.run(1, b"packed")
    name_spares(SLOT, 1, logs.state)
    assert logs.read(1) == [b"packed"]


@pytest.mark.parametrize("damage", ["cut", "shifted", "index of another folder"])
def test_a_damaged_pack_shows_nothing_rather_than_another_attempts_output(logs, damage):
    for attempt in (1, 2, 1001, 1002):
        logs.run(attempt, b"same" if damage == "index of another folder" else b"%04d" % attempt)
    folder = Path(logs.path(1)).parent
    if damage == "cut":  # as by a power cut, after which others are added
        os.truncate(folder / layout.PACKED_LOGS, 0)
        logs.run(3, b"0003")
    elif damage == "shifted":
        (folder / layout.PACKED_LOGS).write_bytes(b"0002")
    else:
        (folder / layout.PACK_INDEX).write_bytes((folder.parent / "1" / layout.PACK_INDEX).read_bytes())
    assert logs.read(1, 2) == [b"", b""]


def test_a_log_that_cannot_be_packed_keeps_a_file(logs, monkeypatch):
    logs.run(1)
    os.mkfifo(Path(logs.path(1)).with_name(layout.PACK_INDEX))
    logs.run(2, b"in the way")
    monkeypatch.setattr(PackWriter, "add", lambda *_: False)
    logs.run(1003, b"disk full")
    assert logs.read(1, 2, 1003) == [b"", b"in the way", b"disk full"]


def test_where_writers_cannot_be_detected_no_file_is_used_twice(logs, monkeypatch):
    monkeypatch.setattr(files, "has_writer", lambda _: None)
    logs.run(1)
    logs.run(2, b"kept")
    assert logs.files() == ["0/2.stdout"]


def test_a_sweep_that_prints_leaves_few_files_and_a_backup_keeps_them(workspace):
    command = "echo out * > /dev/stdout; ((* % 5)) || { echo err * >&2; exit 1; }"
    workspace.run(job("j", task("t", command, sweep="1-200")), status=1)
    assert sorted(path.name for path in workspace.state.glob("logs/*/*/*")) == [layout.PACK_INDEX, layout.PACKED_LOGS]
    assert "err 35" in workspace.cli("describe", "job", "j/t/35").stdout
    assert "240 logs" in workspace.cli("backup", "b.tar.gz", "--logs").stderr
    workspace.use_state(workspace.path / "restored")
    workspace.cli("restore", "b.tar.gz")
    for flags, word, step in (([], "out", 1), (["--stderr"], "err", 5)):
        lines = workspace.cli("logs", "j/t", *flags).stdout.splitlines()
        assert [line.partition(word)[2] for line in lines if word in line] == [f" {n}" for n in range(step, 201, step)]
