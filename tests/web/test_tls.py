"""HTTPS, with a site's certificate and with a private one."""

import hashlib
import http.client
import re
import socket
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from orchestrator.model.errors import UserError
from orchestrator.model.layout import HTTPS_CERTIFICATE, HTTPS_KEY
from orchestrator.web.tls import ServerCertificate
from tests.support.workspace import until


def serve(workspace, *options):
    workspace.serve(http="127.0.0.1:0", options=options)
    return urlsplit(re.findall(r"dashboard: (\S+)", workspace.log)[-1])


def fetch(link, context, path, name="127.0.0.1", **headers):
    """Returns the response, and the certificate that the server showed under that name."""
    with closing(http.client.HTTPConnection(name, link.port)) as connection:
        connection.sock = context.wrap_socket(socket.create_connection(("127.0.0.1", link.port)), server_hostname=name)
        shown = connection.sock.getpeercert(binary_form=True)
        connection.request("GET", path, headers=headers)
        return connection.getresponse(), shown


def test_a_private_certificate_is_kept_and_its_fingerprint_is_in_the_link(workspace):
    link = serve(workspace, "--tls")
    context = ssl.create_default_context(cafile=workspace.state / HTTPS_CERTIFICATE)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    traded, shown = fetch(link, context, f"/?{link.query}")
    assert (link.scheme, link.fragment) == ("https", f"sha256={hashlib.sha256(shown).hexdigest()}")
    cookie, *settings = traded.headers["Set-Cookie"].split("; ")
    assert cookie.startswith("__Host-") and {"Secure", "HttpOnly", "Path=/"} <= set(settings)
    assert fetch(link, context, "/", "localhost", Cookie=cookie)[0].status == 200
    assert "PRIVATE" not in (workspace.state / HTTPS_CERTIFICATE).read_text()
    assert (workspace.state / HTTPS_KEY).stat().st_mode & 0o077 == 0
    with closing(http.client.HTTPConnection("127.0.0.1", link.port)) as plain:
        plain.request("GET", "/healthz")
        refusal = plain.getresponse()
        assert (refusal.status, b"only HTTPS" in refusal.read()) == (400, True)
    workspace.stop()
    workspace.cli("backup", "state.tar.gz")
    workspace.use_state(workspace.path / "restored")
    workspace.cli("restore", "state.tar.gz")
    assert serve(workspace, "--tls").fragment == link.fragment


@pytest.mark.slow
def test_a_renewed_certificate_is_used_once_both_of_its_files_are_there(workspace):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    old, new = authority.issue_cert("hpc.test"), authority.issue_cert("hpc.test", "alias.test", "127.0.0.1")
    old.cert_chain_pems[0].write_to_path(certificate := workspace.path / "site.crt")
    old.private_key_pem.write_to_path(key := workspace.path / "site.key")
    link = serve(workspace, "--tls-cert", certificate, "--tls-key", key)
    assert (link.hostname, link.fragment) == ("hpc.test", "")
    response, first = fetch(link, context, "/healthz", "hpc.test")
    assert response.status == 200
    new.cert_chain_pems[0].write_to_path(certificate)
    until(lambda: "key values mismatch; the previous certificate stays in use" in workspace.log)
    assert fetch(link, context, "/healthz", "hpc.test")[1] == first
    new.private_key_pem.write_to_path(key)
    until(lambda: "using the renewed certificate" in workspace.log)
    assert [fetch(link, context, "/healthz", name)[0].status for name in ("alias.test", "127.0.0.1")] == [200, 200]


def test_files_that_cannot_be_used_are_named(tmp_path):
    issued = trustme.CA().issue_cert("*.site.test")
    issued.cert_chain_pems[0].write_to_path(certificate := tmp_path / "site.crt")
    issued.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
    locked = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"secret")
    )
    (key := tmp_path / "locked.key").write_bytes(locked)
    cases = {
        "locked.key holds no certificate": (key, key),
        "locked.key has a passphrase": (certificate, key),
        "site.crt: no key in PEM format": (certificate, certificate),
        "cannot read .*gone: No such file": (certificate, tmp_path / "gone"),
    }
    for message, files in cases.items():
        with pytest.raises(UserError, match=message):
            ServerCertificate(*files)
    loaded = ServerCertificate(both, both)
    assert [loaded.is_valid_for(host) for host in ("HPC.site.test", "a.b.site.test")] == [True, False]


def test_options_that_do_not_go_together_are_refused(workspace):
    assert "needs --tls-cert" in workspace.cli("serve", "jobs", "--tls-key", __file__, status=2).stderr
    assert "nothing to serve" in workspace.cli("serve", "jobs", "--tls", "--http", "off", status=2).stderr
