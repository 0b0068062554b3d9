"""HPC Pack's XML, in and out."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.filter_files import filter_file, read_xml_rewrite
from orchestrator.hpcpack.importing import job_document, tidied
from orchestrator.hpcpack.losses import export_warnings
from orchestrator.hpcpack.templates import template_document
from orchestrator.hpcpack.xml_files import read_xml, write_xml
from orchestrator.model.errors import UserError
from orchestrator.model.spec.policy import JobTemplate
from orchestrator.model.spec.specs import job_spec
from orchestrator.views.formats import as_yaml
from tests.support.manifests import document_of, job, task
from tests.support.workspace import PROJECT

SAMPLES = PROJECT / "tests/formats/hpc_jobs"
PARENTS = {7: "first", 8: "second"}
RUN = Run(12, "Queued", "ada", "Europe/Berlin", {name: job_id for job_id, name in PARENTS.items()}.get)
ONE_TASK = '<Tasks><Task CommandLine="true"/></Tasks>'
AS_IMPORTED = {"stopSignal": "SIGINT", "templating": False}


def element_of(xml):
    return read_xml("f.xml", io.BytesIO(xml if isinstance(xml, bytes) else xml.encode()))


def imported(xml):
    """As a file would give what `import` prints, and the warnings."""
    element = element_of(xml)
    if element.tag == "JobTemplate":
        return document_of(as_yaml(template_document(element, "f"))), element.warnings
    return document_of(as_yaml(tidied(job_document(element, PARENTS.get, "f")))), element.warnings


def settings_of(attributes):
    spec = imported(f"<Job {attributes}>{ONE_TASK}</Job>")[0]["spec"]
    assert (spec.pop("shell"), len(spec.pop("tasks")), spec.pop("failDependentTasks")) == (["bash", "-c"], 1, False)
    return spec


def tasks_of(*attributes, job="", more=""):
    tasks = "".join(f'<Task CommandLine="true" {one}/>' for one in attributes)
    found = imported(f"<Job {job}>{more}<Tasks>{tasks}</Tasks></Job>")[0]["spec"]["tasks"]
    assert all(one.items() >= AS_IMPORTED.items() for one in found)
    return {one["name"]: {f: v for f, v in one.items() if f not in ("name", "command", *AS_IMPORTED)} for one in found}


# By the name of a file in SAMPLES: the job's fields, its task's, and whether its command is for Windows.
EXPECTED = {
    "one-core": ({}, {}, False),
    "wide-task": ({"resources": {"min": 12}, "nodeGroups": ["Solvers"]}, {"cores": 12, "spread": True}, True),
    "running-sweep": (
        {"resources": {"min": 3, "max": 6}, "licenses": {"mesher": "PerUnit"}},
        {"sweep": "1-240"},
        True,
    ),
    "whole-nodes": (
        {"resources": {"unit": "Node", "min": 2, "max": 16}, "licenses": {"mesher": 4, "flow_solver": 8}},
        {"nodes": {"min": 2, "max": 16}},
        True,
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_whole_files_with_all_that_an_export_adds(name):
    of_job, of_task, is_for_windows = EXPECTED[name]
    document, warnings = imported((SAMPLES / f"{name}.xml").read_bytes())
    (only,) = document["spec"].pop("tasks")
    assert document["spec"] == of_job | {"shell": ["bash", "-c"], "failDependentTasks": False}
    assert only == {"name": only["name"], "command": only["command"]} | of_task | AS_IMPORTED
    assert ["Windows syntax" in warning for warning in warnings] == ([True] if is_for_windows else [])


@pytest.mark.parametrize(
    ("attributes", "spec"),
    [
        ('priority="highest" ExpandedPriority="200"', {"priority": "Highest"}),
        ('Priority="AboveNormal" ExpandedPriority="3250"', {"priority": "AboveNormal+250"}),
        ('ExpandedPriority="1"', {"priority": "Lowest+1"}),
        ('MinCores="4" MinNodes="1" MaxNodes="1"', {"resources": {"min": 4}}),
        ('MaxCores="8"', {"resources": {"max": 8}}),
        ('MinSockets="2" MaxSockets="1" AutoCalculateMax="1"', {"resources": {"unit": "Socket", "min": 2}}),
        ('MinimumNumberOfProcessors="2" MaximumNumberOfProcessors="4"', {"resources": {"min": 2, "max": 4}}),
        ('Runtime="1:02:03"', {"runTime": "1d2h3m"}),
        ('Runtime="Infinite" RuntimeSeconds="0" MaxMemory="2147483647"', {}),
        (
            'RuntimeSeconds="61" ISEXCLUSIVE="TRUE" Preemptable="0"',
            {"runTime": "1m1s", "exclusive": True, "preemptable": False},
        ),
        ('MinMemory="2048" MaxCoresPerNode="8"', {"nodeFilter": {"maxCores": 8, "minMemory": "2Gi"}}),
        ('NodeGroups="A, Big Nodes" NodeGroupOp="union"', {"nodeGroups": ["A", "Big-Nodes"], "nodeGroupOp": "Union"}),
        ('OrderBy="memory,-Cores" ParentJobIds="8,99"', {"orderBy": ["Memory", "-Cores"], "dependsOn": ["second"]}),
        ('JobValidExitCodes="0,5..9,100..max"', {"validExitCodes": [0, "5..9", "100..2147483647"]}),
        ('JobValidExitCodes="min..3"', {"validExitCodes": ["-2147483648..3"]}),
        ('HoldUntil="7/16/2027 6:32:42 PM"', {"holdUntil": "2027-07-16T18:32:42Z"}),
        ('HoldUntil="16/07/2027 12:05 am"', {"holdUntil": "2027-07-16T00:05:00Z"}),
        ('HoldUntil="03.04.2027 10:00:00"', {"holdUntil": "2027-04-03T10:00:00Z"}),
        ('HoldUntil="1/1/0001 12:00:00 AM"', {}),
        ('JobTemplate="Short Jobs" Priority="Normal"', {"priority": "Normal", "template": "Short-Jobs"}),
    ],
)
def test_job_attributes(attributes, spec):
    assert settings_of(attributes) == spec


def test_names_may_be_missing_repeated_or_hold_spaces():
    tasks = tasks_of('DependsOn="my task, a"', 'Name="My Task"', 'Name="My Task"', 'Name="My-Task--2"', 'Name="a"')
    assert list(tasks) == ["task-1", "My-Task", "My-Task--3", "My-Task--2", "a"]
    assert tasks["task-1"] == {"dependsOn": ["My-Task", "My-Task--3", "a"]}


def test_names_in_other_scripts_stay_apart_and_no_task_waits_for_itself():
    tasks = tasks_of('Name="Größe 価"', 'Name="Größe 格"', 'Name="s"', 'Name="s" DependsOn="s"')
    assert tasks == {"Grou00dfe-u4fa1": {}, "Grou00dfe-u683c": {}, "s": {}, "s--2": {"dependsOn": ["s"]}}


def test_a_services_size_and_a_windows_variable_get_warnings():
    env = "<EnvironmentVariables><Variable Name='PATH' Value='%PATH%;x'/></EnvironmentVariables>"
    _, warnings = imported(f'<Job>{env}<Tasks><Task CommandLine="a" Type="Service" MinCores="4"/></Tasks></Job>')
    assert ("variable PATH" in warnings[0], "cannot have cores here" in warnings[1]) == (True, True)


def test_a_group_waits_for_all_of_its_parents_even_through_an_empty_one():
    links = '<Parent GroupId="1"><Child GroupId="2"/></Parent><Parent GroupId="2"><Child GroupId="3"/></Parent>'
    links = f'<Dependencies>{links}<Parent GroupId="4"><Child GroupId="3"/></Parent></Dependencies>'
    groups = {"last": 3, "a": 1, "b": 1, "c": 4}
    tasks = tasks_of(
        *(f'Name="{n}" GroupId="{g}"' for n, g in groups.items()), 'Type="NodePrep" GroupId="1"', more=links
    )
    assert tasks == {"last": {"dependsOn": ["a", "b", "c"]}, "a": {}, "b": {}, "c": {}, "task-5": {"type": "NodePrep"}}


@pytest.mark.parametrize(
    ("attributes", "of_job", "fields"),
    [
        ('IsParametric="true" StartValue="0" EndValue="90" IncrementValue="10"', "", {"sweep": "0-90:10"}),
        ('Type="Basic" StartValue="0" EndValue="0"', "", {}),
        (
            'Stdin="i" Stdout="o" Stderr="e" Runtime="5"',
            "",
            {"stdin": "i", "stdout": "o", "stderr": "e", "runTime": "5m"},
        ),
        ('MinCores="2" MaxCores="4"', 'SingleNode="true"', {"cores": {"min": 2, "max": 4}}),
        ("", 'UnitType="Node" EstimatedProcessMemory="100"', {"nodes": 1, "memory": "100Mi"}),
        ('FailJobOnFailure="true" IsRerunnable="false"', "", {"rerunnable": False, "failJobAfter": 1}),
        ('Type="service" MinCores="1" MaxCores="1" IsRerunnable="true"', "", {"type": "Service"}),
    ],
)
def test_task_attributes(attributes, of_job, fields):
    assert tasks_of(attributes, job=of_job) == {"task-1": fields}


@pytest.mark.parametrize(("encoding", "declared"), [("utf-16", "utf-16"), ("utf-16", "utf-8"), ("utf-8-sig", "utf-16")])
def test_a_lone_task_in_any_encoding_and_namespace(encoding, declared):
    variable = "<x:Variable><x:Name>A</x:Name><x:Value> é</x:Value></x:Variable>"
    xml = f'<?xml version="1.0" encoding="{declared}"?>\r\n<x:Task xmlns:x="urn:x" Name="7" commandline="a">'
    xml += f"<x:EnvironmentVariables>{variable}</x:EnvironmentVariables></x:Task>"
    document, warnings = imported(xml.encode(encoding))
    assert (document["metadata"]["name"], document["spec"]["tasks"][0]["env"], warnings) == ("job-7", {"A": " é"}, [])


def test_whatever_is_left_out_gets_a_warning_but_facts_of_a_run_do_not():
    terms = "<ExtendedTerms><Term><Name>desk</Name><Value>fx</Value></Term></ExtendedTerms>"
    tasks = r'<Tasks><Task CommandLine="true" WorkDirectory="C:\w" Odd="1" ExitCode="3"/></Tasks>'
    head = '<Job Id="3" NotifyOnStart="false" NotifyOnCompletion="true" ParentJobIds="99">'
    document, warnings = imported(f"{head}{terms}{tasks}<Extra a='1'/></Job>")
    assert document["metadata"] == {"name": "f", "labels": {"desk": "fx"}}
    for word, warning in zip(["<Extra>", "job 99", "Windows path", "Odd", "NotifyOnCompletion"], warnings, strict=True):
        assert word in warning


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("\n<Job>\n<Tasks></Job>", "f.xml:3:10: malformed XML: mismatched tag"),
        ("", "malformed XML"),
        ('<!DOCTYPE Job [<!ENTITY a "b">]><Job Name="&a;"/>', "has a DTD"),
        ("<!DOCTYPE Job><Job/>", "has a DTD"),
        pytest.param(" " * (2**24 + 1), "larger than 16 MiB", id="oversized"),
        (b'<Job Name="\xe9"/>', "not UTF-8 or UTF-16"),
        ("<NodeTemplate/>", "its root is <NodeTemplate>"),
        ("<Job/>", "spec.tasks is empty"),
        ('<Job HoldUntil="3/4/2027 1:00:00 PM"/>', "HoldUntil: .* is ambiguous"),
        ('<Job IsExclusive="maybe"/>', "neither true nor false"),
        ('<Job Name="a" NAME="b"/>', "given twice"),
        ('<Job><Tasks><Task Name="a"/></Tasks></Job>', r'task 1 \("a"\): there is no CommandLine'),
        ('<Job><Tasks><Task CommandLine="a" Depend="b"/></Tasks></Job>', "no task has that name"),
        ('<Job><Tasks><Task CommandLine="a" Name="a" DependsOn="a"/></Tasks></Job>', "cycle"),
        pytest.param(
            "<Job><Tasks>"
            + '<Task CommandLine="a" Name="a"/><Task CommandLine="a" Depend="a"/>' * 1001
            + "</Tasks></Job>",
            "more than 1,000,000 dependencies",
            id="dependencies",
        ),
    ],
)
def test_refusals(xml, message):
    with pytest.raises(UserError, match=message):
        imported(xml)


def test_a_job_template():
    items = [
        'PropertyName="ExpandedPriority" Default="1000" MinVal="0" MaxVal="2000"',
        'PropertyName="RuntimeSeconds" Default="3600" MinVal="1" MaxVal="28800"',
        'PropertyName="MaxCores" Default="1" MinVal="1" MaxVal="16"',
        'PropertyName="AutoCalculateMax" Default="True" ValueRange=""',
        'PropertyName="MaxNodes" Default="1" MinVal="1" MaxVal="4"',
        'PropertyName="UnitType" Default="Core" ValueRange="Core,Socket"',
        'PropertyName="IsExclusive" Default="False" ValueRange="False"',
        'PropertyName="Preemptable" Default="True" ValueRange="True,False"',
        'PropertyName="NodeGroups" Default="" ValueRange="big" RequiredValues="lab"',
        'PropertyName="Project" Default="" ValueRange=""',
    ]
    body = "".join(f"<TemplateItem {item}/>" for item in items)
    document, warnings = imported(f'<JobTemplate Name="Students" CreateTime="1/2/2010">{body}</JobTemplate>')
    assert document["spec"] == {
        "defaults": {"priority": "BelowNormal", "resources": {"unit": "Core"}, "runTime": "1h"}
        | {"exclusive": False, "preemptable": True, "nodeGroups": ["lab"]},
        "constraints": {
            "priority": {"max": "Normal"},
            "runTime": {"max": "8h"},
            "resources.max": {"max": 16},
            "resources.unit": {"allowed": ["Core", "Socket"]},
            "exclusive": {"allowed": [False]},
            "nodeGroups": {"required": ["lab"], "allowed": ["big", "lab"]},
        },
    }
    assert warnings == ['f.xml: item 5 ("MaxNodes"): this limit cannot be carried over, and is left out']


_text = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters="\t\r\n"), min_size=1).filter(
    str.strip
)
_names = st.lists(st.sampled_from(["a", "B-2", "c.d"]), min_size=1, unique=True)
_env = st.dictionaries(st.sampled_from(["A", "b_1"]), _text | st.just(""), min_size=1)
_codes = st.sampled_from([[0], [0, 3], ["1..5"]])
_sizes = st.sampled_from([{}, {"cores": {"min": 2, "max": 3}, "spread": True}, {"nodes": 1}, {"sockets": 2}])
_task_fields = st.fixed_dictionaries(
    {"command": _text},
    optional={"sweep": st.sampled_from(["0-0", "3-90:7"]), "runTime": st.sampled_from(["90s", "2d"]), "env": _env}
    | {"stdout": _text, "workDir": _text, "validExitCodes": _codes, "failJobAfter": st.integers(1, 9)}
    | dict.fromkeys(["exclusive", "rerunnable"], st.booleans()),
)
_job_fields = st.fixed_dictionaries(
    {},
    optional={
        "priority": st.integers(0, 4000),
        "runTime": st.sampled_from(["1s", "36h"]),
        "project": _text,
        "env": _env,
    }
    | {"template": st.just("short"), "retries": st.integers(0, 3), "validExitCodes": _codes, "workDir": _text}
    | {"resources": st.sampled_from([{"min": 2}, {"unit": "Node", "max": 9}, {"unit": "Socket"}])}
    | {"licenses": st.just({"x": 2, "y": "PerUnit"}), "nodeFilter": st.just({"minCores": 2, "maxMemory": "3Gi"})}
    | {"holdUntil": st.just("2027-03-04T05:06:07Z"), "dependsOn": st.just(["second", "first"])}
    | {"orderBy": st.just(["-Memory"]), "nodeGroupOp": st.just("Uniform")}
    | dict.fromkeys(["nodeGroups", "requestedNodes", "excludedNodes"], _names)
    | dict.fromkeys(
        ["exclusive", "runUntilCanceled", "preemptable", "failOnTaskFailure", "failDependentTasks"], st.booleans()
    ),
)


@settings(max_examples=60)
@given(_job_fields, st.lists(st.tuples(_task_fields, _sizes), min_size=1, max_size=3), st.none() | _env)
def test_export_then_import_gives_the_same_job(fields, some_tasks, labels):
    tasks = [
        {"name": f"t{n}", "dependsOn": [f"t{earlier}" for earlier in range(n)]} | own | size | AS_IMPORTED
        for n, (own, size) in enumerate(some_tasks)
    ]
    document = document_of(as_yaml(job("j", *tasks, labels=labels, shell=["bash", "-c"], **fields)))
    back, _ = imported(xml := write_xml(job_element(document, RUN)))
    assert (job_spec(back), back["metadata"]) == (job_spec(document), document["metadata"])
    assert (back["spec"].get("project"), export_warnings(document, xml, PARENTS.get, None)) == (
        fields.get("project"),
        [],
    )


NATIVE = document_of(
    job(
        "j",
        task("a", "run {{ vars.x }}", gpus=1, sweep={"values": ["p", "q"]}),
        task("b", ["ls", "a b"], cores=2, retries=2),
        vars={"x": 1},
        env={"KEPT": "\x01", "GONE": "1"},
        runTime="1500ms",
        holdUntil="2027-01-31 18:00",
        onChange="Rerun",
    )
)


def test_export_names_each_field_that_xml_cannot_say():
    xml = write_xml(job_element(NATIVE, RUN))
    root = element_of(xml)
    assert [root.text(name) for name in ("Version", "Id", "State", "Owner", "HoldUntil")] == [
        "3.000",
        "12",
        "Queued",
        "ada",
        "2027-01-31T17:00:00",
    ]
    assert b'xmlns="http://schemas.microsoft.com/HPCS2008R2/scheduler/"' in xml
    assert export_warnings(NATIVE, xml, PARENTS.get, RUN.timezone) == [
        "XML cannot express the job's vars, runTime, onChange",
        "XML cannot express the gpus, sweep, env, shell, stopSignal, templating of task a",
        "XML cannot express the command, retries, env, shell, spread, stopSignal of task b",
    ]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ('Priority="Normal"', 'Priority="Highest"', {"priority": "Highest"}),
        ('ExpandedPriority="2000"', 'ExpandedPriority="100"', {"priority": "Lowest+100"}),
        ("<Name>GONE", "<Name>NEW", {"env": {"KEPT": "\x01", "NEW": "1"}}),
        ('AutoCalculateMin="true"', 'AutoCalculateMin="false"', {"resources": {"min": 1}}),
        ('IsExclusive="true"', 'IsExclusive="false"', {"exclusive": False}),
        ('Owner="ada"', 'Owner="root"', {}),
        ("CommandLine=", "Other=", {}),
    ],
)
def test_a_filters_rewrite_changes_only_what_it_touched(old, new, changes):
    given = filter_file(NATIVE, RUN, {"default": JobTemplate("default", defaults={"exclusive": True})})
    assert old.encode() in given
    rewritten = read_xml_rewrite("f", io.BytesIO(given.replace(old.encode(), new.encode())), given, NATIVE, PARENTS.get)
    assert rewritten == NATIVE | {"spec": NATIVE["spec"] | changes}


def test_a_tasks_custom_properties_are_its_labels_and_come_back():
    terms = "<CustomProperties><Term><Name>desk</Name><Value>fx</Value></Term></CustomProperties>"
    xml = f'<Job><Tasks><Task Name="sum up" CommandLine="true">{terms}</Task></Tasks></Job>'
    submitted = job_document(element_of(xml), PARENTS.get, "f")
    assert submitted["spec"]["tasks"][0]["labels"] == {"desk": "fx", "hpcpack/name": "sum up"}
    back, warnings = imported(write_xml(job_element(submitted, RUN)))
    assert (back["spec"]["tasks"][0]["labels"], warnings) == ({"desk": "fx"}, [])
