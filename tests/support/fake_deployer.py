"""Stands in for the deployers' processes on the rig. The test says when a node starts, fails or goes away."""

from orchestrator.core.engine import inputs
from orchestrator.model.protocol.deployers import DeployerReport, WorkerReport
from tests.support.rig import Rig


class ProvisioningRig(Rig):
    fetches_logs = True

    @property
    def requested(self):
        """The nodes that deployers are told to have."""
        return [node for deployment in self.core.deployments.values() for node in deployment.want.nodes]

    def carry_out(self, decisions):
        for name, record in decisions.changes.nodes.items():
            if record is None and name in self.remote:
                del self.remote[name]
                self.runners.pop(name).hang_up()
        super().carry_out(decisions)

    def wait(self, seconds):
        """Lets time pass from one of the core's timers to the next, so that a missing timer shows."""
        end = self.now.monotonic + seconds
        while True:
            self._fetch_logs()
            step = self.core.seconds_to_next_timer(self.now)
            is_last = step is None or self.now.monotonic + step > end
            step = end - self.now.monotonic if is_last else step
            self.now = self.now._replace(wall=self.now.wall + step, monotonic=self.now.monotonic + step)
            if is_last:
                return self.requested
            self.exchange()

    def start(self, *names, cores=2, **facts):
        for name in names:
            self.report(name, WorkerReport(started_at=self.now.wall))
            self.join(name, cores, **facts)

    def report(self, name, worker, **facts):
        self.tell(self.core.deployer_of(name), DeployerReport({name: worker}, is_ready=True, **facts))

    def tell(self, deployer, report):
        self.core.handle(self.now, inputs.DeployerHeard(deployer, report))
        self.cut |= {name for name, worker in report.workers.items() if worker.has_ended}
        self.cut |= set(self.remote) if report.has_ended else set()
        for name in self.cut & self.runners.keys():
            self.runners[name].reboot()
        self.exchange()

    def events(self, reason):
        return [event.message for _, event in self.store.events(None, None, None) if event.reason == reason]

    def _fetch_logs(self):
        for deployment in self.core.deployments.values() if self.fetches_logs else ():
            for logs in deployment.logs:
                self.core.handle(self.now, inputs.LogsFetched(logs.node, logs.last_allocation))
                self.exchange()
