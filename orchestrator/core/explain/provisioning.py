"""Says what each template that provisions nodes can do for a waiting job."""

from orchestrator.core.placement.eligibility import why_not
from orchestrator.core.placement.provisionable import stand_ins, suits
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.protocol.explanation import NodeVerdict
from orchestrator.model.spec.node_specs import NodeTemplateSpec
from orchestrator.model.spec.resources import Resources
from orchestrator.model.values import format_duration, pluralize

_STARTING = "Starting"
_BACKING_OFF = "BackingOff"


def template_verdicts(world: World, job: Job, is_admin: bool) -> list[NodeVerdict]:
    """Returns a verdict for each template. Only an administrator is shown a deployer's own words."""
    templates = world.provisioning.templates.values()
    return [NodeVerdict(template.name, *_verdict(world, job, template, is_admin)) for template in templates]


def advice_on_templates(verdicts: list[NodeVerdict]) -> str:
    """Returns the advice for a job that waits for nodes, if a template is starting some or has failed to."""
    reasons = {verdict.reason for verdict in verdicts}
    if _STARTING in reasons:
        return "nothing is needed: it starts when enough nodes have joined"
    if _BACKING_OFF in reasons:
        return "an administrator can put right what the deployer reports; it is tried again by itself"
    return ""


def why_unsuited(world: World, job: Job, template: NodeTemplateSpec) -> str:
    """Returns a phrase about a template that says why its nodes would not let a job start."""
    provision = template.provision
    assert provision
    (node,) = stand_ins(world, template, 1)
    if unsuited := why_not(job, node):
        _, phrase = unsuited
        return f"would start a node that {phrase}"
    if job.shortest_run_time > node.longest_window:
        longest = format_duration(max(node.longest_window, 0))
        run_time = format_duration(job.shortest_run_time)
        return f"starts nodes that take work for {longest}, and a sub-task's runTime is {run_time}"
    is_learned = world.provisioning.known(provision).hardware is not None
    size = node.size if is_learned else Resources(provision.cores or 0, provision.gpus, provision.memory or 0)
    of_size = f" with {size}" if size.cores else f" with {pluralize(size.gpus, 'GPU')}"
    return f"may start {pluralize(provision.max, 'node')}{of_size}"


def _verdict(world: World, job: Job, template: NodeTemplateSpec, is_admin: bool) -> tuple[str, str]:
    provision = template.provision
    assert provision
    if not suits(world, job, template, job.ready):
        return "Unsuited", why_unsuited(world, job, template)
    nodes = [
        n for n in world.node_table.provisioned.values() if n.provisioned.template.lower() == template.name.lower()
    ]
    starting = sum(not node.provisioned.was_greeted for node in nodes)
    if failure := world.provisioning.known(provision).failure:
        left = failure.retry_at - world.now.wall
        next_try = f"tries again in {format_duration(max(round(left), 1))}" if left > 0 else "is trying again"
        detail = f": {failure.detail}" if is_admin and failure.detail else ""
        if left > 0 or starting:
            return (
                _BACKING_OFF,
                f"has failed {pluralize(failure.count, 'time')} and {next_try}; {failure.summary}{detail}",
            )
    if starting:
        return _STARTING, f"waits for {pluralize(starting, 'node')} to start"
    if len(nodes) >= provision.max:
        return "AtMax", f"has its max of {pluralize(provision.max, 'node')}"
    when = " while its window is open" if template.availability else ""
    return (
        "MayGrow",
        f"has {len(nodes):,} of {pluralize(provision.max, 'node')}, and grows{when} for work that could start",
    )
