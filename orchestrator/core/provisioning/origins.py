"""Answers which deployer a node is from, or was from."""

from orchestrator.core.state.world import World


def deployer_of(world: World, name: str) -> str:
    """Returns the key of the deployer that a node is from, or an empty string. Letter case makes no difference."""
    provisioned = world.node_table.provisioned
    node = provisioned.get(name) or next((one for one in provisioned.values() if one.key == name.lower()), None)
    return node.provisioned.deployer if node else ""


def those_from(world: World, deployer: str, names: list[str]) -> list[str]:
    """Returns those of the named nodes that are from one deployer or, given an empty key, from none."""
    keys = {name: node.provisioned.deployer for name, node in world.node_table.provisioned.items()}
    return [name for name in names if keys.get(name, "") == deployer]


def was_released(world: World, name: str) -> bool:
    """Says whether a name is that of a provisioned node which has been given back."""
    template, _, number = name.lower().rpartition("-")
    known = world.header.provisioning.get(template)
    was_requested = known is not None and number.isdecimal() and int(number) < known.next_number
    return was_requested and name not in world.nodes
