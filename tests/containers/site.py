"""An ordinary account's own setup of one container runtime, with an image that is made from local files."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

import pytest

TO_INSTALL = {
    # Apptainer cannot find the libraries of conda's own unsquashfs when that is reached through a link.
    "apptainer": "apt-get install squashfs-tools; micromamba create -p DIR -c conda-forge apptainer; "
    "and put DIR/bin last on PATH",
    "podman": "apt-get install --no-install-recommends podman runc uidmap",
    "busybox": "apt-get install busybox-static",
    "bash-static": "apt-get install bash-static",
}
CONTAINERS_CONF = """
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
pull_policy = "never"
"""


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is missing. To install it: {TO_INSTALL[name]}", pytrace=False)


def ordinary_account():
    name = os.environ.get("CONTAINER_TEST_USER", "root") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
    if name == "root":
        pytest.fail("as root, set CONTAINER_TEST_USER to an ordinary account that is in /etc/subuid", pytrace=False)
    return pwd.getpwnam(name)


class Site:
    def __init__(self, path, runtime):
        self.path, self.runtime, self.account = path, runtime, ordinary_account()
        self.program = program(runtime)
        self.root = path / "root, a:O"
        self._make_root()
        self._link_programs()
        for name in ("run", "tmp"):
            (path / name).mkdir(mode=0o700)
        (path / "containers.conf").write_text(CONTAINERS_CONF)
        (path / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{path}/storage"\nrunroot = "{path}/run/storage"\n'
        )
        self.env = {
            "CONTAINERS_CONF": f"{path}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{path}/storage.conf",
            "XDG_RUNTIME_DIR": f"{path}/run",
            "XDG_DATA_HOME": f"{path}/data",
            "APPTAINER_TMPDIR": f"{path}/tmp",
            "APPTAINER_USERNS": "1",
            "APPTAINER_UNSQUASH": "1",  # an ordinary account may have no right to /dev/fuse
        }
        self.give(path)

    def give(self, folder):
        subprocess.run(["chown", "-hR", f"{self.account.pw_uid}:{self.account.pw_gid}", folder], check=True)

    def call(self, *arguments):
        """Runs the runtime as the account, and returns its output."""
        ids = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        env = self.env | {"HOME": self.account.pw_dir, "PATH": os.environ["PATH"]}
        options = ids if os.geteuid() == 0 else {}
        done = subprocess.run([self.program, *arguments], env=env, cwd="/", capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def packed_image(self):
        """Returns the root folder as a SIF file, or as an image in Podman's storage."""
        plain = self.path / "plain"
        subprocess.run(["cp", "-a", self.root, plain], check=True)
        if self.runtime == "apptainer":
            self.call("build", f"{plain}.sif", str(plain))
            return f"{plain}.sif"
        subprocess.run(["tar", "-C", plain, "--owner=0", "--group=0", "-cf", f"{plain}.tar", "."], check=True)
        self.call("import", f"{plain}.tar", "localhost/tiny")
        return "localhost/tiny"

    def leftovers(self):
        if self.runtime == "apptainer":
            return os.listdir(self.path / "tmp")
        return self.call("ps", "--all", "--quiet").split()

    def close(self):
        if self.runtime == "podman":
            self.call("unshare", "rm", "-rf", f"{self.path}/storage/vfs", f"{self.path}/storage/vfs-containers")
            self.call("system", "migrate")  # ends the pause process

    def _make_root(self):
        for name in ("bin", "etc", "tmp"):
            (self.root / name).mkdir(parents=True)
        (self.root / "etc/inside").write_text("inside\n")
        shutil.copy(program("busybox"), self.root / "bin/busybox")
        shutil.copy(program("bash-static"), self.root / "bin/bash")
        for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
            (self.root / "bin" / name).symlink_to("busybox")

    def _link_programs(self):
        """Makes a folder with all that is on PATH, except the other runtime."""
        self.programs = self.path / "bin"
        self.programs.mkdir()
        folders = filter(Path.is_dir, map(Path, reversed(os.environ["PATH"].split(":"))))
        found = {path.name: path for folder in folders for path in folder.iterdir()}
        found.pop("apptainer" if self.runtime == "podman" else "podman", None)
        for name, path in found.items():
            (self.programs / name).symlink_to(path)
