import subprocess

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.rig import rig_maker  # noqa: E402
from tests.support.workspace import Workspace  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def make_rig():
    with rig_maker() as make:
        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()


@pytest.fixture
def small_disk(workspace):
    (disk := workspace.path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    workspace.use_state(disk / "state")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
