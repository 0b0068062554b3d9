"""Validation of job templates and of the Cluster's policy."""

import pytest

from orchestrator.manifest.reading import read_manifests
from orchestrator.manifest.requests import check_command
from orchestrator.manifest.schema import load_schema
from orchestrator.manifest.together import check_together
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.targets import Target
from tests.support.manifests import cluster, document_of, job, job_template, read, task, text_of

LIMITED = job_template(constraints={"runTime": {"max": "1h"}})


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (cluster(submissionFilter={"command": "f", "timeout": "999ms"}), "use 1s to 120s"),
        (cluster(activationFilter={"command": "f", "timeout": "121s"}), "use 1s to 120s"),
        (job_template(submissionFilters=[{"command": "f", "timeout": "3m"}]), "use 1s to 120s"),
        (cluster(defaultHoldDuration="59s"), "use 1m to 1d"),
        (cluster(defaultHoldDuration="25h"), "use 1m to 1d"),
        (cluster(scheduling={"backfill": "eazy"}), '"Easy"'),
        (job(licenses={"solver": 0}), "PerUnit"),
        (job_template(defaults={"tasks": []}), "unknown field"),
        (job_template(constraints={"runtime": {"max": "1h"}}), '"runTime"'),
        (job_template(constraints={"runTime": {"max": 8}}), "has no unit"),
        (job_template(constraints={"project": {"max": 8}}), "unknown field"),
        (job_template(constraints={"priority": {"min": "Normal", "max": 5}}), "swap them"),
        (job_template(defaults={"runTime": "2h"}, constraints={"runTime": {"max": "1h"}}), "the default runTime is 2h"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(document, said):
    (diagnostic,) = read(document).diagnostics
    assert (diagnostic.severity, said in diagnostic.message + diagnostic.help) == ("error", True)


def test_the_ends_of_the_ranges_are_allowed():
    filters = {
        "submissionFilter": {"command": "f", "timeout": "1s"},
        "activationFilter": {"command": "f", "timeout": "2m"},
    }
    assert [read(cluster(defaultHoldDuration=hold, **filters)).diagnostics for hold in ("1m", "1d")] == [[], []]


@pytest.mark.parametrize(
    ("others", "found"),
    [
        ([LIMITED], [("error", "template-constraint")]),
        ([LIMITED, cluster(submissionFilter={"command": "f"})], [("warning", "template-constraint")]),
        ([job_template(pool="ghost"), cluster()], [("warning", "unknown-pool")]),
        ([job_template()], []),
        ([], [("warning", "unknown-template")]),
    ],
)
def test_a_job_is_checked_against_the_template_beside_it(others, found):
    documents = [job(template="Students", runTime="2h"), *others]
    files = [read_manifests(f"{number}.yaml", text_of(one).encode()) for number, one in enumerate(documents)]
    assert [(entry.severity, entry.code) for entry in check_together(files)] == found


def test_a_template_can_give_a_default_for_every_job_field_but_three():
    fields = dict(load_schema("Job")["properties"]["spec"]["properties"])
    del fields["tasks"], fields["template"], fields["extends"]
    defaults = load_schema("JobTemplate")["properties"]["spec"]["properties"]["defaults"]["properties"]
    assert list(defaults) == list(fields)
    assert [name for name in fields if defaults[name] is not fields[name]] == []


@pytest.mark.parametrize(
    "command",
    [
        commands.Submit([commands.SubmittedManifest(job("j", task(cores=-1)), "/")]),
        commands.Submit([commands.SubmittedManifest(job(), "relative")]),
        commands.RunJobs([commands.SubmittedManifest(job() | {"metadata": {}}, "/")]),
        commands.RunJobs([commands.SubmittedManifest({"other": "tool"}, "/")]),
        commands.Modify(Target("j"), {"owner": "root"}),
        commands.Modify(Target("j"), {"priority": "9999"}),
        commands.Modify(Target("j"), tasks=[{"name": "x"}]),
        commands.Hold(Target("j"), "soon"),
    ],
    ids=lambda command: type(command).__name__,
)
def test_the_controller_checks_what_a_user_writes_to_its_socket(command):
    with pytest.raises(UserError):
        check_command(command, lambda _: (document_of(job()), False))
