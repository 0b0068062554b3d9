"""How requests that are expressions are read, checked and exported."""

import pytest

from orchestrator.hpcpack.exporting import Run, job_element
from orchestrator.hpcpack.losses import export_warnings
from orchestrator.hpcpack.xml_files import write_xml
from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.placeholders.requests import CompiledRequest
from tests.support.manifests import document_of, job, read, task

ROWS = {"values": [{"n": 2}, {"n": 3}]}


def findings(*tasks, **spec):
    return [(found.severity, found.message) for found in read(job("j", *tasks, **spec)).diagnostics]


@pytest.mark.parametrize(
    ("field", "text", "name", "value"),
    [
        ("memory", "{{ item.n * attempt }}Gi", "memory", 6 * 2**30),
        ("memory", "{{ item.n / 60 }}KB", "memory", 33),
        ("memory", "{{ [item.n * 2 ** attempt, 10] | min }}Ki", "memory", 10240),
        ("cores", "{{ item.n * 4 / 2 }}", "amount", 4),
        ("gpus", " {{ item.n - 2 }} ", "gpus", 0),
        ("runTime", "{{ item.n }}h{{ attempt }}m", "run_time", 7380),
    ],
)
def test_an_items_text_counts_as_a_number(field, text, name, value):
    (spec,) = job_spec(document_of(job("j", task(sweep=ROWS, templating=False, **{field: text})))).tasks
    assert getattr(CompiledRequest(spec).render(1, {"n": "2"}, attempt=3), name) == value


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cores": "two"}, 'must be a whole number or a mapping, not "two"'),
        ({"cores": "{{ node.name }}"}, 'cores cannot depend on "node"'),
        ({"cores": "{{ item }}"}, "this task has no sweep"),
        ({"cores": "{{ chunk.first }}", "sweep": "1-2"}, "not cut into chunks"),
        ({"cores": "{{ 1 | raw }}"}, "raw has no meaning in cores"),
        ({"gpus": "{{ 1 "}, "is not closed"),
        ({"gpus": "{{ vars.typo if index > 500 else 1 }}"}, 'unknown name "vars.typo"'),
        ({"gpus": "{{ -index }}", "sweep": "1-9"}, "-1 is less than 0"),
        ({"memory": "{{ item.n }}", "sweep": ROWS}, "size 2 has no unit"),
        ({"memory": "{{ item.gb }}Gi", "sweep": ROWS}, 'unknown name "item.gb"'),
        ({"memory": "{{ 10 ** 90 }}Gi"}, "is too long"),
        ({"runTime": "{{ index }}"}, "duration 1 has no unit"),
        ({"runTime": "{{ index }}s", "type": "NodeRelease"}, "of a NodeRelease task cannot be an expression"),
        ({"cores": "{{ 5 * index }}"}, "needs 5 cores, but resources.max is 4"),
    ],
)
def test_a_request_that_cannot_work_for_any_item_is_an_error(fields, message):
    ((severity, found),) = findings(task("other"), task(**fields), resources={"max": 4})
    assert severity == "error"
    assert message in found


def test_a_fault_of_some_items_is_a_warning():
    assert findings(task(sweep={"values": [1, "NA", 2, ""]}, cores="{{ item }}")) == [
        ("warning", 'the item NA and at least 1 more will fail: cores: "NA" is not a whole number')
    ]


def test_a_jobs_own_run_time_cannot_be_an_expression():
    assert [severity for severity, _ in findings(task(), runTime="{{ 1 }}h")] == ["error"]


@pytest.mark.parametrize(
    ("fields", "expected"), [({"runTime": "{{ index }}h"}, True), ({"cores": "{{ index }}"}, False)]
)
def test_only_a_run_time_needs_a_current_runner(fields, expected):
    assert needs_current_runner(job_spec(document_of(job("j", task(**fields))))) is expected


def test_export_leaves_expressions_out_and_says_so():
    work = task(sweep="1-3", cores="{{ index }}", gpus="{{ index }}", memory="{{ index }}Gi", runTime="{{ index }}h")
    document = document_of(job("j", work))
    xml = write_xml(job_element(document, Run(1, "Queued", "ada", None, lambda _: None)))
    assert b"{{" not in xml
    assert export_warnings(document, xml, lambda _: None, None) == [
        "XML cannot express the cores, gpus, memory, runTime, shell, stopSignal of task t"
    ]
