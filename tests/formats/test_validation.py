import copy
import json

import jsonschema
import pytest
import referencing
import yaml

from orchestrator.manifest.reading import read_manifests
from orchestrator.manifest.schema import kinds, load_schema
from orchestrator.manifest.together import check_together
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.specs import job_spec
from orchestrator.model.values import parse_duration
from tests.support.manifests import cluster, document_of, job, job_template, job_text, read, task, text_of
from tests.support.workspace import PROJECT

SCHEMAS = {path.name: json.loads(path.read_text()) for path in PROJECT.glob("schemas/*.json")}


@pytest.mark.parametrize(
    ("document", "code", "said"),
    [
        (job("j", {"name": "t", "comand": "x"}), "unknown-field", 'did you mean "command"?'),
        (job("j", {"name": "t", "Command": "x"}), "unknown-field", 'did you mean "command"?'),
        (job("j", {"name": "t"}), "missing-field", 'spec.tasks[0] has no "command"'),
        (job() | {"kind": "Jobs"}, "unknown-kind", 'did you mean "Job"?'),
        (job() | {"apiVersion": "orchestrator/v2"}, "invalid-value", "orchestrator/v1"),
        (job() | {"apiVersion": None}, "missing-field", "apiVersion: orchestrator/v1"),
        (job() | {"spec": {"tasks": []}}, "invalid-value", "is empty"),
        (job() | {"spec": {"tasks": {"name": "t"}}}, "wrong-type", "must be a list"),
        (job("123"), "invalid-value", "all digits"),
        (job("my job"), "invalid-value", "my-job"),
        (job("ends\n"), "invalid-value", "cannot be a name"),
        (job("x" * 129), "invalid-value", "128"),
        (job(priority=4001), "invalid-value", "out of range"),
        (job(runTime=90), "invalid-value", "write 90s"),
        (job(desiredState="Paused"), "invalid-value", "Held"),
        (job(env={"A-B": "x"}), "invalid-value", "cannot be a variable name"),
        (job(env={"A": ["x"]}), "wrong-type", "must be text"),
        (job("j", task(cores=0)), "invalid-value", "at least 1"),
        (job("j", task(cores=1.5)), "wrong-type", "a whole number"),
        (job("j", task(cores={"min": 4, "max": 2})), "invalid-value", "more than"),
        (job("j", task(memory=4)), "invalid-value", "4Gi"),
        (job("j", task(rerunnable="maybe")), "wrong-type", "true or false"),
        (job("j", task(command=["echo", None])), "wrong-type", "is empty"),
        (job("j", task(type="ParametricSweep")), "missing-field", "needs a sweep"),
        (job("j", task(type="Basic", sweep="1-2")), "invalid-value", "cannot have a sweep"),
        (job("j", task(sweep=["a"])), "wrong-type", "values"),
        (job("j", task(sweep={"start": 1})), "invalid-value", "both start and end"),
        (job("j", task(sweep={"start": 5, "end": 1})), "invalid-value", "backwards"),
        (job("j", task(sweep={"values": ["a", "b", "a"]})), "duplicate-item", '"a"'),
        (job("j", task(sweep={"values": [{"a": 1, "b": 2}, {"b": 2, "a": 1}]})), "duplicate-item", "twice"),
        (job("j", task(sweep={"matrix": {"x": [1, 1]}})), "duplicate-item", "twice"),
        (job("j", task(stdin="f", stdout="./f")), "invalid-value", "would empty"),
        (job("j", task(), task()), "duplicate-task", 'two tasks are named "t"'),
        (job("j", task("align"), task(dependsOn="alig")), "unknown-task", 'did you mean "align"?'),
        (job("j", task("a", dependsOn="b"), task("b", dependsOn=["a"])), "dependency-cycle", "a -> b -> a"),
        (job("j", task("a"), task("b"), env={"X": "{{ nope }}"}), "placeholder", 'unknown name "nope"'),
        (cluster(pruneDelay=5), "invalid-value", "5s"),
    ],
)
def test_each_mistake_is_reported_once_with_a_remedy(document, code, said):
    file = read(document)
    (problem,) = file.diagnostics
    assert (problem.severity, problem.code, file.manifests) == ("error", code, [])
    assert problem.help
    assert said in f"{problem.message} {problem.help}"


def test_every_problem_is_reported_in_file_order():
    text = job_text(
        """
        tasks:
          - name: a
            command: echo {{ nope }}
            dependsOn: [ghost]
            retries: many
          - name: b
            comand: echo
        priority: Urgent
        """
    )
    assert [(problem.line, problem.column, problem.code) for problem in read(text).diagnostics] == [
        (7, 16, "placeholder"),
        (8, 19, "unknown-task"),
        (9, 16, "wrong-type"),
        (11, 7, "unknown-field"),
        (12, 13, "invalid-value"),
    ]


def _paths(value, path=()):
    yield path
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _paths(entry, (*path, key))


def test_a_value_of_any_shape_anywhere_is_usable_or_gets_an_error():
    first = task(
        "a", ["x"], sweep={"matrix": {"m": [1]}}, cores={"min": 1}, env={"A": "b"}, validExitCodes=[0], stdout="*"
    )
    second = task(
        "b", "x {{ vars.v }}", dependsOn=["a"], sweep={"values": [1]}, shell=["sh"], memory="1G", runTime="1s"
    )
    whole = job("j", first, second, labels={"a": "b"}, vars={"v": 1}, env={"B": "c"}, dependsOn=["k"], runTime="1h")
    for *parents, last in list(_paths(whole))[1:]:
        for shape in (None, "", "x", -1, [], [[]], [None], {}, {"x": {}}):
            holder = changed = copy.deepcopy(whole)
            for step in parents:
                holder = holder[step]
            holder[last] = shape
            file = read(changed)
            assert job_spec(file.manifests[0].document).tasks if file.manifests else file.diagnostics


def together(**files):
    found = check_together([read_manifests(f"{name}.yaml", text_of(*held).encode()) for name, held in files.items()])
    return [(problem.file, problem.severity, problem.code, problem.message) for problem in found]


def test_two_files_with_one_object_are_both_named():
    message = 'Job "j" is defined in both a.yaml:1 and b.yaml:1'
    assert together(a=[job()], b=[job()]) == [("b.yaml", "error", "duplicate-object", message)]


def test_there_is_at_most_one_cluster():
    (problem,) = together(a=[cluster(), cluster() | {"metadata": {"name": "other"}}])
    assert problem[2] == "duplicate-object"


def test_a_parent_that_is_not_given_is_a_warning_and_a_cycle_an_error():
    assert [problem[1:3] for problem in together(a=[job(dependsOn="k")])] == [("warning", "unknown-job")]
    cycle = together(a=[job("a", dependsOn="b")], b=[job("b", dependsOn="a")])
    assert [problem[1:3] for problem in cycle] == [("error", "dependency-cycle")]


def test_the_schemas_serve_an_editor_without_a_network():
    for schema in SCHEMAS.values():
        jsonschema.Draft7Validator.check_schema(schema)
    resources = [(name, referencing.Resource.from_contents(schema)) for name, schema in SCHEMAS.items()]
    validator = jsonschema.Draft7Validator(
        SCHEMAS["manifest.json"], registry=referencing.Registry().with_resources(resources)
    )
    documents = [one for path in PROJECT.glob("examples/*/*.yaml") for one in yaml.safe_load_all(path.read_text())]
    assert {document["kind"] for document in documents} == set(kinds())
    assert all(validator.is_valid(document) for document in documents)
    assert not validator.is_valid(job("j", {"name": "t", "comand": "x"}))
    # A template's defaults refer to the job's schema, which refers to its own definitions.
    assert validator.is_valid(job_template(defaults={"priority": 10, "env": {"A": "1"}, "vars": {"a": ["b"]}}))
    for defaults in ({"priority": 5000}, {"env": {"A": ["1"]}}, {"dependsOn": {"job": "1"}}, {"tasks": []}):
        assert not validator.is_valid(job_template(defaults=defaults))


def _defaults(schema):
    assert all(field.get("description") for field in schema["properties"].values())
    return {name: field["default"] for name, field in schema["properties"].items() if "default" in field}


def test_the_defaults_that_editors_show_are_the_real_ones():
    schema = load_schema("Job")
    task_defaults = _defaults(schema["definitions"]["task"])
    assert job_spec(document_of(job())).tasks[0].endpoint_retry_period == parse_duration(
        task_defaults.pop("endpointRetryPeriod")
    )
    spelled_out = job("j", task(**task_defaults), **_defaults(schema["properties"]["spec"]))
    plain, full = (job_spec(document_of(document)) for document in (job(), spelled_out))
    assert repr(full).replace(full.tasks[0].command_hash, plain.tasks[0].command_hash) == repr(plain)
    settings = _defaults(load_schema("Cluster")["properties"]["spec"])
    assert cluster_spec(document_of(cluster(**settings))) == cluster_spec(document_of(cluster()))
