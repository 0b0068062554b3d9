import shutil
import tempfile
from pathlib import Path

import pytest

from tests.soak.session import soak

pytestmark = pytest.mark.slow


def test_a_short_soak_is_clean():
    folder = Path(tempfile.mkdtemp(prefix="soak-"))  # other accounts cannot enter pytest's folders
    tally, _, problems = soak(folder, seed=1, kills=8)
    assert problems == [], f"{folder} is kept"
    assert tally["restores"] and tally["releases"] and tally["notices"] and tally["attempts: Succeeded"]
    shutil.rmtree(folder)
