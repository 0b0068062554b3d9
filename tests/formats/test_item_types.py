"""The types that ORCHESTRATOR_ITEM_JSON gives to the values of a manifest's items."""

import io

import pytest

from orchestrator.manifest.fragments import read_added_tasks, validated
from orchestrator.model.spec.item_types import ITEM_TYPES, as_written, item_json
from orchestrator.model.spec.specs import job_spec
from orchestrator.views.formats import as_yaml
from tests.support.manifests import document_of, job, job_text, task

# As written in a manifest, and as JSON.
VALUES = {
    **{same: same for same in ("0", "-4", "1.10", "1e3", "2.5E-3", "123456789012345678901234567890", "false", "null")},
    ".5": "0.5",
    "-.5": "-0.5",
    "1.": "1.0",
    "True": "true",
    "~": "null",
    "": "null",
    **{text: f'"{text}"' for text in ("007", "01.5", "+4", "0x1F", "1_000", "no", "18:00", ".inf", "-x", ".", "e3")},
    **{f"'{text}'": f'"{text}"' for text in ("12", "1e3", "false", "null", "")},
}


def swept(sweep, **sheets):
    return document_of(job_text(f"tasks: [{{name: t, command: c, sweep: {sweep}}}]"), **sheets)


def items_as_json(document):
    spec = job_spec(document).tasks[0]
    items = map(spec.sweep.item_at, range(spec.sweep.size))
    return [item_json(item, spec.item_types.mask_of(item) if spec.item_types else "") for item in items]


@pytest.mark.parametrize(
    "carried",
    [lambda document: document, validated, lambda document: document_of(as_yaml(as_written(document)))],
    ids=["from a file", "in a request", "exported"],
)
def test_each_value_has_the_type_that_it_was_written_with(carried):
    items = ", ".join(f"{{z: {text} , a: {number}}}" for number, text in enumerate(VALUES))
    expected = [f'{{"z":{value},"a":{number}}}' for number, value in enumerate(VALUES.values())]
    assert items_as_json(carried(swept(f"{{values: [{items}]}}"))) == expected


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("{values: [1, '2', x]}", ["1", '"2"', '"x"']),
        ("{values: [{b: [1, '1', {}], a: {y: '2', x: 2}}]}", ['{"b":[1,"1",{}],"a":{"y":"2","x":2}}']),
        ("{matrix: {z: [1, '2'], a: [['3', true]]}}", ['{"z":1,"a":["3",true]}', '{"z":"2","a":["3",true]}']),
        ("{file: s.csv}", ['{"n":"1","on":"false"}']),
        ("4-5", ["4", "5"]),
    ],
)
def test_each_form_of_sweep(sweep, expected):
    assert items_as_json(validated(swept(sweep, s_csv="n,on\n1,false\n"))) == expected


def test_an_added_task_keeps_its_types():
    text = b"{name: more, command: c, sweep: {values: [1, '2']}}"
    added = read_added_tasks("more.yaml", io.BytesIO(text), document_of(job()))
    assert items_as_json(job("j", *added)) == ["1", '"2"']


def test_types_change_neither_the_items_nor_the_command_hash():
    plain = job_spec(swept("{values: [1, false]}")).tasks[0]
    quoted = job_spec(swept("{values: ['1', 'false']}")).tasks[0]
    assert (plain.sweep, plain.command_hash) == (quoted.sweep, quoted.command_hash)


@pytest.mark.parametrize("masks", [7, {"values": "1"}, {"values": [None, "11111"]}, {"matrix": {"a": 1}}])
def test_the_masks_of_a_request_are_worked_out_again(masks):
    document = validated(job("j", task(sweep={"values": ["x"]}) | {ITEM_TYPES: masks}))
    assert document["spec"]["tasks"] == [task(sweep={"values": ["x"]})]
