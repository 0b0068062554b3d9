"""A restart takes unchanged manifests from a cache, and still sees every change that was made meanwhile."""

import os

import pytest

from orchestrator.controller.folder import scanner
from orchestrator.controller.folder.read_cache import ReadCache
from orchestrator.host import installation
from orchestrator.model import layout
from tests.support.manifests import cluster, job, task, text_of


class Restarts:
    """Scans a folder as a new controller would, and notes which files that validates."""

    def __init__(self, path, monkeypatch):
        self.folder, self.state, self.validated = path / "jobs", path / "state", set()
        self.folder.mkdir()
        self.state.mkdir()
        read = scanner.read_with_blobs

        def noting(name, *arguments):
            self.validated.add(os.path.basename(name))
            return read(name, *arguments)

        monkeypatch.setattr(scanner, "read_with_blobs", noting)
        for name, value in (("_CACHED_AFTER", 1), ("QUIET_AFTER_WRITE", 0)):
            monkeypatch.setattr(scanner, name, value)

    def put(self, name, document):
        (self.folder / name).write_text(document if isinstance(document, str) else text_of(document))

    def scan(self):
        """Returns the files that were validated, having checked the view against one that no cache has touched."""
        root = str(self.folder)
        fresh = scanner.Scanner(root, self.state, lambda _: True).scan().view
        self.validated = set()
        cached = scanner.Scanner(root, self.state, lambda _: True, read_cache=ReadCache(self.state, root)).scan().view
        assert cached == fresh
        return self.validated


@pytest.fixture
def restarts(tmp_path, monkeypatch):
    restarts = Restarts(tmp_path, monkeypatch)
    restarts.put(
        "a.yaml",
        job("a", task("t", "echo {{ item }} {{ vars.big }}", sweep={"values": [1, "ü", "x"]}), vars={"big": 2**70}),
    )
    restarts.put("b.yaml", job("b"))
    assert restarts.scan() == {"a.yaml", "b.yaml"}
    return restarts


def test_unchanged_jobs_are_not_validated_again_and_the_cache_is_private(restarts):
    assert restarts.scan() == set()
    assert (restarts.state / layout.READ_CACHE).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("change", ["edited with its size and time kept", "chmod", "replaced"])
def test_a_file_that_has_changed_in_any_way_is(restarts, change):
    path = restarts.folder / "b.yaml"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of files moves in steps
        if change == "chmod":
            path.chmod(0o600)
        else:
            if change == "replaced":
                path.unlink()
            restarts.put("b.yaml", job("c"))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert restarts.scan() == {"b.yaml"}


def test_so_is_one_that_names_another_file_has_a_diagnostic_or_is_no_job(restarts):
    restarts.put("s.csv", "id\n1\n")
    restarts.put("base.yaml", "spec: {priority: 1}")
    others = {
        "sheet.yaml": job("sheet", task(sweep={"file": "s.csv"})),
        "glob.yaml": job("glob", task(sweep={"glob": "*.none"})),
        "child.yaml": job("child", extends="base.yaml"),
        "broken.yaml": job("broken", priority="Sky"),
        "cluster.yaml": cluster(),
    }
    for name, document in others.items():
        restarts.put(name, document)
    restarts.put("c.yaml", job("c"))
    restarts.scan()
    assert restarts.scan() == {*others, "base.yaml"}


@pytest.mark.parametrize("cause", ["another build", "cut short", "one bit changed"])
def test_a_cache_that_cannot_be_trusted_is_ignored(restarts, monkeypatch, cause):
    path = restarts.state / layout.READ_CACHE
    if cause == "another build":
        monkeypatch.setattr(installation, "version", lambda: "0.0.0+other")
    else:
        path.write_bytes(
            path.read_bytes()[:-9] if cause == "cut short" else path.read_bytes().replace(b"true", b"tree")
        )
    assert restarts.scan() == {"a.yaml", "b.yaml"}
