"""The webhook to which a soak's controller sends its notices."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.network import HOST

_REFUSES_ONE_IN = 40


class Receiver:
    """It refuses a request now and then. `notices` has those that it took, each with the time at which it did."""

    def __init__(self):
        self.notices = []
        self.requests = 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.requests += 1
                is_taken = receiver.requests % _REFUSES_ONE_IN != 0
                if is_taken:
                    receiver.notices.append(notice | {"arrivedAt": time.time()})
                self.send_response(204 if is_taken else 503)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer((HOST, 0), Handler)
        self._server.handle_error = lambda *_: None  # a controller that was killed has hung up
        self.url = f"http://{HOST}:{self._server.server_port}/"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.2])
        self._thread.start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
