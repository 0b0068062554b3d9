"""HPC Pack's REST API for work that runs on a node which has joined over the network."""

import pytest

from tests.support.network import HOST, Network
from tests.support.workspace import until, wait_for_file
from tests.web.hpc.conftest import Client

pytestmark = pytest.mark.slow


class NetworkWithHttps(Network):
    def serve(self):
        options = ["--listen", f"{HOST}:{self.port}", "--no-local-node", "--tls"]
        self.workspace.serve(http=f"{HOST}:0", options=options)


def test_output_comes_from_the_only_node_before_and_after_the_controller_is_killed(workspace):
    network = NetworkWithHttps(workspace)
    network.join("far")
    api = Client(workspace)
    go = workspace.path / "go"
    job = api.submit({"CommandLine": f"echo begun; {wait_for_file(go)}; echo ended >&2"}, NodeGroups="ComputeNodes")
    until(lambda: api.values(f"{job}/tasks/1", "State,Output") == ["Running", "begun\n"])
    workspace.kill()
    network.serve()
    go.touch()
    api.reaches(job, "Finished")
    assert api.values(f"{job}/tasks/1", "Output,RequeueCount") == ["begun\nended\n", "0"]
    assert api.values(job, "AllocatedNodes") == ["far"]
