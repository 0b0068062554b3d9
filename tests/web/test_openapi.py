"""The API's description, and the real server against it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.web.openapi import description
from orchestrator.web.operations import OPERATIONS
from tests.support.images import png
from tests.support.manifests import job, job_template, task, template
from tests.support.workspace import PROJECT


def test_the_manual_and_the_description_name_the_same_routes_and_keys():
    page = (PROJECT / "docs/reference/api.md").read_text()
    rows = [row for row in page.splitlines() if row.startswith("| `")]
    for path, operation in OPERATIONS.items():
        written = re.sub(r"{(\w+)}", lambda match: match[1].upper(), path).replace("REVISION", "N")
        (row,) = (row for row in rows if f"`{written}`" in row.split("|")[1])
        assert [name for name in operation.parameters if not re.search(rf"`{name}[`=]", row)] == [], path
    described = description()
    commands = described["paths"]["/api/v1/commands"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    for name in commands["discriminator"]["mapping"]:
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        keys = described["components"]["schemas"][name]["properties"].keys() - {"type"}
        assert [key for key in keys if f"`{key}`" not in row] == [], name


SETTINGS = """
[parameters]
"path.job" = "j"
"path.task" = "t"
"query.wait" = 0

# No schema can tell all that is malformed, such as a duration that does not parse.
[checks.positive_data_acceptance]
expected-statuses = [200, 400, 404, 409]

# A query may also have empty values, words in any letter case, and lists with commas.
[[operations]]
include-method = "GET"
checks.negative_data_rejection.enabled = false

# Every path answers GET, if only with a NotFound.
[[operations]]
include-method = "POST"
checks.allow_header_conformance.enabled = false
checks.unsupported_method.enabled = false
"""


@pytest.mark.slow
def test_the_server_keeps_to_its_description(site):
    pytest.importorskip("schemathesis")
    workspace = site.workspace
    (workspace.jobs / "source").write_bytes(png())
    workspace.put(job("j", task(sweep="1-3", command="cp source *.png; echo a; test * != 2", outputs=["*.png"])))
    workspace.put(job("held", desiredState="Held"), template(), job_template())
    workspace.put(job("broken", colour="red"))
    workspace.cli("token", "create", "listed")
    workspace.reaches("Failed")
    (workspace.path / "schemathesis.toml").write_text(SETTINGS)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{site.base}/api/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {site.token}", "--phases", "coverage,fuzzing"]
    command += ["--seed", "1", "--max-examples", "15", "--generation-database", "none"]
    command += ["--suppress-health-check", "all"]  # they go by the clock
    done = subprocess.run(command, cwd=workspace.path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(OPERATIONS) + 1}" in done.stdout  # with the commands
    assert "InternalError" not in workspace.log
