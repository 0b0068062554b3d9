import random

import pytest

from tests.soak.session import soak

pytestmark = pytest.mark.slow


def test_a_short_soak_is_clean(workspace):
    tally, problems = soak(workspace, random.Random(1), kills=8, seconds=200)
    assert problems == []
    assert tally["releases"] and tally["attempts: Succeeded"]
