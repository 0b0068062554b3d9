"""The versions by which processes are told apart."""

import tomllib

import pytest

from orchestrator.model import versions
from tests.support.workspace import PROJECT


def test_the_number_is_the_packages():
    assert tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"] == versions.NUMBER


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [("1.0+a", "1.0+a", False), ("1.0+a", "1.0+b", True), ("1.0", "1.0+b", False), ("1.1", "1.0+b", True)],
)
def test_a_build_counts_only_if_both_have_one(one, other, differ):
    assert versions.differ(one, other) == versions.differ(other, one) == differ
