"""Finding the process that holds a lock."""

import os
import subprocess

import pytest

from orchestrator.host import locks


@pytest.fixture
def mount(tmp_path):
    """Gives a function that mounts a file system on a new folder, and returns that folder."""
    mounted = []

    def mount(name, kind, options="defaults"):
        (folder := tmp_path / name).mkdir()
        if subprocess.run(["mount", "-t", kind, "-o", options, kind, folder], capture_output=True).returncode:
            pytest.skip(f"mounting {kind} needs root")
        mounted.append(folder)
        return folder

    yield mount
    for folder in reversed(mounted):
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_lock_on_another_file_system_with_the_same_inode_number_is_not_this_one(mount):
    held, free = (mount(name, "tmpfs") / "lock" for name in ("one", "other"))
    free.touch()
    lock = locks.try_lock(held, "")
    holders = locks.lock_holder(held), locks.lock_holder(free)
    os.close(lock)
    if held.stat().st_ino != free.stat().st_ino:
        pytest.skip("before Linux 5.9, every tmpfs takes its inode numbers from one counter")
    assert holders == (os.getpid(), None)


def test_a_lock_is_found_where_stat_gives_another_device_than_the_mounts(mount):
    lower, upper = mount("lower", "tmpfs"), mount("upper", "tmpfs")
    for name in ("files", "work"):
        (upper / name).mkdir()
    overlay = mount("overlay", "overlay", f"lowerdir={lower},upperdir={upper}/files,workdir={upper}/work,xino=off")
    lock = locks.try_lock(overlay / "lock", "")
    holder = locks.lock_holder(overlay / "lock")
    os.close(lock)
    assert (overlay / "lock").stat().st_dev != overlay.stat().st_dev
    assert holder == os.getpid()
