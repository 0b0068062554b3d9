from contextlib import ExitStack, closing

import pytest

from tests.support.receivers import HookServer, MailServer


@pytest.fixture
def make_mail(tmp_path_factory, monkeypatch):
    """Starts a mail server whose certificate authority is trusted. Ask for it before a workspace is used."""
    with ExitStack() as cleanup:

        def make(**options):
            server = cleanup.enter_context(closing(MailServer(tmp_path_factory.mktemp("mail"), **options)))
            monkeypatch.setenv("SSL_CERT_FILE", str(server.ca_file))
            return server

        yield make


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(HookServer()) as server:
        yield server
