"""A task's own nodeGroups in validation and in HPC Pack's XML."""

import io

import pytest

from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.importing import job_document
from orchestrator.hpcpack.losses import export_warnings
from orchestrator.hpcpack.xml_files import read_xml, write_xml
from tests.support.manifests import document_of, job, read, task


def no_job(reference):
    return None


@pytest.mark.parametrize(("groups", "is_lost"), [(["gpu"], False), (["gpu", "big"], True)])
def test_xml_holds_one_group_for_a_task(groups, is_lost):
    document = document_of(job("j", task(nodeGroups=groups)))
    xml = write_xml(job_element(document, Run(1, "Queued", "ada", None, no_job)))
    assert b'RequestedNodeGroup="gpu"' in xml
    assert job_document(read_xml("j.xml", io.BytesIO(xml)), no_job, "j")["spec"]["tasks"][0]["nodeGroups"] == ["gpu"]
    assert ("nodeGroups" in "".join(export_warnings(document, xml, no_job, None))) == is_lost


def test_a_task_for_each_node_cannot_choose_among_them():
    file = read(job("j", task(), task("prep", type="NodePrep", nodeGroups="gpu")))
    assert [one.message for one in file.diagnostics] == ["a NodePrep task cannot have nodeGroups"]
