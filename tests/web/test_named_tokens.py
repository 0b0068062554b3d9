"""Named tokens: what they may do, who manages them, and what revoking one ends."""

import http.client
import json
import socket
from contextlib import closing
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec.structs import replace

from orchestrator.controller.api.named_tokens import NamedTokens
from orchestrator.controller.api.requester import Requester
from orchestrator.model.errors import NotFound, NotPermitted
from orchestrator.model.protocol.commands import CreateToken, ListTokens, RevokeToken
from orchestrator.model.protocol.named_tokens import NamedToken
from tests.support.manifests import job, task
from tests.web.conftest import Site

LARGE = 64 * 2**20  # more than the sockets' buffers hold


def create(workspace, name, *options):
    return workspace.cli("token", "create", name, *options).stdout.strip()


def sign_in(site, token):
    """Returns the options with which a request looks like one from a browser that opened this token's link."""
    cookie = site.request(f"/?token={token}", token=None).getheader("Set-Cookie").partition(";")[0]
    return {"token": None, "Cookie": cookie, "Origin": site.base}


def test_a_token_works_across_a_restart_and_only_its_digest_is_stored(workspace, site):
    made = workspace.json("token", "create", "ci")
    assert made["link"] == f"{site.base}/?token={made['token']}"
    workspace.stop()
    while_stopped = create(workspace, "later")
    site = Site(workspace)
    assert [site.post("Sync", token).status for token in (made["token"], while_stopped, site.token)] == [200] * 3
    assert site.get("tokens") == workspace.json("token", "list")
    assert [item["name"] for item in site.get("tokens")["items"]] == ["ci", "later"]
    assert "later" in site.request("/folder").text
    stored = [path for path in workspace.state.rglob("*") if path.is_file()]
    assert not any(made["token"][5:].encode() in path.read_bytes() + bytes(path) for path in stored)
    digest = next(workspace.state.glob("tokens/*")).name
    assert [site.request("/metrics", token=token).status for token in (digest, f"orch_{digest}")] == [401, 401]


def test_a_read_only_token_changes_nothing_and_gets_nothing_stronger(workspace, site):
    workspace.put(job("j", task(command="sleep 600")))
    workspace.has_running()
    token = create(workspace, "scraper", "--read-only")
    browser = sign_in(site, token)
    for way in ({"token": token}, browser):
        for route in ("/metrics", "/api/v1/status", "/api/v1/jobs/j", "/api/v1/tokens", "/jobs/j"):
            response = site.request(route, **way)
            assert (response.status, "token=" in response.text) == (200, False), route
        for route in ("/api/v1/commands", "/submit/submit", "/submit/check"):
            response = site.request(route, {"type": "Cancel", "target": {"job": "j"}}, **way)
            assert (response.status, json.loads(response.text)["message"]) == (403, "this token is read-only"), route
    assert site.request("/metrics", token=browser["Cookie"].partition("=")[2]).status == 401
    assert workspace.status()["state"] == "Running"
    for kind, fields in (("CreateToken", {"name": "x"}), ("Invite", {"node": "x"}), ("Status", {"tokenLifetime": 9})):
        assert [site.post(kind, one, **fields).status for one in (token, site.token)] == [403, 400]


def test_a_read_only_browser_is_shown_no_button_that_would_fail(workspace, site):
    workspace.put(job("ended", task(command="false", sweep="1-2")), job("j", task(command="sleep 600")))
    workspace.reaches("Failed", "ended")
    workspace.has_running()
    full, read_only = (sign_in(site, create(workspace, *words)) for words in (["a"], ["b", "--read-only"]))
    node = site.get("nodes")["items"][0]["metadata"]["name"]
    for route in ("/", "/jobs/j", "/jobs/ended", "/jobs/ended/tasks/t", "/jobs/ended/tasks/t/1", f"/nodes/{node}"):
        assert "data-command=" in site.request(route, **full).text, route
        page = site.request(route, **read_only)
        assert page.status == 200
        assert [mark for mark in ("data-command=", "data-select=", 'href="/submit') if mark in page.text] == [], route
    assert [site.request("/submit", **way).status for way in (full, read_only)] == [200, 403]


def test_revoking_ends_sessions_downloads_and_commands_that_are_still_arriving(workspace, site):
    workspace.put(job("j", task(command=f"head -c {LARGE} /dev/zero")))
    workspace.reaches("Finished")
    token, other = create(workspace, "ci"), create(workspace, "other")
    browser = sign_in(site, token)
    address = "127.0.0.1", urlsplit(site.base).port
    command = b'{"type": "Rerun", "target": {"job": "j"}}'
    with closing(http.client.HTTPConnection(*address)) as download, socket.create_connection(address, 60) as slow:
        head = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(command)}"
        slow.sendall(f"POST /api/v1/commands HTTP/1.1\r\n{head}\r\n\r\n".encode() + command[:-1])
        download.request("GET", "/api/v1/jobs/j/logs/t/1", headers={"Cookie": browser["Cookie"]})
        response = download.getresponse()
        assert response.read(1) == b"\0"
        workspace.cli("token", "revoke", "ci")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
        assert slow.recv(1) == b""
    assert [site.request("/", **way).status for way in ({"token": token}, browser, {"token": other})] == [401, 401, 200]
    create(workspace, "ci")
    assert site.request("/", **browser).status == 401


def test_a_token_and_its_session_expire_together(workspace, site):
    token = create(workspace, "brief", "--lifetime", "1h")
    browser = sign_in(site, token)
    (path,) = workspace.state.glob("tokens/*")
    stored = msgspec.json.decode(path.read_bytes(), type=NamedToken)
    assert stored.expires_at == stored.created_at + 3600
    path.write_bytes(msgspec.json.encode(replace(stored, expires_at=stored.created_at)))
    assert site.request("/metrics", token=token).status == 401
    assert "Your token has expired" in site.request("/", **browser).text
    assert "expired" in workspace.cli("token", "list").stdout


def test_users_manage_their_own_tokens_and_administrators_everyones(tmp_path):
    tokens = NamedTokens(tmp_path)
    ada, bob, admin = Requester("ada", False), Requester("bob", False), Requester("root", True)

    def owners(requester):
        return [token.user for token in tokens.answer(ListTokens(), requester).tokens]

    tokens.answer(CreateToken("ci"), ada)
    for command in (CreateToken("x", "ada"), RevokeToken("ci", "ada"), ListTokens("ada")):
        with pytest.raises(NotPermitted):
            tokens.answer(command, bob)
    with pytest.raises(NotFound) as refusal:
        tokens.answer(RevokeToken("ci"), bob)
    assert "ada" not in refusal.value.remedy
    tokens.answer(CreateToken("ci", "bob"), admin)
    assert (owners(ada), owners(bob), owners(admin)) == (["ada"], ["bob"], ["ada", "bob"])
    tokens.answer(RevokeToken("ci", "ada"), admin)
    assert owners(admin) == ["bob"]


def test_a_token_has_only_its_users_rights(workspace, site):
    workspace.put(job())
    workspace.reaches("Finished")
    create(workspace, "mine")
    token = create(workspace, "theirs", "--user", "nobody")
    assert site.post("Rerun", token, target={"job": "j"}).status == 403
    assert [item["name"] for item in site.get("tokens", token=token)["items"]] == ["theirs"]


def test_mistakes_are_explained(workspace):
    assert "no controller" in workspace.cli("token", "create", "ci", status=3).stderr
    workspace.run(job())
    create(workspace, "scraper")
    assert "already has" in workspace.cli("token", "create", "scraper", status=1).stderr
    assert "cannot be the name" in workspace.cli("token", "create", "../x", status=1).stderr
    assert "no use" in workspace.cli("token", "create", "x", "--lifetime", "0", status=2).stderr
    assert 'did you mean "scraper"' in workspace.cli("token", "revoke", "scrapr", status=1).stderr


def test_a_restore_brings_back_a_revoked_token_unless_the_folder_has_its_own(workspace):
    workspace.run(job())
    create(workspace, "ci")
    workspace.cli("backup", "saved.tar.gz")
    workspace.cli("token", "revoke", "ci")
    assert "work again" in workspace.cli("restore", "saved.tar.gz", "--state", "new").stderr
    assert [item["name"] for item in workspace.json("token", "list", "--state", "new")["items"]] == ["ci"]
    (workspace.state / "state.db").unlink()
    workspace.cli("restore", "saved.tar.gz")
    assert workspace.json("token", "list") == {"items": []}
