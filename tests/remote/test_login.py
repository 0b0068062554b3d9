"""Naming a server, verifying it, and keeping the login."""

import ntpath
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from orchestrator.client import Client, OrchestratorError
from orchestrator.model.errors import UserError
from orchestrator.model.layout import HTTPS_CERTIFICATE
from orchestrator.transport import places
from orchestrator.transport.logins import logins_file, write_logins
from orchestrator.transport.servers import Server, parse_server
from tests.remote.support import Head

DIGITS = "ab" * 32


@pytest.fixture
def nothing_set(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("SERVER", "TOKEN", "CA", "STATE"):
        monkeypatch.delenv(f"ORCHESTRATOR_{name}", raising=False)


def test_addresses_as_people_type_them():
    cases = {
        "head:8470": Server("https://head:8470"),
        " HTTPS://Head/jobs/1\r\n": Server("https://head:443"),
        "http://[::1]:8470/": Server("http://[::1]:8470"),
        f"https://head:1/?token=a.b#sha256={DIGITS}": Server("https://head:1", "a.b", fingerprint=DIGITS),
    }
    assert {text: parse_server(text) for text in cases} == cases
    assert Server("").trusting("SHA256:" + ":".join(["AB"] * 32)).fingerprint == DIGITS
    for text in ("", "ftp://head", "head:x", "a b", "ada:pw@head", "[", "head:99999/?token=secret", "head#sha256=ab"):
        with pytest.raises(UserError) as caught:
            parse_server(text)
        assert "secret" not in caught.value.message


def test_what_is_named_comes_before_what_is_found(nothing_set, monkeypatch, tmp_path):
    assert places.find_controller() == tmp_path / ".orchestrator"
    first, second = Server("https://a:1", "for-a", fingerprint=DIGITS), Server("https://b:1", "for-b")
    write_logins([first, second])
    assert [places.find_controller(name) for name in (None, "b:1", "c:1")] == [first, second, Server("https://c:1")]
    (tmp_path / ".orchestrator").mkdir()
    assert places.find_controller() == tmp_path / ".orchestrator"
    monkeypatch.setenv("ORCHESTRATOR_STATE", "/named")
    assert str(places.find_controller()) == "/named"
    monkeypatch.setenv("ORCHESTRATOR_SERVER", "a:1")
    monkeypatch.setenv("ORCHESTRATOR_TOKEN", "other")
    assert places.find_controller() == Server("https://a:1", "other", fingerprint=DIGITS)
    monkeypatch.setenv("ORCHESTRATOR_CA", "for-a.pem")
    assert places.find_controller("b:1") == second  # the variables are those of another server
    assert places.find_controller("c:1") == Server("https://c:1", "other", "for-a.pem")
    monkeypatch.delenv("ORCHESTRATOR_CA")
    with pytest.raises(UserError, match="is not the address of a server"):
        places.find_controller("")
    assert str(places.find_controller(state="/given")) == "/given"
    logins_file().write_text("[")
    with pytest.raises(UserError, match=r"cannot read .*logins\.json"):
        places.find_controller()


def test_a_folder_may_start_at_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert places.path_on_cluster("~/book") == "/home/ada/book"


def test_a_windows_folder_is_not_taken_for_one_of_the_cluster(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "abspath", lambda path: ntpath.join(r"C:\Users\ada", path))
        named = places.path_on_cluster("/srv//book/")
        with pytest.raises(UserError) as caught:
            places.path_on_cluster("book")
    assert (named, caught.value.message) == (
        "/srv/book",
        r"C:\Users\ada\book is not a path on the controller's machine",
    )


@pytest.mark.slow
def test_a_login_is_kept_privately_until_logout(head, desk):
    desk.forget_the_server()
    kept = desk.path / "config/orchestrator/logins.json"
    assert "wrong or expired" in desk.cli("login", head.link.replace("token=", "token=0"), status=1).stderr
    assert not kept.exists()
    link = head.link.replace(head.token, head.token_of("ada"))
    assert (
        desk.cli("login", input=f"{link}\r\n").stderr
        == f"Logged in to {head.url} as ada. The token is kept in {kept}.\n"
    )
    assert (kept.stat().st_mode & 0o777, kept.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert len(desk.json("get", "nodes")["items"]) == 1
    desk.state.mkdir()
    assert "still use the state in" in desk.cli("login", head.url).stderr
    desk.cli("logout")
    assert not kept.exists()


def refusal_of(*arguments, **options):
    with pytest.raises(OrchestratorError) as caught, Client(*arguments, **options) as client:
        client.nodes()
    return caught.value.message


def test_a_server_that_cannot_be_verified_is_never_used(nothing_set, head, tmp_path):
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    cases = {
        None: "is not trusted: self-signed certificate",
        other: "is not trusted",
        f"sha256:{DIGITS}": "does not have the expected fingerprint",
        tmp_path / "gone": "No such file",
        __file__: "it has no certificate in PEM format",
    }
    for ca, message in cases.items():
        assert message in refusal_of(head.url, token=head.token, ca=ca)
    assert "cannot be verified" in refusal_of(head.link.replace("https:", "http:"))
    assert "speaks only HTTPS" in refusal_of(head.url.replace("https:", "http:"), token="any", patience=0)
    assert f"the token for {head.url} is wrong" in refusal_of(head.link, token="other")
    assert "there is no token" in refusal_of(head.url, ca=head.ca)
    assert "malformed" in refusal_of(head.link, token="a\r\nX-Other: b")
    with Client(head.url, token=head.token, ca=head.workspace.state / HTTPS_CERTIFICATE) as client:
        assert client.nodes()


@pytest.mark.slow
def test_a_sites_certificate_must_be_for_the_name_that_is_dialled(nothing_set, workspace, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
    head = Head(workspace, options=("--tls-cert", both))
    with head.client(ca=ca) as client:
        assert client.nodes()
    assert "Hostname mismatch" in refusal_of(f"localhost:{head.port}", token=head.token, ca=ca)
    workspace.stop()
    assert "does not speak TLS" in refusal_of(Head(workspace, options=()).link.replace("http:", "https:"))


@pytest.mark.slow
def test_logging_in_again_drops_the_fingerprint_of_a_private_certificate_that_has_gone(head, desk, tmp_path):
    desk.forget_the_server()
    desk.cli("login", head.link)
    head.workspace.stop()
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
    head.options = ("--tls-cert", both)
    head.serve()
    assert "is not trusted" in desk.cli("login", head.link, status=1).stderr
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    desk.env["SSL_CERT_FILE"] = str(ca)  # stands for the system's authorities
    assert "expected fingerprint" in desk.cli("get", "jobs", status=1).stderr
    desk.cli("login", head.link)
    desk.cli("get", "jobs")


def test_a_web_page_is_not_taken_for_an_answer(nothing_set):
    with HTTPServer(("127.0.0.1", 0), SignInPage) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        assert "does not serve this part of the API" in refusal_of(f"http://127.0.0.1:{other.server_port}", token="t")


class SignInPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n<h1>Sign in</h1>")
