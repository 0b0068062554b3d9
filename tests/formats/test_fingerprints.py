"""Fingerprints of real files: what changes one, what does not, and what has to be read."""

import os
import time

import pytest

from orchestrator.host import file_digests
from orchestrator.host.file_digests import MAX_READ, FileDigests
from orchestrator.model.protocol.file_checks import CheckResult
from orchestrator.model.protocol.fingerprints import UNSTEADY
from orchestrator.model.spec.task_files import Input, InputPath, Output
from orchestrator.node.files.around_attempt import FileFault, after_command, before_command
from orchestrator.node.files.checking import FinishedFiles, check_subtasks
from orchestrator.node.files.paths import TaskFiles
from tests.support.workspace import until


class Folder:
    def __init__(self, path):
        self.path = path / "work"
        self.path.mkdir()
        self.table = path / "digests"
        self.digests = FileDigests(self.table)

    def write(self, name, text="x"):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def files(self, text, outputs=()):
        path = InputPath(text, text if set(text) & set("*?[") else None)
        return TaskFiles(str(self.path), [Input(text, [path])], [*map(Output, outputs)], [])

    def fingerprint(self, text, outputs=()):
        return before_command(self.files(text, outputs), "n", self.digests, lambda: None)[0]

    def content(self, text, outputs=()):
        return self.fingerprint(text, outputs).content


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    yield folder
    os.close(folder.digests._table)


@pytest.fixture
def reads(monkeypatch):
    paths = []
    read = file_digests._read
    monkeypatch.setattr(file_digests, "_read", lambda path, heartbeat: paths.append(path) or read(path, heartbeat))
    return paths


def settle(path):
    until(lambda: time.time_ns() > file_digests.settles_at(path.stat()))


def test_a_file_is_known_by_its_content(folder):
    path = folder.write("a", "one")
    first = folder.content("a")
    os.utime(path, (1, 1))
    assert folder.content("a") == first
    settle(path)
    assert folder.content("a") == first
    path.write_text("two")
    os.utime(path, (1, 1))
    settle(path)
    assert folder.content("a") != first


def test_a_large_file_is_known_by_its_size_and_time(folder, reads):
    os.truncate(path := folder.write("a"), MAX_READ + 1)
    first = folder.content("a")
    assert folder.content("a") == first
    os.utime(path, (1, 1))
    assert folder.content("a") != first
    assert reads == []


def test_a_settled_file_is_read_once_by_all_who_share_the_table(folder, reads):
    settle(folder.write("a"))
    first = folder.fingerprint("a")
    os.close(folder.digests._table)
    folder.digests = FileDigests(folder.table)
    assert folder.fingerprint("a") == first
    assert len(reads) == 1


def test_a_change_within_one_tick_is_seen(folder, monkeypatch):
    path = folder.write("a", "one")
    status = path.stat()
    monkeypatch.setattr(file_digests, "signature", lambda _: b"the same")
    monkeypatch.setattr(time, "time_ns", lambda: status.st_ctime_ns + 1000)
    first = folder.fingerprint("a")
    path.write_text("two")
    assert first.stamp == b""
    assert folder.content("a") != first.content


def test_a_folder_is_its_files_names_and_contents(folder):
    folder.write("d/a")
    folder.write("d/deep/b")
    os.mkfifo(folder.path / "d/pipe")
    (folder.path / "d/loop").symlink_to(".")
    seen = [folder.content("d", outputs=["d/made/result"])]
    for name in ("d/.git/index", "d/__pycache__/a.pyc", "d/made/result"):
        folder.write(name)
    assert folder.content("d", outputs=["d/made/result"]) == seen[0]
    for change in (lambda: folder.write("d/deep/b", "y"), lambda: (folder.path / "d/a").rename(folder.path / "d/c")):
        change()
        seen.append(folder.content("d", outputs=["d/made/result"]))
    assert len(set(seen)) == 3


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*.c", {"a.c"}),
        ("**/*.c", {"a.c", "d/b.c", "d/e/f.c"}),
        ("?/[a-b].*", {"d/b.c"}),
        ("d/*", {"d/b.c", "d/e/f.c"}),
        ("*/", {"d/b.c", "d/e/f.c"}),
        (".*.c", {".hidden.c"}),
        ("x[1].h", {"x[1].h"}),
    ],
)
def test_globs(folder, pattern, matched):
    names = ["a.c", ".hidden.c", "x[1].h", "d/b.c", "d/e/f.c"]
    for name in names:
        folder.write(name)

    def counts(name):
        before = folder.content(pattern)
        folder.write(name, "changed")
        return folder.content(pattern) != before

    assert set(filter(counts, names)) == matched


def test_an_input_inside_an_output_folder_still_counts(folder):
    folder.write("results/raw")
    first = folder.content("results/raw", outputs=["results"])
    folder.write("results/raw", "y")
    assert folder.content("results/raw", outputs=["results"]) != first


@pytest.mark.parametrize(("text", "said"), [("a", "its input a is missing"), ("*.c", "its input *.c matches nothing")])
def test_a_missing_input_is_named(folder, text, said):
    with pytest.raises(FileFault) as caught:
        folder.fingerprint(text)
    assert (caught.value.reason, caught.value.message) == ("InputMissing", f"did not start, because {said}")


def test_an_input_that_changes_under_the_command_matches_nothing_afterwards(folder):
    path = folder.write("a")
    first = folder.fingerprint("a")

    def afterwards():
        return after_command(folder.files("a"), [first], folder.digests, lambda: None)[0].content

    path.touch()
    assert afterwards() == first.content
    path.write_text("y")
    assert afterwards() == UNSTEADY
    path.unlink()
    assert afterwards() == first.content


def results(folder, files, fingerprints):
    return check_subtasks([FinishedFiles(1, files, fingerprints)], folder.digests, lambda: None)


def test_a_check_reads_nothing_while_the_stamp_holds_and_renews_it_after_a_touch(folder, reads):
    settle(path := folder.write("a"))
    first = folder.fingerprint("a")
    os.ftruncate(folder.digests._table, 0)
    assert (results(folder, folder.files("a"), [first]), len(reads)) == ([], 1)
    path.touch()
    settle(path)
    (touched,) = results(folder, folder.files("a"), [first])
    assert (touched.inputs, touched.fingerprints) == ([], [folder.fingerprint("a")])
    assert touched.fingerprints != [first]


def test_a_check_names_what_differs_and_passes_over_an_input_with_no_fingerprint(folder):
    folder.write("a")
    first = folder.fingerprint("a")
    folder.write("a", "changed")
    (seen,) = results(folder, folder.files("a", outputs=["b"]), [first])
    assert [one.phrase for one in seen.inputs + seen.outputs] == ["its input a has changed", "its output b is gone"]
    assert results(folder, folder.files("a"), []) == []


@pytest.mark.parametrize("declared", ["d", "d/*", "{{ tasks.t.outputs }}"])
def test_a_check_names_the_files_of_a_folder_glob_or_list_that_were_written_since(folder, declared):
    def phrase():
        return results(folder, files, fingerprints)[0].inputs[0].phrase.removeprefix(f"its input {declared} ")

    for name in "abc":
        settle(folder.write(f"d/{name}"))
    files = folder.files(declared)
    if declared.startswith("{{"):
        files = TaskFiles(str(folder.path), [Input(declared, [InputPath(f"d/{name}") for name in "abc"])], [], [])
    fingerprints = before_command(files, "n", folder.digests, lambda: None)
    settle(folder.write("d/b", "changed"))
    assert phrase() == "has changed, and d/b was written since it ran"
    folder.write("d/a", "changed")
    assert phrase() == "has changed, and d/a and 1 other file were written since it ran"
    fingerprints = before_command(files, "n", folder.digests, lambda: None)
    (folder.path / "d/c").unlink()
    assert phrase() == ("its input d/c is gone" if declared.startswith("{{") else "has changed")


def test_a_missing_work_dir_says_nothing_of_the_files_in_it(folder):
    folder.path.rmdir()
    why = f"the workDir {folder.path} cannot be entered: No such file or directory"
    assert results(folder, folder.files("a", outputs=["b"]), []) == [CheckResult(1, why)]
