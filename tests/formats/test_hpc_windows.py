"""HPC Pack's jobs, kept on Windows."""

import io
import xml.etree.ElementTree as ElementTree

import pytest

from orchestrator.hpcpack import submitting
from orchestrator.hpcpack.arguments import windows_command_line
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.importing import job_document
from orchestrator.hpcpack.losses import export_warnings
from orchestrator.hpcpack.xml_files import read_xml, write_xml
from orchestrator.model.spec.specs import job_spec
from orchestrator.model.spec.systems import CMD, System
from tests.support.manifests import cluster, read
from tests.support.workspace import PROJECT

SAMPLES = sorted((PROJECT.parent / "shared/data/hpcpack").glob("*.xml"))
JOB = rb"""<Job Name="j"><EnvironmentVariables><Variable><Name>DATA</Name><Value>D:\data</Value></Variable>
</EnvironmentVariables><Tasks>
<Task Name="a" CommandLine="a.exe %DATA% &amp; b" WorkDirectory="\\files\work" StdOutFilePath="out\a.txt" />
<Task Name="b" CommandLine="hostname" />
</Tasks></Job>"""


def imported(xml):
    element = read_xml("job.xml", io.BytesIO(xml))
    return job_document(element, lambda _: None, "job", system=System.WINDOWS), element.warnings


@pytest.mark.parametrize("sample", SAMPLES or [pytest.param(None, marks=pytest.mark.skip("the samples are absent"))])
def test_microsofts_samples_are_valid_with_their_commands_as_they_are(sample):
    document, warnings = imported(sample.read_bytes())
    commands = [one.get("CommandLine") for one in ElementTree.parse(sample).iter() if one.get("CommandLine")]
    assert [task["command"] for task in document["spec"]["tasks"]] == commands
    assert (warnings, read(document).diagnostics) == ([], [])


def test_commands_and_paths_are_kept_and_can_be_exported_again():
    document, warnings = imported(JOB)
    first, second = (task.program for task in job_spec(document).tasks)
    assert (first.os, first.shell, first.stop_signal, first.command) == ("Windows", CMD, "SIGTERM", "a.exe %DATA% & b")
    assert (first.paths, second.paths) == ({"workDir": r"\\files\work", "stdout": r"out\a.txt"}, {"workDir": "~/"})
    xml = write_xml(job_element(document, Run(1, "Queued", "ada", None, lambda _: None)))
    assert (warnings, export_warnings(document, xml, lambda _: None, None), b"~/" in xml) == ([], [], False)


@pytest.mark.parametrize(("settings", "system"), [({}, "Linux"), ({"hpcPackOs": "windows"}, "Windows")])
def test_the_cluster_chooses_the_system_for_the_commands_and_the_rest_api(rig, settings, system):
    rig.put(cluster(**settings))
    element = read_xml("job.xml", io.BytesIO(JOB))
    (job_id,) = rig.command(submitting.new_job(rig.store, element, "/jobs", True, element)).job_ids
    (added := Element("Task")).put("CommandLine", "more")
    rig.command(submitting.added_task(rig.store, rig.store.record(job_id), added))
    assert [task.program.os for task in job_spec(rig.store.versions(job_id).effective).tasks] == [system] * 3


def test_words_are_joined_for_cmd():
    assert windows_command_line([r"C:\a b\c.exe", r"D:\in", "%X%", ">", "*"]) == r'"C:\a b\c.exe" D:\in %X% > *'
