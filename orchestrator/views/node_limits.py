"""The limits that a node enforces, in words."""

from orchestrator.model.spec.limits import Enforcement, NodeLimits, all_cpus, cpu_list_text
from orchestrator.views.answers import Answer

_METHODS = {
    "cgroup": "enforced by the kernel, with a cgroup for each attempt",
    "watch": "enforced by watching each attempt's processes",
    "affinity": "enforced by pinning each attempt to its own CPUs",
    "jobObject": "enforced by Windows, with a Job Object for each attempt",
}


class EnforcementView(Answer):
    method: str | None  # None if the resource is not enforced
    message: str


class LimitsView(Answer):
    memory: EnforcementView
    cores: EnforcementView
    cpus: list[int]  # those to which attempts are pinned


def limits_view(limits: NodeLimits) -> LimitsView:
    cpus = sorted(all_cpus(limits.cpus))
    cores = _enforcement_view(limits.cores)
    if cpus:
        cores.message += f", out of {cpu_list_text(cpus)}"
    return LimitsView(_enforcement_view(limits.memory), cores, cpus)


def _enforcement_view(enforcement: Enforcement) -> EnforcementView:
    if enforcement.method:
        message = _METHODS.get(enforcement.method, "enforced")
        if enforcement.why_no_cgroups:
            message += f", since {enforcement.why_no_cgroups}"
        return EnforcementView(enforcement.method, message)
    why = enforcement.obstacle or "not listed in the Cluster's enforce"
    return EnforcementView(None, f"not enforced: {why}")
