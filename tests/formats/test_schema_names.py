"""Editors check a name by the schemas' patterns, and the command by its own rule. The two must agree."""

import json
import re
import string

import pytest

from orchestrator.manifest.schema import schema_files
from orchestrator.model.errors import UserError
from orchestrator.model.values import check_name, check_task_name

CHECKS = {"name": check_name, "task-name": check_task_name}
CHARACTERS = [*string.printable.strip(), " ", "é", "\N{ARABIC-INDIC DIGIT ONE}"]
NAMES = ["", "2027", *(name for one in CHARACTERS for name in (one, f"{one}a", f"a{one}", f"1{one}"))]


def name_rules(schema):
    """Yields every part of a schema that has a pattern for a name."""
    if isinstance(schema, dict):
        if "pattern" in schema and schema.get("format") in CHECKS:
            yield schema
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from name_rules(part)


def is_accepted(rule, name):
    try:
        CHECKS[rule["format"]](name)
    except UserError:
        return False
    return True


@pytest.mark.parametrize("file", ["job", "jobtemplate", "node", "nodetemplate", "cluster"])
def test_the_schemas_allow_the_same_names_as_the_command(file):
    rules = list(name_rules(json.loads(schema_files()[f"{file}.json"])))
    assert any("maxLength" in rule for rule in rules)
    for rule in rules:
        for name in NAMES:
            assert bool(re.search(rule["pattern"], name)) == is_accepted(rule, name), name
        if longest := rule.get("maxLength"):
            assert is_accepted(rule, "a" * longest)
            assert not is_accepted(rule, "a" * (longest + 1))
