"""The codes of errors, in the API and in the command line's client."""

import http.client
import json
from contextlib import closing

import msgspec
import pytest

from orchestrator.cli import client
from orchestrator.host import sockets
from orchestrator.model.errors import HTTP_STATUSES, ErrorCode, NotFound, UserError
from orchestrator.model.protocol.commands import Cancel, Invite, Status
from orchestrator.model.targets import Target
from tests.support.manifests import job


def post_on_socket(workspace, body):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = sockets.connect(workspace.state / "controller.sock")
        connection.request("POST", "/api/v1/commands", body)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_each_code_has_a_status_of_its_own():
    assert len({HTTP_STATUSES[code] for code in ErrorCode}) == len(ErrorCode)


def test_a_refusal_over_http_names_its_code(site):
    site.workspace.put(job(desiredState="Held"))
    site.workspace.cli("sync")
    responses = {
        (400, "BadRequest"): site.request("/api/v1/jobs?colour=red"),
        (401, "NotAuthenticated"): site.request("/api/v1/jobs", token=None),
        (403, "NotPermitted"): site.request("/api/v1/jobs/j/tasks", token=site.token_of("stranger")),
        (404, "NotFound"): site.request("/api/v1/jobs/missing"),
        (409, "Refused"): site.post("Modify", target={"job": "j"}, fields={"priority": "Tallest"}),
        (421, "WrongHost"): site.request("/api/v1/jobs", Host="elsewhere.example"),
    }
    for expected, response in responses.items():
        refusal = json.loads(response.text)
        assert list(refusal) == ["message", "remedy", "code"]
        assert (response.status, refusal["code"]) == expected


def test_of_several_mistakes_the_first_is_named(site):
    query = "&".join(f"wrong{number}=1" for number in range(50))
    assert json.loads(site.request(f"/api/v1/jobs?{query}").text)["message"] == 'there is no parameter "wrong0" here'
    flags = ["/stdout:a", "/stderr:b", "/stdin:c", "/workdir:d", "/depend:e", "/name:f"]
    assert "/stdout is for a task" in site.workspace.cli("hpc", "job", "submit", "/id:1", *flags, status=2).stderr


def test_on_the_socket_programs_get_the_code_and_commands_get_only_what_the_first_release_can_read(workspace):
    workspace.serve()
    status, refusal = post_on_socket(workspace, json.dumps({"type": "Cancel", "target": {"job": "missing"}}))
    assert (status, refusal["code"]) == (404, "NotFound")
    status, refusal = post_on_socket(workspace, "[")
    assert (status, refusal["code"]) == (400, "BadRequest")
    status, refusal = post_on_socket(workspace, msgspec.json.encode(Cancel(Target("missing"))))
    assert (status, list(refusal)) == (404, ["message", "remedy"])


def test_the_client_raises_errors_with_the_apis_codes(workspace):
    def error_of(request):
        with pytest.raises(UserError) as caught:
            client.send(workspace.state, request)
        return caught.value

    assert error_of(Status()).code == "NoController"
    workspace.serve()
    assert isinstance(error_of(Cancel(Target("missing"))), NotFound)
    assert error_of(Invite("desk")).code == "Refused"
    assert error_of(Status(token_lifetime=-1)).code == "BadRequest"
