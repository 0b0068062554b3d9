"""Who may use HPC Pack's REST API, and for what."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from orchestrator.web.hpc.signing_in import basic_authentication
from tests.web.hpc.conftest import ME, Client, as_values

USER, OTHER = "daemon", "nobody"  # every Linux system has these
SECRET = "s3cr3t"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")


def test_a_password_is_a_token_of_that_user(served):
    for login in (ME, f"HPC\\{ME.upper()}", f"{ME}@example.org"):
        assert Client(served, login=login).request("GET", "cluster/version").status == 200
    wrong = [Client(served, login="somebody"), Client(served, token="wrong"), Client(served, token="a\nb")]
    wrong += [Client(served, Authorization=text) for text in ("", "Basic é", "Negotiate abc", "Bearer wrong")]
    for client in wrong:
        response = client.request("GET", "cluster/version")
        assert (response.status, response.headers["WWW-Authenticate"][:5], response.data["Code"]) == (401, "Basic", 401)
    assert Client(served).request("GET", "/api/v1/jobs").status == 401


def test_an_owner_has_the_domain_under_which_the_client_signed_in(served, api):
    job = api.draft()
    assert api.values(job, "Owner") + Client(served, login=f"HPC\\{ME}").values(job, "Owner") == [ME, f"HPC\\{ME}"]


def test_a_read_only_token_and_another_sites_page_change_nothing(served, api):
    token = served.cli("token", "create", "looker", "--read-only").stdout.strip()
    looker = Client(served, token=token)
    assert looker.get("jobs/templates")
    assert looker.refusal("POST", "jobs") == (403, "this token is read-only; use one that was made without --read-only")
    assert api.refusal("POST", "jobs", headers={"Origin": "https://example.org"})[0] == 403


def test_another_machine_is_not_asked_for_a_password_over_plain_http():
    transport = Mock(get_extra_info={"peername": ("192.0.2.1", 1)}.get)
    response = asyncio.run(basic_authentication(make_mocked_request("GET", "/hpc/jobs", transport=transport), None))
    assert (response.status, "WWW-Authenticate" in response.headers, "needs HTTPS" in response.text) == (
        403,
        False,
        True,
    )


@needs_root
def test_only_an_administrator_acts_as_another_user(served, api):
    as_other = Client(served, **{"x-ms-as-user": f"HPC\\{OTHER.upper()}"})
    job = as_other.submit({"CommandLine": "id -un; pwd"})
    as_other.reaches(job, "Finished")
    assert api.values(job, "Owner") + as_other.values(f"{job}/tasks/1", "Output") == [OTHER, f"{OTHER}\n/\n"]
    assert as_other.values(job, "Owner") == [f"HPC\\{OTHER}"]
    assert as_other.get("cluster/userRoles") == ["User"]
    assert as_other.refusal("POST", f"{api.draft()}/cancel")[0] == 403
    assert f"root acts as {OTHER}: POST /hpc/{job}/submit" in served.log
    assert Client(served, USER, **{"x-ms-as-user": OTHER}).refusal("GET", "jobs")[0] == 403


@needs_root
def test_an_owner_and_an_administrator_who_edit_at_once_lose_nothing(served, api):
    owner = Client(served, OTHER)
    variables = f"{owner.draft()}/envVariables"
    edits = {f"V{number}": (owner, api)[number % 2] for number in range(12)}
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda name: edits[name].post(variables, **{name: 1}), edits))
    assert as_values(owner.get(variables)).keys() == edits.keys()


@needs_root
def test_a_user_sees_only_the_outside_of_anothers_job_and_changes_nothing_of_it(served):
    owner = Client(served, OTHER)
    job = owner.draft({"CommandLine": SECRET}, Name="theirs", NodeGroups=SECRET, ProgressMessage=SECRET)
    owner.post(f"{job}/envVariables", A=SECRET)
    user = Client(served, USER)
    assert user.values(job, "Name,Owner,NodeGroups") == ["theirs", OTHER, ""]
    assert SECRET not in user.request("GET", job).text
    assert [client.column("jobs", "Name", filter=f"NodeGroup eq {SECRET}") for client in (owner, user)] == [
        ["theirs"],
        [],
    ]
    assert user.refusal("GET", job, Render="HpcJobXml")[0] == 403
    for path in ("envVariables", "tasks", "tasks/1", "tasks/1/envVariables", "tasks/1/customProperties", "tasks/9"):
        assert user.refusal("GET", f"{job}/{path}")[0] == 403, path
    for path in ("submit", "cancel", "finish", "requeue", "customProperties", "tasks", "tasks/1/cancel"):
        assert user.refusal("POST", f"{job}/{path}")[0] == 403, path
    assert (
        user.refusal("PUT", job, {"Name": "mine"})[0] == user.refusal("PUT", f"{job}/tasks/1", {"Name": "x"})[0] == 403
    )
    assert user.refusal("POST", "cluster/nodes/left/operations/takeOffline")[0] == 403
    assert len(user.get("cluster/nodes")) == 3
