"""The quick check of a document must never accept what `jsonschema` refuses."""

from random import Random

import pytest

from orchestrator.cli.loading import load
from orchestrator.manifest.quick_check import QuickCheck
from orchestrator.manifest.schema import kinds, load_schema, types_of, validator
from tests.formats.test_fuzzing import PLAUSIBLE, ROUNDS
from tests.support.manifests import document_of, job
from tests.support.workspace import PROJECT

SCALARS = [*PLAUSIBLE, "", "a", "A b", "1a", "x-a", "a" * 300, -5, 0, 1, 2, 101, 5000, 10**12, 1.0, True, False, None]


def schemas_within(schema, seen):
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        for part in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
            yield from schemas_within(part, seen)


def nearly_valid(random, schema, depth=0):
    kind = random.choice(types_of(schema) or ["string"])
    if random.random() < 0.1 or depth > 3:
        return random.choice([*SCALARS, [], {}, [""], {"": "a"}])
    if kind == "array":
        return [nearly_valid(random, schema.get("items", {}), depth + 1) for _ in range(random.randrange(3))]
    if kind == "object":
        fields = schema.get("properties", {})
        others = schema.get("additionalProperties") or {}
        required = schema.get("required", []) if random.random() < 0.8 else []
        names = [*required, *random.choices([*fields, "a", "1 a", "x-a"], k=random.randrange(3))]
        return {name: nearly_valid(random, fields.get(name, others), depth + 1) for name in names}
    bounds = [schema[name] + step for name in ("minimum", "maximum") if name in schema for step in (-1, 0, 1)]
    return random.choice([*SCALARS, *(schema.get("enum", []) + schema.get("examples", []) + bounds) * 4])


@pytest.mark.parametrize("kind", kinds())
def test_it_accepts_nothing_that_jsonschema_refuses_in_any_part_of_a_schema(kind):
    whole = validator(kind)
    random = Random(kind)
    verdicts = set()
    for schema in schemas_within(load_schema(kind), set()):
        quick = QuickCheck(schema, whole.quick._formats)
        thorough = whole.thorough.evolve(schema=schema)
        for _ in range(ROUNDS // 3):
            value = nearly_valid(random, schema)
            verdicts.add(is_accepted := quick.accepts(value))
            assert not is_accepted or thorough.is_valid(value), (value, schema.get("description"))
    assert verdicts == {True, False}


def test_it_accepts_the_examples_so_that_valid_manifests_are_quick(tmp_path):
    manifests = [one for file in load([str(PROJECT / "examples/quickstart")], tmp_path).files for one in file.manifests]
    documents = [document_of(job()), *(manifest.document for manifest in manifests)]
    assert len(documents) > 1
    assert all(validator(document["kind"]).quick.accepts(document) for document in documents)


def test_a_keyword_that_it_does_not_know_leaves_the_value_to_jsonschema():
    assert QuickCheck({"type": "integer"}, {}).accepts(3)
    assert not QuickCheck({"type": "integer", "multipleOf": 2}, {}).accepts(3)
