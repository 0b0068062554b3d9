"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.workspace import PROJECT

pytestmark = pytest.mark.slow

SHIPPED = ["orchestrator", "schemas", "pyproject.toml", "README.md", ".gitignore"]


def shell(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_then_run_after_an_install(workspace, source):
    clone, venv = workspace.path / "clone", workspace.path / "venv"
    clone.mkdir()
    shell("cp", "-a", *(PROJECT / name for name in SHIPPED), clone)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    if source == "wheel":
        shell(*pip, "wheel", *offline, "--wheel-dir", workspace.path, clone)
        (requirement,) = workspace.path.glob("*.whl")
    else:
        git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "--message", "all"]):
            shell(*git, *step)
        requirement = f"git+{clone.as_uri()}"
    shell(sys.executable, "-m", "venv", "--without-pip", venv)
    # The dependencies are borrowed. A folder named in a .pth file does not have its own .pth files read, so the
    # checkout's editable install stays out of sight.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shell(venv / "bin/python", *pip[1:], "install", *offline, "--ignore-installed", requirement)
    shutil.rmtree(clone)

    options = {"cwd": workspace.jobs, "env": workspace.env | {"PATH": os.defpath}}
    where = shell(venv / "bin/python", "-c", "import orchestrator; print(orchestrator.__file__)", **options)
    assert where.startswith(str(packages))
    for command in (["init"], ["run", "hello.yaml"]):
        shell(venv / "bin/orchestrator", *command, **options)
    assert workspace.lines("out/greeting-5.txt") == ["Hello from sub-task 5"]
