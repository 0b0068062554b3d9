"""`status` and `prune` for an ordinary account, which cannot open the store."""

import json
import shutil

from tests.processes import test_users
from tests.processes.test_users import ONE, OTHER, SECRET, cli_as, put_as
from tests.support.manifests import job, task

pytestmark = test_users.pytestmark
workspace = test_users.workspace


def test_an_ordinary_user_sees_the_queue_the_held_removals_and_only_their_own_faults(workspace):
    (workspace.jobs / "sub").mkdir()
    put_as(workspace, ONE, job("theirs", task(command=SECRET), desiredState="Held"), f"sub/{SECRET}.yaml")
    put_as(workspace, ONE, job("broken", **{SECRET: 1}), f"{SECRET}.yaml")
    put_as(workspace, OTHER, job("mine", prority=1), "mine.yaml")
    workspace.serve(http="127.0.0.1:0")
    workspace.cli("sync")
    shutil.rmtree(workspace.jobs / "sub")
    workspace.cli("sync")

    printed = cli_as(workspace, OTHER, "status", "-o", "json")
    status = json.loads(printed)
    roots = workspace.json("status")
    assert (status["invalidFiles"], status["jobs"]["Queued"]) == (["mine.yaml"], 1)
    assert status["heldRemovals"] == roots["heldRemovals"]
    assert [node["metadata"] for node in status["nodes"]] == [node["metadata"] for node in roots["nodes"]]
    table = cli_as(workspace, OTHER, "status")
    assert "removal of theirs is held" in table and "/?token=" in table
    listed = cli_as(workspace, OTHER, "prune")
    assert "job 1 is canceled" in listed
    assert SECRET not in printed + table + listed
