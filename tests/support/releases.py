"""Earlier releases of the package, taken from the project's own history."""

import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support.workspace import PROJECT

FIRST_RELEASE = "4304b41"


def unpack_first_release(folder, *other_paths):
    """Returns the variables under which Python finds that release's package instead of this one."""
    command = ["git", "archive", FIRST_RELEASE, "orchestrator", "schemas", *other_paths]
    archive = subprocess.run(command, cwd=PROJECT, capture_output=True)
    if archive.returncode:
        assert not os.environ.get("CI"), f"the commit {FIRST_RELEASE} is missing: {archive.stderr.decode()}"
        pytest.skip("this copy is not a full clone")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}


def build_wheel(source, folder):
    """Builds the package in a folder of source, and returns the wheel."""
    _pip(sys.executable, "wheel", "--no-build-isolation", "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def build_first_release(folder):
    unpack_first_release(folder / "source", "pyproject.toml", "README.md", ".gitignore")
    return build_wheel(folder / "source", folder)


class Installation:
    """A virtual environment with a wheel of the package, as on one machine of a cluster."""

    def __init__(self, folder, wheel):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.python = folder / "bin/python"
        self.command = [str(folder / "bin/orchestrator")]
        # The dependencies are borrowed, without the checkout's editable install, whose .pth file is not read.
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        _pip(self.python, "install", "--ignore-installed", wheel)

    def upgrade(self, wheel):
        """Replaces the package in place, under whatever processes are running from it."""
        _pip(self.python, "install", "--force-reinstall", wheel)


def _pip(python, verb, *arguments):
    offline = ["--disable-pip-version-check", "--no-deps", "--no-index", "--no-cache-dir"]
    done = subprocess.run([python, "-m", "pip", verb, *offline, *arguments], cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
