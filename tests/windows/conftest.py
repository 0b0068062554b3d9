import pytest

from tests.support.workspace import Workspace
from tests.windows.machine import Site, booted
from tests.windows.work import WAITER


@pytest.fixture(scope="session")
def machine():
    with booted() as running:
        yield running


@pytest.fixture(scope="module")
def unjoined_site(machine, tmp_path_factory):
    site = Site(Workspace(tmp_path_factory.mktemp("site")), machine, taskCancelGracePeriod="5s")
    (site.workspace.jobs / "wait.py").write_text(WAITER)
    yield site
    site.close()


@pytest.fixture(scope="module")
def site(unjoined_site):
    unjoined_site.start_agent()
    return unjoined_site


@pytest.fixture(scope="module")
def workspace(site):
    return site.workspace
