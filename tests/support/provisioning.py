"""A real controller whose only nodes come from the template `burst`."""

from contextlib import suppress

import psutil

from tests.support.manifests import task, template
from tests.support.network import HOST
from tests.support.workspace import until, wait_for_file

LOCAL_OPTIONS = {"host": HOST, "threads_per_worker": 1}
RECORDED = task(command=f"echo $ORCHESTRATOR_NODE >> started; echo ran on $ORCHESTRATOR_NODE; {wait_for_file('go')}")
_CONTROLLERS_OWN = ("serve", "orchestrator.cluster.gateway", "orchestrator.cluster.scheduler")


class Burst:
    def __init__(self, workspace, serve_options=(), **provision):
        self.workspace = workspace
        self._serve_options = serve_options
        for variable in ("HOME", "TMPDIR"):
            (folder := workspace.path / variable.lower()).mkdir()
            workspace.env[variable] = str(folder)
        self.declare(**provision)
        self.serve()

    def declare(self, **provision):
        defaults = {"deployer": "LocalCluster", "options": LOCAL_OPTIONS, "max": 2, "idleFor": "1s"}
        self.workspace.put(template("burst", provision=defaults | provision))

    def serve(self):
        self.workspace.serve(options=["--no-local-node", *self._serve_options])

    def deployers(self):
        return self.started_with("orchestrator.cluster.deploying")

    def started_with(self, argument):
        found = []
        for process in self.workspace.processes():
            with suppress(psutil.Error):
                if argument in process.cmdline():
                    found.append(process)
        return found

    def listening_addresses(self):
        found = set()
        for process in self.workspace.processes():
            with suppress(psutil.Error):
                found |= {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"}
        return found

    def is_gone(self):
        """Waits until there are no nodes, and no process but the controller and its helpers for `--listen`."""
        until(lambda: not self.workspace.node_reasons(), "the nodes to be released")
        ours = {one for name in _CONTROLLERS_OWN for one in self.started_with(name)}
        until(lambda: ours.issuperset(self.workspace.processes()), "their processes to end")

    def failure(self):
        """Waits for the deployer to fail, and returns what `explain` says of it."""
        until(lambda: "ProvisioningFailed" in self.workspace.log, "a failure")
        return self.workspace.cli("explain", "j").stdout
