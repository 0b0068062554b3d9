"""The cluster, its nodes and its node groups; XML; and the whole of Microsoft's description of the API."""

import re
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.workspace import PROJECT, until
from tests.web.hpc.conftest import as_values

DESCRIPTION = PROJECT.parent / "shared/data/hpcpack/rest-api.yaml"
COMMON = "http://schemas.microsoft.com/HPCS2008R2/common"
PRIMITIVES = "http://schemas.microsoft.com/2003/10/Serialization/"
XML = {"Content-Type": "application/xml; charset=utf-8"}


def names(nodes):
    return [node["Name"] for node in nodes]


def test_the_cluster(api):
    assert re.fullmatch(r"\d+(\.\d+){3}", api.get("cluster/version"))
    assert api.get("/HPC/Cluster/Info/DATETIMEFORMAT/") == "M/d/yyyy h:mm:ss tt"
    assert api.get("cluster/userRoles") == ["User", "Administrator"]


def test_nodes_are_listed_and_taken_offline(api):
    until(lambda: names(api.get("cluster/nodes", state="online", health="OK")) == ["left", "right"])
    left = api.get("cluster/nodes/LEFT")
    assert (left["Cores"], left["Groups"]) == (2, ["big", "HeadNodes", "ComputeNodes", "LinuxNodes"])
    assert names(api.get("cluster/nodes", group="headnodes", names="absent,Right,none")) == ["right"]
    assert api.request("POST", "cluster/nodes/right/operations/takeOffline").status == 202
    try:
        until(lambda: api.values("nodes/right", "State,Reachable") == ["Offline", "True"])
        assert as_values(api.get("cluster/nodes/stats/state")) == {"NotDeployed": 1, "Online": 1, "Offline": 1}
        assert as_values(api.get("cluster/nodes/stats/health")) == {"Unapproved": 1, "OK": 2}
        assert api.column("nodes", "Name", filter="NodeState eq Online") == ["left"]
    finally:
        api.send("POST", "cluster/nodes/right/operations/bringOnline")
    pages = api.pages("nodes", "Name", sortNodesBy="name", asc=False, rowsPerRead=2)
    assert list(pages) == [["right", "left"], ["absent"]]
    assert api.column("nodes", "Name", sortNodesBy="Name", startRow=2) == ["right"]
    assert (
        api.refusal("GET", "nodes/none")[0]
        == api.refusal("POST", "cluster/nodes/none/operations/bringOnline")[0]
        == 404
    )


def test_node_groups(api):
    groups = {group["Name"]: group["Managed"] for group in api.get("cluster/nodeGroups")}
    assert groups.items() >= {"ComputeNodes": True, "WCFBrokerNodes": True, "big": False, "spare": False}.items()
    assert [as_values(row["Properties"])["Name"] for row in api.get("nodes/groups")] == list(groups)
    assert api.get("nodes/groups/BIG") == api.get("cluster/nodeGroups/big/nodes") == ["left"]
    assert api.get("nodes/groups/ComputeNodes") == ["absent", "left", "right"]
    assert api.refusal("GET", "cluster/nodeGroups/none")[0] == 404


def test_a_client_may_speak_xml_alone(api):
    def answer(method, path, body=None, **query):
        headers = XML if body else {"Accept": "application/json;q=0.5, application/xml"}
        return ElementTree.fromstring(api.request(method, path, body, headers, **query).text)

    def properties(**values):
        inside = "".join(
            f"<Property><Name>{name}</Name><Value>{text}</Value></Property>" for name, text in values.items()
        )
        return f'<ArrayOfProperty xmlns="{COMMON}">{inside}</ArrayOfProperty>'

    made = answer("POST", "jobs", properties(Name="a &lt;é&gt;", UnitType=2, MaxNodes=3).encode("utf-16"))
    job = f"jobs/{made.text}"
    assert made.tag == f"{{{PRIMITIVES}}}int"
    assert answer("POST", f"{job}/Tasks", properties(CommandLine="true").encode()).text == "1"
    api.post(job + "/customProperties", bell="\a")
    assert answer("GET", f"{job}/customProperties")[0][1].text == "\ufffd"
    read = answer("GET", job, Properties="Name,UnitType")
    assert (read.tag, list(read.itertext())) == (f"{{{COMMON}}}ArrayOfProperty", ["Name", "a <é>", "UnitType", "Node"])
    value = answer("GET", f"{job}/tasks").find("Object/Properties/Property/Value", {"": COMMON})
    assert value.text == f"{made.text}.1"
    assert answer("GET", "jobs/templates")[0].tag == f"{{{PRIMITIVES}Arrays}}string"
    assert answer("GET", "cluster/nodes/left").findtext("{*}Groups/{*}string") == "big"
    assert answer("GET", "jobs/0").findtext(f"{{{COMMON}}}Message") == "there is no job 0"
    api.send("POST", f"{job}/cancel", f'<string xmlns="{PRIMITIVES}">why</string>'.encode(), headers=XML)
    assert api.values(job, "ErrorMessage")[0].endswith(": why")
    for body in (b'<Job Name="as it is"/>', b'<string>&lt;Job Name="as it is"/></string>'):
        assert api.values(f"jobs/{answer('POST', 'jobs/jobFile', body).text}", "Name") == ["as it is"]


@pytest.mark.skipif(not DESCRIPTION.exists(), reason="Microsoft's description of the API is not beside the project")
def test_each_operation_of_microsofts_is_served_or_listed_as_missing(api):
    manual = (PROJECT / "docs/reference/hpc-rest-api.md").read_text()
    served, _, missing = manual.partition("\n## What is not served")
    job = api.draft({"CommandLine": "true"})[5:]
    for path, operations in yaml.safe_load(DESCRIPTION.read_text())["paths"].items():
        name = "big" if "nodeGroups" in path else "left"
        address = path.format(jobId=job, taskId=1, subtaskId=1, name=name, operation="reboot", id=1)
        for method in sorted(operations.keys() - {"parameters"}):
            status = api.request(method.upper(), f"/hpc{address}").status
            assert status in (200, 204, 400, 409, 501), (method, path)
            assert (f"`{method.upper()} {path}`" in missing) == (status == 501), (method, path)
            assert status == 501 or path.rpartition("/")[2] in served, path


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "xml"),
        ("application/xml; q=0.5; charset=utf-8, application/json; q=0.9", "json"),
    ],
)
def test_the_answer_is_in_the_format_that_is_preferred(api, accept, expected):
    response = api.request("GET", "cluster/version", headers={"Accept": accept})
    assert response.headers.get_content_subtype() == expected
