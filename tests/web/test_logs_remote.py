"""The logs and previews of attempts on another machine, which is then lost."""

from contextlib import closing
from functools import partial
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.images import png
from tests.support.manifests import job, task
from tests.support.network import HOST, Line, Network
from tests.support.workspace import wait_for_file
from tests.web.conftest import Site

pytestmark = pytest.mark.slow


class NetworkWithDashboard(Network):
    def serve(self):
        serve = partial(self.workspace.serve, options=["--listen", f"{HOST}:{self.port}", "--no-local-node"])
        with patch.object(self.workspace, "serve", serve):
            self.site = Site(self.workspace)


@pytest.fixture
def network(workspace):
    return NetworkWithDashboard(workspace, nodeTimeout="5s")


@pytest.fixture
def site(network):
    return network.site


def test_logs_and_previews_come_from_a_remote_node_and_say_so_while_it_is_lost(workspace, network, site, page):
    (workspace.jobs / "source").write_bytes(png())
    command = f"echo begun; {wait_for_file('go')}; seq 50000; cp source out.png"
    with closing(Line(network.port)) as line:
        network.join("far", port=line.port)
        workspace.put(job("j", task(command=command, outputs=["out.png"])))
        workspace.has_running()
        page.goto(f"{site.base}/jobs/j/tasks/t/1")
        log = page.get_by_label("Standard output")
        note = page.locator("#stdout .log-note")
        expect(log).to_have_text("begun")
        (workspace.jobs / "go").touch()
        expect(note).to_have_text("All 288,900 bytes.")
        assert log.text_content().split() == ["begun", *map(str, range(1, 50_001))]
        assert not list(workspace.state.glob("logs/**/*.stdout"))
        expect(page.locator("figure img")).to_have_js_property("naturalWidth", 3)
        page.get_by_label("Search stdout").fill("49999")
        press(page, "Search")
        expect(page.locator(".log-matches li")).to_have_text("49999")

        line.is_cut = True
        network.node_is("far", "Lost")
        expect(note).to_contain_text("on the node far, which is unreachable")
        expect(log).to_contain_text("50000")
        page.reload()
        expect(note).to_contain_text("on the node far, which is unreachable")
        expect(page.locator("[data-previews]")).to_contain_text("on the node far, which is unreachable")
        for rest in ("?download=true", "/search?text=1"):
            assert site.request(f"/api/v1/jobs/j/logs/t/1{rest}").status == 409

        line.is_cut = False
        expect(log).to_contain_text("50000")
        expect(page.locator("figure img")).to_be_visible()
