"""The typed answers: their schemas, and the JSON that they become."""

import importlib
import json
import pkgutil

import msgspec
import yaml
from jsonschema import Draft202012Validator

from orchestrator import views
from orchestrator.model.targets import Target
from orchestrator.views.answers import Answer, Listing
from orchestrator.views.details import job_details
from orchestrator.views.formats import as_yaml
from orchestrator.views.jobs import JobView, find_job, job_summary, job_view
from orchestrator.views.nodes import node_views
from orchestrator.views.report import GROUPINGS, report_view
from orchestrator.views.status import status_view
from orchestrator.views.subtasks import subtask_views
from orchestrator.views.tasks import select_tasks
from orchestrator.views.templates import template_views
from tests.support.manifests import job, job_template, node, task, template


def backwards(document):
    return dict(reversed(document.items()))


def test_every_answer_has_a_schema():
    modules = [importlib.import_module(f"{views.__name__}.{one.name}") for one in pkgutil.iter_modules(views.__path__)]
    classes = {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}
    answers = [kind for kind in classes if issubclass(kind, Answer) and not issubclass(kind, Listing)]
    _, components = msgspec.json.schema_components([*answers, Listing[JobView]])
    assert {kind.__name__ for kind in answers} <= components.keys()
    assert "progressMessage" in components["JobStatus"]["required"]
    assert "overrides" not in components["JobStatus"]["required"]


def test_answers_match_their_schemas(rig, tmp_path):
    rig.put(node("desk", template="desks"), template(), job_template())
    rig.put(job("j", task(sweep="1-3")))
    rig.fail("j/t/1")
    store = rig.store
    record = find_job(store, "j")
    answers = [
        job_view(store, record),
        job_summary(store, record),
        job_details(store, Target("j", "t", 1)),
        status_view(store, tmp_path, None),
        *subtask_views(store, select_tasks(store, record)[0]),
        *template_views(store),
        *(report_view(store, 3600, by, rig.now.wall) for by in GROUPINGS),
    ]
    for answer in answers:
        Draft202012Validator(msgspec.json.schema(type(answer))).validate(answer.as_data())


def test_a_manifests_keys_keep_their_authors_order(rig, tmp_path):
    rig.put(backwards(job()), backwards(node("desk", cores=1)), backwards(job_template()))
    store = rig.store
    keys = ["spec", "metadata", "kind", "apiVersion", "status"]
    assert list(job_view(store, find_job(store, "j")).as_data()) == keys
    details = ["tasks", "failures", "attempts", "events", "removedTasks", "usage", "requestFailures"]
    assert list(job_details(store, Target("j")).as_data()) == [*keys, *details]
    assert list(Listing(template_views(store)).as_data()["items"][-1]) == keys
    assert list(Listing(node_views(store, True)).as_data()["items"][0]) == keys
    assert list(status_view(store, tmp_path, None).as_data()["nodes"][0]) == keys


def test_a_summary_has_no_spec_and_no_overrides(rig):
    rig.put(job())
    summary = job_summary(rig.store, find_job(rig.store, "j")).as_data()
    assert list(summary) == ["apiVersion", "kind", "metadata", "status"]
    assert "overrides" not in summary["status"]


def test_an_explanation_straight_from_the_core_can_be_printed_as_yaml(rig):
    rig.put(job(desiredState="Held"))
    assert yaml.safe_load(as_yaml(rig.explain())) == json.loads(json.dumps(rig.explain()))
