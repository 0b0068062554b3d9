"""Says what has given a job its place in the queue, under an order other than that of submission."""

from orchestrator.core.scheduler.queue_order import ResponsiveOrder
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.spec.policy import Order
from orchestrator.model.values import format_duration


def why_this_place(world: World, job: Job) -> str:
    match world.cluster.scheduling.order:
        case Order.FAIR_SHARE:
            return f"by fair share: {_share_of(world, job)}"
        case Order.RESPONSIVE:
            return _urgency_of(world, job)
    return ""


def _share_of(world: World, job: Job) -> str:
    settings = world.cluster.scheduling.fair_share
    used = {use.account: settings.cost(use.core_seconds, use.gpu_seconds) for use in world.use_table.present(world.now)}
    accounts = sorted({*used, *(other.account for other in world.jobs.values() if not other.has_ended)})
    project, owner = job.account
    who = f'{owner} in the project "{project}"' if project else owner
    part = used.get(job.account, 0.0) / (sum(used.values()) or 1.0)
    return (
        f"{who} has {part:.0%} of the recent use, and is entitled to {settings.entitlements(accounts)[job.account]:.0%}"
    )


def _urgency_of(world: World, job: Job) -> str:
    wait = max(world.now.wall - job.record.submitted_at, 0.0)
    limit = world.cluster.scheduling.responsive_wait_limit
    if wait > limit:
        return f"it was submitted more than {format_duration(limit)} ago, so only earlier jobs go before it"
    length = format_duration(round(ResponsiveOrder(world).length_of(job)))
    hint = "" if job.spec.run_time else ", since it has no runTime"
    waited = format_duration(round(wait)) if round(wait) else "0s"
    return f"short jobs go first: it has waited {waited}, and counts as taking {length}{hint}"
