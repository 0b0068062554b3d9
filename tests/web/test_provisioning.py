"""What the dashboard and the API show of a deployer that fails, to an administrator and to anyone else."""

import os

import pytest

from tests.support.manifests import job, template
from tests.support.workspace import until

pytestmark = pytest.mark.slow

SECRET = "s3cr3t"


@pytest.mark.skipif(os.geteuid() != 0, reason="a controller that is not root has no other users")
def test_everyone_sees_the_failure_and_only_administrators_see_the_options_that_it_quotes(workspace, site):
    provision = {"deployer": "SLURMCluster", "options": {"cores": 8, "memory": "1GiB", "password": SECRET}, "max": 3}
    provision["options"] |= dict.fromkeys(("shared_temp_directory", "log_directory"), str(workspace.path))
    workspace.put(template("burst", groups="hpc", provision=provision), job("j", nodeGroups="hpc", owner="daemon"))
    until(lambda: "ProvisioningFailed" in workspace.log, "the failure")
    paths = ["/nodes", "/jobs/1", "/api/v1/templates", "/api/v1/jobs/j/explain"]
    for token, sees_options in ((site.token, True), (site.token_of("daemon"), False)):
        for path in paths:
            text = site.request(path, token=token).text
            assert ("the deployer could not be started" in text, SECRET in text) == (True, sees_options), path
    for path in ("/folder", "/api/v1/events", "/api/v1/files", "/api/v1/nodes", "/submit"):
        assert SECRET not in site.request(path, token=site.token_of("daemon")).text
