"""A real SMTP server and a real HTTP server on 127.0.0.1, which keep what they are sent."""

import asyncio
import email
import email.policy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from aiosmtpd.smtp import SMTP, AuthResult


class MailServer:
    """`tls` is "starttls", "implicit" or None. With TLS it demands the login batch, with the password sesame."""

    def __init__(self, folder, tls="starttls", certified_name="127.0.0.1"):
        self.messages = []
        self.recipients = []  # of each message
        self.refused = set()
        authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        (folder / "password").write_text("sesame\n")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(certified_name).configure_cert(context)
        options = {"hostname": "mail.test"}
        if tls:
            options |= {"authenticator": self._authenticate, "auth_required": tls == "starttls"}
            options |= {"tls_context": context, "require_starttls": True} if tls == "starttls" else {}
            options |= {"auth_require_tls": tls == "starttls"}
        self._loop = asyncio.new_event_loop()
        listening = self._loop.create_server(
            lambda: SMTP(self, loop=self._loop, **options), "127.0.0.1", 0, ssl=context if tls == "implicit" else None
        )
        self._server = self._loop.run_until_complete(listening)
        self.settings = {"host": "127.0.0.1", "port": self._server.sockets[0].getsockname()[1], "from": "b@example.org"}
        self.settings |= {"user": "batch", "passwordFile": str(folder / "password")} if tls else {"tls": False}
        self.settings |= {"implicitTls": True} if tls == "implicit" else {}
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def _authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"batch", b"sesame"), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 no such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.recipients.append(envelope.rcpt_tos)
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def text(self):
        return "\n".join(message.get_content() for message in self.messages).replace("\r\n", "\n")

    def close(self):
        async def stop():
            self._server.close()
            for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class HookServer:
    """It answers with `status`, but only while `answers` is set."""

    def __init__(self):
        self.requests = []  # each a path, the headers and the body
        self.status = 200
        self.answers = threading.Event()
        self.answers.set()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status = outer.status
                outer.requests.append((self.path, dict(self.headers), body))
                outer.answers.wait()
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that was killed has hung up
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/hook"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02])
        self._thread.start()

    @property
    def bodies(self):
        return [json.loads(body) for _, _, body in self.requests]

    def close(self):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
