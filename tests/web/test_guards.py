"""Tokens, other users, other sites and other host names."""

import os
import re
import socket
from urllib.parse import urlsplit

from orchestrator.web import server
from orchestrator.web.tokens import Tokens
from tests.support.manifests import job, task

SECRET = "s3cr3t"
PAGES = ["/", "/jobs/j", "/jobs/j/events", "/nodes", "/folder", "/reports", "/submit", "/static/live.js", "/metrics"]
PUBLIC = [f"/api/v1/{path}" for path in ("status", "jobs", "jobs/j/events", "events", "files", "nodes", "report")]
PRIVATE = [f"/jobs/j/{path}" for path in ("manifest", "tasks/t", "tasks/t/1")]
PRIVATE += [f"/api/v1/jobs/j{path}" for path in ("", "/tasks", "/explain", "/logs/t/1")]
HOLD = {"target": {"job": "held"}}


def test_only_the_health_check_answers_without_a_good_token(site):
    user = bytes.fromhex(site.token.split(".")[0]).decode()
    forged = site.token_of("stranger").replace(b"stranger".hex(), user.encode().hex())
    for token in (None, "é".encode().decode("latin-1"), forged, site.token_of(user, -1)):
        assert {site.request(path, token=token).status for path in [*PAGES, *PUBLIC, *PRIVATE, "/nowhere"]} == {401}
        assert site.post("Sync", token).status == 401
        assert site.request("/submit/submit", {"command": "true", "folder": "/"}, token).status == 401
    assert site.request("/healthz", token=None).text == '{"status": "ok"}'
    assert (site.workspace.state / "tokens.key").stat().st_mode & 0o077 == 0


def test_the_sign_in_page_says_what_is_wrong_with_the_token_and_has_its_style(site):
    tokens = Tokens(site.workspace.state)
    expired = site.token_of("ada", -1)
    cases = [
        ("/", "", "missing"),
        ("/?token=", "", "missing"),
        (f"/?token={site.token[:-1]}", "", "wrong"),
        (f"/?token={expired[:-1]}", "", "wrong"),
        (f"/?token={expired}", "", "expired"),
        ("/jobs/1", site.token, "wrong"),
        ("/jobs/1", tokens.issue("cookie", "ada", -1), "expired"),
    ]
    for path, cookie, fault in cases:
        page = site.request(path, token=None, Cookie=f"{tokens.cookie_name}={cookie}")
        assert (page.status, re.findall("missing|wrong|expired", page.text)) == (401, [fault]), path
    assert {site.request(path, token=None).status for path in re.findall('"(/static/.*?)"', page.text)} == {200}
    assert site.request("/static/dashboard.css/../../nodes", token=None).status == 401


def test_a_link_is_traded_for_a_cookie_that_other_sites_cannot_use(site):
    site.workspace.put(job("held", desiredState="Held"))
    site.workspace.reaches("Queued", "held")
    token = site.workspace.json("status")["dashboard"].partition("token=")[2]
    traded = site.request(f"//elsewhere.example/x?a=1&token={token}", token=None)
    cookie, *settings = traded.headers["Set-Cookie"].split("; ")
    assert (traded.status, urlsplit(traded.headers["Location"])[1:4:2]) == (303, ("", "a=1"))
    assert {"HttpOnly", "SameSite=Lax"} <= set(settings)
    page = site.request("/", token=None, Cookie=cookie)
    assert (page.status, "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]) == (200, True)
    assert site.request("/", token=cookie.partition("=")[2]).status == 401
    for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null", None):
        headers = {"Cookie": cookie} | ({"Origin": origin} if origin else {})
        assert site.post("Cancel", None, headers, **HOLD).status == 403
        assert site.request("/submit/submit", {"command": "true", "folder": "/"}, None, **headers).status == 403
    assert site.post("Cancel", True, {"Origin": "http://elsewhere.example"}, **HOLD).status == 403
    assert site.workspace.status("held")["state"] == "Queued"
    assert site.post("Cancel", None, {"Cookie": cookie, "Origin": site.base}, **HOLD).status == 200
    hosts = {"elsewhere.example": 421, "127.0.0.1.elsewhere.example": 421, "[": 421, "localhost:9": 200, "[::1]": 200}
    assert {host: site.request("/", Host=host).status for host in hosts} == hosts
    for internal in ({"kind": "Status", "tokenLifetime": 9}, {"kind": "Invite", "node": "n"}):
        assert site.post(**internal).status == 400


def test_another_users_token_has_only_their_rights(site):
    command = f"echo {SECRET}; orchestrator modify j -m {SECRET}; exit 1"
    site.workspace.put(job("j", task(command=command), env={"A": SECRET}))
    site.workspace.put(job("broken", **{SECRET: 1}))
    site.workspace.reaches("Failed")
    token = site.token_of("stranger")
    for path in PAGES + PUBLIC + PRIVATE:
        response = site.request(path, token=token)
        assert (response.status, SECRET in response.text) == (403 if path in PRIVATE else 200, False), path
    assert all(SECRET in site.request(path).text for path in ("/jobs/j", "/folder", "/api/v1/jobs/j/logs/t/1"))
    assert site.post("Requeue", token, target={"job": "j"}).status == 403
    assert site.post("Sync", token, confirm=True).status == 403
    offer = {"document": job("mine", owner="root"), "folder": "/"}
    assert site.post("Submit", token, offers=[offer], isChecked=True).status == 403


def test_a_token_outlasts_a_restart_but_not_its_key(tmp_path):
    token = Tokens(tmp_path).issue("link", "ada", 60)
    assert Tokens(tmp_path).user_of("link", token) == "ada"
    os.remove(tmp_path / "tokens.key")
    assert Tokens(tmp_path).user_of("link", token) is None


def test_only_the_usual_port_gives_way_to_a_free_one(workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with server._listen("127.0.0.1", port, may_move=True) as moved:
            assert moved.getsockname()[1] != port
        assert "already in use" in workspace.cli("serve", "jobs", "--http", f"127.0.0.1:{port}", status=1).stderr
    workspace.serve(http="off")
    assert workspace.json("status")["dashboard"] is None
    assert "is not an address" in workspace.cli("serve", "jobs", "--http", "a:b", status=2).stderr
