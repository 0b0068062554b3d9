"""The steps of provisioning that the engine takes.

Each imports the code that does its work only when there is some, so a cluster with no deployer starts no slower.
"""

from typing import TYPE_CHECKING

from orchestrator.core.state.world import World

if TYPE_CHECKING:
    from orchestrator.model.protocol.deployers import DeployerReport, Deployment


def follow_templates(world: World) -> None:
    """Notes which templates may grow. Call it before a scheduling pass or an explanation."""
    if world.uses_deployers:
        from orchestrator.core.provisioning import review

        review.follow_templates(world)


def request_and_release(world: World, after_pass: bool) -> bool:
    """Requests and releases nodes, if a scheduling pass has just shown what still waits.

    Returns whether any node may have changed. The caller must then review the jobs, and call `note_use`.
    """
    if not (world.uses_deployers and after_pass):
        if world.provisioning.review_at is not None:
            world.provisioning.cancel_review()
        return False
    from orchestrator.core.provisioning import review

    review.review(world)
    return True


def note_use(world: World) -> None:
    """Records the jobs that may leave logs on each provisioned node."""
    from orchestrator.core.provisioning import review

    review.note_use(world)


def take_report(world: World, deployer: str, report: "DeployerReport") -> None:
    """Applies what a deployer says of itself and of its nodes."""
    from orchestrator.core.provisioning import reports

    reports.take_report(world, deployer, report)


def note_logs_fetched(world: World, name: str, last_allocation: int) -> None:
    """Records that the controller has copied a node's logs."""
    from orchestrator.core.provisioning import reports

    reports.note_logs_fetched(world, name, last_allocation)


def deployments(world: World) -> dict[str, "Deployment"]:
    """Returns what each deployer that has nodes is to be asked, by its key."""
    if not world.node_table.provisioned:
        return {}
    from orchestrator.core.provisioning import deployments

    return deployments.deployments(world)
