import http.client
import json
import re
import shutil
from urllib.parse import urlsplit

import pytest

from orchestrator.web.tokens import Tokens
from tests.support.workspace import PATIENCE, needs_program


class Site:
    """A controller's HTTP side."""

    def __init__(self, workspace):
        self.workspace = workspace
        workspace.serve(http="127.0.0.1:0")
        self.link = re.findall(r"dashboard: (\S+)", workspace.log)[-1]
        self.base, self.token = self.link.split("/?token=")

    def token_of(self, user, lifetime=600):
        return Tokens(self.workspace.state).issue("link", user, lifetime)

    def request(self, path, body=None, token=True, **headers):
        token = self.token if token is True else token
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(self.base).port, timeout=60)
        try:
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def get(self, path, **options):
        response = self.request(f"/api/v1/{path}", **options)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def post(self, kind, token=True, headers=(), **fields):
        return self.request("/api/v1/commands", {"type": kind, **fields}, token, **dict(headers))


@pytest.fixture
def site(workspace):
    return Site(workspace)


@pytest.fixture
def page(site):
    from playwright.sync_api import expect, sync_playwright  # the tests of the API must run without it

    needs_program("chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        # Every name but ours is unknown to it, so that it cannot call home.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(site.base) or faults.append(request.url))
        page.goto(site.link)
        yield page
        browser.close()
    assert faults == []
