"""A controller that serves HPC Pack's REST API over HTTPS, and a client that speaks to it as HPC Pack's do."""

import base64
import http.client
import json
import os
import re
import ssl
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest

from orchestrator.host.users import user_name
from orchestrator.model import layout
from orchestrator.web.tokens import Tokens
from tests.support.manifests import job_template, node, template
from tests.support.workspace import Workspace, until

ME = user_name(os.geteuid())


def as_properties(values):
    return [{"Name": name, "Value": str(value)} for name, value in values.items()]


def as_values(properties):
    return {one["Name"]: one["Value"] for one in properties}


class Client:
    def __init__(self, workspace, user=ME, login=None, token=None, **headers):
        self.workspace = workspace
        token = token or Tokens(workspace.state).issue("link", user, 600)
        self.headers = {"Authorization": f"Basic {base64.b64encode(f'{login or user}:{token}'.encode()).decode()}"}
        self.headers |= headers
        self._context = ssl.create_default_context(cafile=workspace.state / layout.HTTPS_CERTIFICATE)

    def request(self, method, path, body=None, headers=(), **query):
        """Bytes are sent as they are, and anything else as JSON. The response gets `text`, and `data` if it is JSON."""
        port = int(re.findall(r"https://127.0.0.1:(\d+)", self.workspace.log)[-1])
        query = {"$filter" if name == "filter" else name: value for name, value in query.items()}
        sent = {"Content-Type": "application/json"} | self.headers | dict(headers)
        body = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=self._context)) as connection:
            address = path if path.startswith("/") else f"/hpc/{path}"
            connection.request(method, f"{address}?{urlencode(query)}", body, {k: v for k, v in sent.items() if v})
            response = connection.getresponse()
            response.text = response.read().decode()
        response.data = (
            json.loads(response.text) if response.text and "json" in response.headers["Content-Type"] else None
        )
        return response

    def send(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        assert response.status in (200, 202, 204), response.text
        return response.data

    def get(self, path, **query):
        return self.send("GET", path, **query)

    def post(self, path, **values):
        return self.send("POST", path, as_properties(values))

    def put(self, path, **values):
        return self.send("PUT", path, as_properties(values))

    def refusal(self, method, path, body=None, **options):
        response = self.request(method, path, as_properties(body) if isinstance(body, dict) else body, **options)
        return response.status, response.data["Message"]

    def values(self, path, names):
        return list(as_values(self.get(path, properties=names)).values())

    def column(self, path, name, **query):
        return [as_values(row["Properties"])[name] for row in self.get(path, properties=name, **query)]

    def pages(self, path, name, **query):
        """Yields one property of each page's rows. After the first request it sends only the continuation."""
        query["properties"] = name
        while query:
            response = self.request("GET", path, **query)
            assert response.status == 200, response.text
            yield [as_values(row["Properties"])[name] for row in response.data]
            continuation = response.headers["x-ms-continuation-queryId"]
            query = {"queryId": continuation} if continuation else {}

    def draft(self, *tasks, **values):
        """Creates a job with these tasks, and returns its path."""
        path = f"jobs/{self.post('jobs', **values)}"
        for task in tasks:
            self.post(f"{path}/tasks", **task)
        return path

    def submit(self, *tasks, **values):
        self.post(f"{(path := self.draft(*tasks, **values))}/submit")
        return path

    def reaches(self, path, state):
        until(lambda: self.values(path, "State") == [state], f"{path} to be {state}")


def serve(workspace):
    workspace.serve(http="127.0.0.1:0", options=["--tls"])
    workspace.cli("sync")  # requests are answered before the folder has been read


@pytest.fixture(scope="package")
def served():
    """One controller for all of these tests, each of which looks only at its own jobs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        workspace = Workspace(Path(folder))
        nodes = node("left", cores=2, groups="big"), node("right", cores=2), node("absent", local=False)
        workspace.put(*nodes, template(groups="spare"), job_template(constraints={"priority": {"max": "Normal"}}))
        try:
            serve(workspace)
            yield workspace
        finally:
            workspace.close()


@pytest.fixture
def api(served):
    return Client(served)
